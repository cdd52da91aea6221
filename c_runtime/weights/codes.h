/* Reads densely packed codes, least significant bit first. */
#ifndef OPQ_WEIGHTS_CODES_H
#define OPQ_WEIGHTS_CODES_H

#include "core/base.h"

/* The four codes from bit `position` on. The array has a spare word at its end. */
OPQ_INLINE void opq_four_codes(const void *codes, uint32_t position, uint32_t bits, uint32_t *found)
{
    const uint32_t *const word = (const uint32_t *)codes + position / 32;
    uint32_t window = word[0] >> position % 32 | word[1] << 1 << ~position % 32;
    OPQ_UNROLL
    for (int index = 0; index < 4; index++, window >>= bits) {
        found[index] = window & ((1u << bits) - 1);
    }
}

/* The same, looked up in `heights` if there are any. */
OPQ_INLINE void opq_four_heights(const void *codes, uint32_t position, uint32_t bits, const uint8_t *heights,
                                 uint32_t *found)
{
    opq_four_codes(codes, position, bits, found);
    if (heights) {
        OPQ_UNROLL
        for (int index = 0; index < 4; index++) {
            found[index] = heights[found[index]];
        }
    }
}

/* The same, looked up in `levels` if there are any, less `zero`. */
OPQ_INLINE void opq_four_levels(const void *codes, uint32_t position, uint32_t bits, const int16_t *levels,
                                int32_t zero, int32_t *found)
{
    uint32_t four[4];
    opq_four_codes(codes, position, bits, four);
    if (levels) {
        OPQ_UNROLL
        for (int index = 0; index < 4; index++) {
            found[index] = levels[four[index]] - zero;
        }
    } else {
        OPQ_UNROLL
        for (int index = 0; index < 4; index++) {
            found[index] = (int32_t)four[index] - zero;
        }
    }
}

#endif
