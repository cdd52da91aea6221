/* Weights with small integer levels and a scale for each row, and the output stage of the fast kernels. */
#ifndef OPQ_WEIGHTS_H
#define OPQ_WEIGHTS_H

#include "base.h"

/* A code's level is lowest + step * height, where its height is heights[code], or without them the code.
 * An output is saturate((sum + bias) * multiplier >> (16 + shift)): the bias holds both zero points and the
 * rounding. The compiler has proved that sum + bias fits 32 bits for every input. */
typedef struct {
    const void *codes;
    const uint8_t *heights;
    const int32_t *biases;
    const int16_t *multipliers;
    uint32_t tile_blocks; /* blocks of codes in a tile of rows */
    int32_t lowest, step;
    uint8_t bits, shift;
} opq_weights_t;

/* With the shift folded into the multiplier, scaling takes the upper word of one long multiply. */
OPQ_INLINE int32_t opq_long_multiplier(const opq_weights_t *weights, uint32_t row)
{
    return weights->multipliers[row] * (INT32_C(65536) >> weights->shift);
}

OPQ_INLINE int32_t opq_long_scale(int32_t sum, int32_t multiplier)
{
#if OPQ_HAS_DSP
    __asm("smmul %0, %1, %2" : "=r"(sum) : "r"(sum), "r"(multiplier));
    return sum;
#else
    return (int32_t)((int64_t)sum * multiplier >> 32);
#endif
}

OPQ_INLINE int8_t opq_long_output(int32_t sum, int32_t multiplier)
{
    return (int8_t)opq_saturate(opq_long_scale(sum, multiplier), 1);
}

/* Armv6-M has no long multiply, so it gets the same result from the sum's two halves. */
#if defined(__ARM_ARCH_ISA_THUMB) && __ARM_ARCH_ISA_THUMB == 1
#define OPQ_HAS_LONG_MULTIPLY 0
#else
#define OPQ_HAS_LONG_MULTIPLY 1
#endif

OPQ_INLINE int32_t opq_multiplier(const opq_weights_t *weights, uint32_t row)
{
    return OPQ_HAS_LONG_MULTIPLY ? opq_long_multiplier(weights, row) : weights->multipliers[row];
}

OPQ_INLINE int32_t opq_scale(int32_t sum, int32_t multiplier, uint32_t shift)
{
    if (OPQ_HAS_LONG_MULTIPLY) return opq_long_scale(sum, multiplier);
    return ((sum >> 16) * multiplier + ((sum & 0xFFFF) * multiplier >> 16)) >> shift;
}

OPQ_INLINE int8_t opq_output(int32_t sum, int32_t multiplier, uint32_t shift)
{
    return (int8_t)opq_saturate(opq_scale(sum, multiplier, shift), 1);
}

#endif
