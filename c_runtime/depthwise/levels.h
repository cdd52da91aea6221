/* The levels of a depthwise layer on a 32-bit core, which reads its codes in fours. */
#ifndef OPQ_DEPTHWISE_LEVELS_H
#define OPQ_DEPTHWISE_LEVELS_H

#include "arch/dsp/taps.h"
#include "core/halves.h"
#include "weights/weights.h"

/* At least four codes from bit `position` on, which is a multiple of four. The array has a spare word. */
OPQ_INLINE uint32_t opq_code_window(const void *codes, uint32_t position)
{
#if OPQ_HAS_UNALIGNED
    return ((const opq_unaligned_t *)((const uint8_t *)codes + position / 8))->value >> position % 8;
#else
    const uint32_t *const word = (const uint32_t *)codes + position / 32;
    const uint32_t shift = position % 32;
    return word[0] >> shift | word[1] << 1 << (shift ^ 31);
#endif
}

/* Takes four codes' heights from a window. */
OPQ_INLINE void opq_window_heights(uint32_t window, uint32_t bits, uint32_t mask, const uint8_t *heights,
                                   int32_t *found)
{
    OPQ_UNROLL
    for (int index = 0; index < 4; index++, window >>= bits) {
        found[index] = (int32_t)(window & mask);
    }
    if (heights) {
        OPQ_IN_ORDER();
        OPQ_UNROLL
        for (int index = 0; index < 4; index++) {
            found[index] = heights[found[index]];
        }
        OPQ_IN_ORDER();
    }
}

/* With Arm DSP, a tap's upper half is the level before it. */
OPQ_INLINE uint32_t opq_tap_after(uint32_t previous, int32_t level)
{
    return OPQ_HAS_DSP ? opq_low_halves((uint32_t)level, previous) : (uint32_t)level;
}

OPQ_INLINE void opq_decode_fours(const opq_weights_t *weights, uint32_t first, opq_u32_t *to,
                                 const opq_u32_t *end, const uint8_t *heights)
{
    const int32_t lowest = weights->lowest, step = weights->step;
    const void *const codes = weights->codes;
    const uint32_t bits = weights->bits, mask = (1u << bits) - 1;
    uint32_t tap = 0, position = first * bits;
    do {
        uint32_t window = opq_code_window(codes, position);
        int32_t found[4];
        if (!OPQ_IS_THUMB1) {
            opq_window_heights(window, bits, mask, heights, found);
        }
        OPQ_UNROLL
        for (int index = 0; index < 4; index++) {
            if (OPQ_IS_THUMB1) { /* it has registers for one at a time */
                found[index] = heights ? heights[window & mask] : (int32_t)(window & mask);
                window >>= bits;
                OPQ_HIDE(window);
            }
            to[index] = tap = opq_tap_after(tap, lowest + step * found[index]);
            OPQ_IN_ORDER();
        }
        position += 4 * bits;
        to += 4;
        OPQ_HIDE(position);
    } while (to != end);
}

#if !OPQ_HAS_DSP || !OPQ_HAS_UNALIGNED
/* Decodes the codes from number `first` on to words. Their start and their count are multiples of four. */
OPQ_FUNCTION void opq_decode_taps(const opq_weights_t *weights, uint32_t first, opq_u32_t *to,
                                  const opq_u32_t *end)
{
    if (OPQ_IS_THUMB1 && !weights->heights) {
        opq_decode_fours(weights, first, to, end, NULL);
    } else {
        opq_decode_fours(weights, first, to, end, weights->heights);
    }
}
#endif

#endif
