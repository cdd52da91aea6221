/* Comparisons of the four int8 or two int16 values in a word, by the Arm DSP instructions. */
#ifndef OPQ_DSP_WORD_LANES_H
#define OPQ_DSP_WORD_LANES_H

#include "base.h"

#if OPQ_HAS_DSP

/* In each lane, a >= b ? yes : no. */
OPQ_INLINE uint32_t opq_lanes_select(uint32_t a, uint32_t b, uint32_t yes, uint32_t no, int bytes)
{
    uint32_t y;
    if (bytes == 1)
        __asm("ssub8 %0, %1, %2\n\tsel %0, %3, %4" : "=&r"(y) : "r"(a), "r"(b), "r"(yes), "r"(no) : "cc");
    else
        __asm("ssub16 %0, %1, %2\n\tsel %0, %3, %4" : "=&r"(y) : "r"(a), "r"(b), "r"(yes), "r"(no) : "cc");
    return y;
}

#endif
#endif
