/* Copies with Helium's tail-predicated loops. */
#ifndef OPQ_HELIUM_COPY_RUN_H
#define OPQ_HELIUM_COPY_RUN_H

#include "core/base.h"

#if OPQ_HAS_HELIUM

/* Four elements at a time. Negative offsets wrap around to the right address. vidup takes an even register.
 */
#define OPQ_HELIUM_STRIDED(size)                                                                             \
    __asm volatile("mov r12, #0\n\tvidup.u32 q2, r12, #1\n\t"                                                \
                   "vmul.i32 q1, q2, %[y_step]\n\t"                                                          \
                   "vmul.i32 q2, q2, %[x_step]\n\t"                                                          \
                   "dlstp.32 lr, %[count]\n"                                                                 \
                   "1:\tvldr" size ".u32 q0, [%[x], q2]\n\t"                                                 \
                   "add %[x], %[x], %[x_step], lsl #2\n\t"                                                   \
                   "vstr" size ".32 q0, [%[y], q1]\n\t"                                                      \
                   "add %[y], %[y], %[y_step], lsl #2\n\t"                                                   \
                   "letp lr, 1b"                                                                             \
                   : [x] "+&r"(x), [y] "+&r"(y)                                                              \
                   : [x_step] "r"(x_step * bytes), [y_step] "r"(y_step * bytes), [count] "r"(count)          \
                   : "r12", "lr", "q0", "q1", "q2", "memory")

OPQ_INLINE void opq_move_run(void *y, int32_t y_step, const void *x, int32_t x_step, int32_t count, int bytes)
{
    if (x_step == 1 && y_step == 1) {
        __asm volatile("dlstp.8 lr, %[count]\n"
                       "1:\tvldrb.u8 q0, [%[x]], #16\n\t"
                       "vstrb.8 q0, [%[y]], #16\n\t"
                       "letp lr, 1b"
                       : [x] "+&r"(x), [y] "+&r"(y)
                       : [count] "r"(count * bytes)
                       : "lr", "q0", "memory");
    } else if (bytes == 1 && x_step == 1 && (uint32_t)y_step <= 255 / 15) {
        __asm volatile("mov r12, #0\n\tvidup.u8 q1, r12, #1\n\t"
                       "vmul.i8 q1, q1, %[y_step]\n\t"
                       "dlstp.8 lr, %[count]\n"
                       "1:\tvldrb.u8 q0, [%[x]], #16\n\t"
                       "vstrb.8 q0, [%[y], q1]\n\t"
                       "add %[y], %[y], %[y_step], lsl #4\n\t"
                       "letp lr, 1b"
                       : [x] "+&r"(x), [y] "+&r"(y)
                       : [y_step] "r"(y_step), [count] "r"(count)
                       : "r12", "lr", "q0", "q1", "memory");
    } else if (bytes == 1) {
        OPQ_HELIUM_STRIDED("b");
    } else if (bytes == 2) {
        OPQ_HELIUM_STRIDED("h");
    } else {
        OPQ_HELIUM_STRIDED("w");
    }
}

#endif
#endif
