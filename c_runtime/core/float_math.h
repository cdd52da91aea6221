/* Transcendental functions without libm, good to about 1e-6 and with the same bits everywhere. */
#ifndef OPQ_CORE_FLOAT_MATH_H
#define OPQ_CORE_FLOAT_MATH_H

#include "core/floats.h"

typedef union {
    float real;
    uint32_t bits;
} opq_pun_t;

OPQ_INLINE float opq_from_bits(uint32_t bits)
{
    const opq_pun_t pun = {.bits = bits};
    return pun.real;
}

OPQ_INLINE uint32_t opq_to_bits(float real)
{
    const opq_pun_t pun = {.real = real};
    return pun.bits;
}

OPQ_INLINE float opq_minus_magnitude(float x) { return opq_from_bits(opq_to_bits(x) | 0x80000000); }

/* NaN in either passes through. */
OPQ_INLINE float opq_maxf(float a, float b) { return a >= b || a != a ? a : b; }
OPQ_INLINE float opq_minf(float a, float b) { return a <= b || a != a ? a : b; }

/* Zero below -86.9, so never subnormal. */
OPQ_FUNCTION float opq_expf(float x)
{
    if (!(x >= -86.9f)) return x != x ? x : 0.0f;
    if (x > 88.72f) return opq_from_bits(0x7F800000);
    const int32_t octaves = (int32_t)(opq_product(x, 1.44269502f) + 128.5f) - 128;
    /* ln 2 comes in two parts, of which the first multiplies exactly. */
    const float r =
        x - opq_product((float)octaves, 0.693359375f) + opq_product((float)octaves, 2.12194442e-4f);
    float sum = opq_product(r, 0.00831252f) + 0.0418901f;
    sum = opq_product(sum, r) + 0.166671142f;
    sum = opq_product(sum, r) + 0.499992311f;
    sum = opq_product(sum, r) + 1.0f;
    sum = opq_product(sum, r) + 1.0f;
    return opq_from_bits(opq_to_bits(sum) + ((uint32_t)octaves << 23));
}

OPQ_FUNCTION float opq_sigmoidf(float x)
{
    const float power = opq_expf(opq_minus_magnitude(x));
    return (x < 0.0f ? power : 1.0f) / (1.0f + power);
}

OPQ_FUNCTION float opq_tanhf(float x)
{
    const float negative = opq_minus_magnitude(x);
    if (negative > -0.2f) { /* where 1 - power would lose digits */
        const float square = opq_product(x, x);
        float sum = opq_product(square, -0.0539682545f) + 0.13333334f;
        sum = opq_product(sum, square) - 0.333333343f;
        return opq_product(opq_product(sum, square), x) + x;
    }
    const float power = opq_expf(negative + negative);
    return (x < 0.0f ? power - 1.0f : 1.0f - power) / (1.0f + power);
}

/* For a finite x >= 1, or NaN: all that a sum of softmax terms can be. */
OPQ_FUNCTION float opq_logf(float x)
{
    if (x != x) return x;
    const uint32_t octaves = (opq_to_bits(x) - 0x3F3504F3) >> 23; /* leaves a mantissa within sqrt 2 of one */
    const float mantissa = opq_from_bits(opq_to_bits(x) - (octaves << 23));
    const float ratio = (mantissa - 1.0f) / (mantissa + 1.0f), square = opq_product(ratio, ratio);
    float sum = opq_product(square, 0.3f) + 0.4f;
    sum = opq_product(sum, square) + 0.666666687f;
    sum = opq_product(sum, square) + 2.0f;
    return opq_product(sum, ratio) + opq_product((float)octaves, 0.693147182f);
}

#endif
