/* The four int8 or two int16 values in a word, with the Arm DSP instructions. */
#ifndef OPQ_DSP_WORD_LANES_H
#define OPQ_DSP_WORD_LANES_H

#include "core/base.h"

#if OPQ_HAS_DSP

/* In each lane, a >= b ? yes : no. */
OPQ_INLINE uint32_t opq_lanes_select(uint32_t a, uint32_t b, uint32_t yes, uint32_t no, int bytes)
{
    uint32_t y;
    if (bytes == 1) {
        __asm("ssub8 %0, %1, %2\n\tsel %0, %3, %4" : "=&r"(y) : "r"(a), "r"(b), "r"(yes), "r"(no) : "cc");
    } else {
        __asm("ssub16 %0, %1, %2\n\tsel %0, %3, %4" : "=&r"(y) : "r"(a), "r"(b), "r"(yes), "r"(no) : "cc");
    }
    return y;
}

/* Adds each of a word's int8 values to a sum of its own. */
OPQ_INLINE void opq_lanes_accumulate(int32_t *sums, uint32_t word)
{
    __asm("sxtab %0, %0, %4\n\t"
          "sxtab %1, %1, %4, ror #8\n\t"
          "sxtab %2, %2, %4, ror #16\n\t"
          "sxtab %3, %3, %4, ror #24"
          : "+&r"(sums[0]), "+&r"(sums[1]), "+&r"(sums[2]), "+r"(sums[3])
          : "r"(word));
}

#endif
#endif
