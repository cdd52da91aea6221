/* int8 addition in 16-bit lanes. Each multiplier is split into two bytes, which loses nothing. */
#ifndef OPQ_HELIUM_ADD_INT8_RUN_H
#define OPQ_HELIUM_ADD_INT8_RUN_H

#include "core/base.h"

#if OPQ_HAS_HELIUM

OPQ_INLINE void opq_add_int8_run(int8_t *y, const void *a, const void *b, uint32_t words,
                                 int32_t a_multiplier, int32_t b_multiplier, int32_t bias)
{
    /* Low parts in [-127, 128] keep the sum of their two products within 16 bits. */
    const int32_t a_high = (a_multiplier + 127) >> 8, b_high = (b_multiplier + 127) >> 8;
    /* The last shift rounds, and the bias undoes that: some GNU assemblers misencode the plain one. */
    __asm volatile("dlstp.16 lr, %[count]\n"
                   "1:\tvldrb.s16 q0, [%[a]], #8\n\t"
                   "vmul.i16 q2, q0, %[a_low]\n\t"
                   "vldrb.s16 q1, [%[b]], #8\n\t"
                   "vmla.s16 q2, q1, %[b_low]\n\t"
                   "vshr.s16 q2, q2, #8\n\t"
                   "vmla.s16 q2, q0, %[a_high]\n\t"
                   "vadd.i16 q2, q2, %[bias]\n\t"
                   "vmla.s16 q2, q1, %[b_high]\n\t"
                   "vqrshrnb.s16 q2, q2, #4\n\t"
                   "vstrb.16 q2, [%[y]], #8\n\t"
                   "letp lr, 1b"
                   : [a] "+&l"(a), [b] "+&l"(b), [y] "+&l"(y)
                   : [a_low] "r"(a_multiplier - 256 * a_high), [b_low] "r"(b_multiplier - 256 * b_high),
                     [a_high] "r"(a_high), [b_high] "r"(b_high), [bias] "r"(bias - 8), [count] "r"(4 * words)
                   : "lr", "q0", "q1", "q2", "memory");
}

#endif
#endif
