/* Comparisons of the four int8 or two int16 values in a word. */
#ifndef OPQ_CORE_WORD_LANES_H
#define OPQ_CORE_WORD_LANES_H

#include "arch/dsp/word_lanes.h"

OPQ_INLINE uint32_t opq_lanes_signs(int bytes) { return bytes == 1 ? 0x80808080 : 0x80008000; }

#if !OPQ_HAS_DSP

/* In each lane, a >= b ? yes : no. */
OPQ_INLINE uint32_t opq_lanes_select(uint32_t a, uint32_t b, uint32_t yes, uint32_t no, int bytes)
{
    /* The subtraction compares all but the signs. Where those differ, the sign of b is the answer. */
    const uint32_t signs = opq_lanes_signs(bytes), difference = (a | signs) - (b & ~signs);
    const uint32_t answers = (difference ^ ((difference ^ b) & (a ^ b))) & signs;
    return no ^ ((yes ^ no) & ((answers << 1) - (answers >> (8 * bytes - 1))));
}

#endif

OPQ_INLINE uint32_t opq_lanes_max(uint32_t a, uint32_t b, int bytes)
{
    return opq_lanes_select(a, b, a, b, bytes);
}

OPQ_INLINE uint32_t opq_lanes_min(uint32_t a, uint32_t b, int bytes)
{
    return opq_lanes_select(a, b, b, a, bytes);
}

#endif
