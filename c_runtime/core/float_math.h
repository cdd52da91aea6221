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

#define OPQ_NAN opq_from_bits(0x7FC00000)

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
    if (!(x >= -86.9f)) {
        return x != x ? x : 0.0f;
    }
    if (x > 88.72f) {
        return opq_from_bits(0x7F800000);
    }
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

OPQ_FUNCTION float opq_logf(float x)
{
    if (!(x > 0.0f && x < OPQ_INFINITY)) {
        return x == 0.0f ? -OPQ_INFINITY : x < 0.0f ? OPQ_NAN : x;
    }
    const int is_tiny = x < 1e-30f; /* and so perhaps subnormal */
    const uint32_t bits = opq_to_bits(is_tiny ? x * 16777216.0f : x);
    const int32_t octaves = (int32_t)(bits - 0x3F3504F3) >> 23; /* leaves a mantissa within sqrt 2 of one */
    const float mantissa = opq_from_bits(bits - ((uint32_t)octaves << 23));
    const float ratio = (mantissa - 1.0f) / (mantissa + 1.0f), square = opq_product(ratio, ratio);
    float sum = opq_product(square, 0.3f) + 0.4f;
    sum = opq_product(sum, square) + 0.666666687f;
    sum = opq_product(sum, square) + 2.0f;
    return opq_product(sum, ratio) + opq_product((float)(octaves - 24 * is_tiny), 0.693147182f);
}

/* Correctly rounded, as the instruction is. */
OPQ_FUNCTION float opq_sqrtf(float x)
{
#if OPQ_HAS_ASSEMBLY && defined(__arm__) && defined(__ARM_FP)
    __asm("vsqrt.f32 %0, %1" : "=t"(x) : "t"(x));
    return x;
#else
    if (!(x > 0.0f && x < OPQ_INFINITY)) {
        return x < 0.0f ? OPQ_NAN : x;
    }
    const uint32_t is_tiny = x < 1e-30f, bits = opq_to_bits(is_tiny ? x * 16777216.0f : x);
    const uint32_t exponent = (bits >> 23) + 127 - 24 * is_tiny;
    uint32_t rest = ((bits & 0x7FFFFF) | 0x800000) << (1 + exponent % 2), root = 0;
    for (uint32_t bit = 0x1000000; bit; bit /= 2, rest *= 2) {
        if (rest >= 2 * root + bit) {
            rest -= 2 * root + bit;
            root += bit;
        }
    }
    return opq_from_bits((root + 1) / 2 + ((exponent / 2 - 1) << 23));
#endif
}

/* To the nearest whole number, and ties to even. */
OPQ_INLINE float opq_roundf(float x)
{
    const float size = -opq_minus_magnitude(x);
    const float whole = size < 8388608.0f ? opq_product(size + 8388608.0f, 1.0f) - 8388608.0f : size;
    return opq_from_bits(opq_to_bits(whole) | (opq_to_bits(x) & 0x80000000));
}

OPQ_INLINE float opq_floorf(float x) { return opq_roundf(x) > x ? opq_roundf(x) - 1.0f : opq_roundf(x); }

OPQ_FUNCTION float opq_powf(float x, float exponent)
{
    const float size = opq_expf(opq_logf(-opq_minus_magnitude(x)) * exponent), half = exponent * 0.5f;
    if (!(x < 0.0f)) {
        return size;
    }
    return opq_roundf(exponent) != exponent ? OPQ_NAN : opq_roundf(half) == half ? size : -size;
}

/* 1 - erf(|x|) */
OPQ_FUNCTION float opq_erfcf(float x)
{
    const float t = 1.0f / (1.0f - opq_product(opq_minus_magnitude(x), 0.4f));
    float sum = opq_product(t, 0.0779374366f) - 0.412436603f;
    sum = opq_product(sum, t) + 0.721463354f;
    sum = opq_product(sum, t) - 0.415978448f;
    sum = opq_product(sum, t) + 0.436835637f;
    sum = opq_product(sum, t) + 0.128658716f;
    sum = opq_product(sum, t) + 0.238775853f;
    sum = opq_product(sum, t) + 0.224744025f;
    return opq_product(sum * t, opq_expf(-x * x));
}

OPQ_FUNCTION float opq_atanf(float x)
{
    const int is_steep = opq_minus_magnitude(x) < -1.0f;
    const float ratio = is_steep ? -1.0f / x : x, square = opq_product(ratio, ratio);
    float sum = opq_product(square, -0.0046684104f) + 0.024164904f;
    sum = opq_product(sum, square) - 0.059365287f;
    sum = opq_product(sum, square) + 0.09905967f;
    sum = opq_product(sum, square) - 0.14016536f;
    sum = opq_product(sum, square) + 0.19969226f;
    sum = opq_product(sum, square) - 0.33331957f;
    sum = opq_product(sum, square) + 0.9999999f;
    sum = opq_product(sum, ratio);
    return is_steep ? sum + (x < 0.0f ? -1.57079637f : 1.57079637f) : sum;
}

OPQ_FUNCTION float opq_sinf(float x)
{
    const float turns = opq_roundf(opq_product(x, 0.318309873f)), half = turns * 0.5f;
    /* Pi comes in three parts, of which the first two multiply exactly. */
    float r = x - opq_product(turns, 3.140625f) - opq_product(turns, 9.67502594e-4f);
    r = opq_clampf(r - opq_product(turns, 1.50995799e-7f), -1.6f, 1.6f);
    const float square = opq_product(r, r);
    float sum = opq_product(square, 2.60838147e-6f) - 1.98107464e-4f;
    sum = opq_product(sum, square) + 0.00833307979f;
    sum = opq_product(sum, square) - 0.166666597f;
    sum = (opq_product(sum, square) + 1.0f) * r;
    return opq_roundf(half) == half ? sum : -sum;
}

#endif
