/* Clamping and table look-up with Helium's tail-predicated loops. */
#ifndef OPQ_HELIUM_UNARY_RUN_H
#define OPQ_HELIUM_UNARY_RUN_H

#include "core/base.h"

#if OPQ_HAS_HELIUM

#define OPQ_HELIUM_CLAMP(bits)                                                                               \
    __asm volatile("vdup.32 q1, %[low]\n\t"                                                                  \
                   "vdup.32 q2, %[high]\n\t"                                                                 \
                   "dlstp.32 lr, %[words]\n"                                                                 \
                   "1:\tvldrw.u32 q0, [%[x]], #16\n\t"                                                       \
                   "vmax.s" bits " q0, q0, q1\n\t"                                                           \
                   "vmin.s" bits " q0, q0, q2\n\t"                                                           \
                   "vstrw.32 q0, [%[y]], #16\n\t"                                                            \
                   "letp lr, 1b"                                                                             \
                   : [x] "+&r"(x), [y] "+&r"(y)                                                              \
                   : [low] "r"(low), [high] "r"(high), [words] "r"(words)                                    \
                   : "lr", "q0", "q1", "q2", "memory")

OPQ_INLINE void opq_clamp_run(opq_u32_t *y, const opq_u32_t *x, uint32_t words, uint32_t low, uint32_t high,
                              int bytes, int has_high)
{
    (void)has_high;
    if (bytes == 1) {
        OPQ_HELIUM_CLAMP("8");
    } else {
        OPQ_HELIUM_CLAMP("16");
    }
}

OPQ_INLINE void opq_lookup_run(int8_t *y, const uint8_t *x, uint32_t words, const int8_t *table)
{
    __asm volatile("dlstp.8 lr, %[count]\n"
                   "1:\tvldrb.u8 q0, [%[x]], #16\n\t"
                   "vldrb.u8 q1, [%[table], q0]\n\t"
                   "vstrb.8 q1, [%[y]], #16\n\t"
                   "letp lr, 1b"
                   : [x] "+&r"(x), [y] "+&r"(y)
                   : [table] "r"(table), [count] "r"(4 * words)
                   : "lr", "q0", "q1", "memory");
}

#endif
#endif
