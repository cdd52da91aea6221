/* Weights with small integer levels and a scale for each row, and the output stage of the fast kernels. */
#ifndef OPQ_WEIGHTS_WEIGHTS_H
#define OPQ_WEIGHTS_WEIGHTS_H

#include "core/base.h"

/* A code's level is lowest + step * height, where its height is heights[code], or without them the code.
 * A gain is 16 * mantissa + exponent, and an output is saturate((sum + bias) * mantissa >> (12 + exponent)).
 * The bias holds both zero points and the rounding. The compiler has proved that no sum overflows.
 * Assembly knows where the members lie. */
typedef struct {
    const void *codes;
    const uint8_t *heights;
    const void *biases; /* int32, or int16 */
    const int16_t *gains;
    int32_t lowest, step;
    uint16_t tile_blocks; /* blocks of codes in a tile of rows */
    uint8_t bits;
    uint8_t has_short_biases;
} opq_weights_t;

OPQ_INLINE int32_t opq_bias_in(const void *biases, uint32_t row, int is_short)
{
    return is_short ? ((const int16_t *)biases)[row] : ((const int32_t *)biases)[row];
}

OPQ_INLINE int32_t opq_bias(const opq_weights_t *weights, uint32_t row)
{
    return opq_bias_in(weights->biases, row, weights->has_short_biases);
}

/* Decodes tile number `tile` into the order that the family's micro-kernel reads. */
typedef void opq_unpack_t(const opq_weights_t *weights, uint32_t tile, const void *table, void *out);

/* The gain in units of 2^-32, so that scaling takes the upper word of one long multiply. */
OPQ_INLINE int32_t opq_long_multiplier(int32_t gain) { return (gain & ~15) * 65536 >> (gain & 15); }

OPQ_INLINE int32_t opq_long_scale(int32_t sum, int32_t multiplier)
{
#if OPQ_HAS_DSP
    __asm("smmul %0, %1, %2" : "=r"(sum) : "r"(sum), "r"(multiplier));
    return sum;
#else
    return (int32_t)((int64_t)sum * multiplier >> 32);
#endif
}

/* Armv6-M has no long multiply. It keeps the exponent in the low byte, and multiplies the sum by halves. */
OPQ_INLINE int32_t opq_multiplier(int32_t gain)
{
    return OPQ_IS_THUMB1 ? (gain & ~15) * 65536 + (gain & 15) : opq_long_multiplier(gain);
}

/* clang-format off */
#define OPQ_THUMB1_SCALE(sum, low, mantissa, multiplier) \
    "asrs " mantissa ", " multiplier ", #16\n uxth " low ", " sum "\n asrs " sum ", " sum ", #16\n" \
    "muls " low ", " mantissa ", " low "\n muls " sum ", " mantissa ", " sum "\n asrs " low ", " low ", #16\n" \
    "adds " sum ", " sum ", " low "\n asrs " sum ", " sum ", " multiplier "\n"
/* clang-format on */

OPQ_INLINE int32_t opq_scale(int32_t sum, int32_t multiplier)
{
#if OPQ_IS_THUMB1
    int32_t low, mantissa;
    __asm(".syntax unified\n" OPQ_THUMB1_SCALE("%0", "%1", "%2", "%3")
          : "+&l"(sum), "=&l"(low), "=&l"(mantissa)
          : "l"(multiplier)
          : "cc");
    return sum;
#else
    return opq_long_scale(sum, multiplier);
#endif
}

OPQ_INLINE int8_t opq_output(int32_t sum, int32_t multiplier)
{
    return (int8_t)opq_saturate(opq_scale(sum, multiplier), 1);
}

#endif
