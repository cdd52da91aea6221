/* Roots, logarithms and 64-bit products in integers, with no library routine even on Armv6-M. */
#ifndef OPQ_CORE_LONG_MATH_H
#define OPQ_CORE_LONG_MATH_H

#include "core/scaling.h"

OPQ_INLINE uint64_t opq_long_product(uint32_t a, uint32_t b)
{
#if OPQ_IS_THUMB1
    const uint32_t low = (a & 0xFFFF) * (b & 0xFFFF), inner = (a >> 16) * (b & 0xFFFF) + (low >> 16);
    const uint32_t outer = (a & 0xFFFF) * (b >> 16) + (inner & 0xFFFF);
    const uint32_t high = (a >> 16) * (b >> 16) + (inner >> 16) + (outer >> 16);
    return (uint64_t)high << 32 | (outer << 16 | (low & 0xFFFF));
#else
    return (uint64_t)a * b;
#endif
}

OPQ_INLINE uint32_t opq_upper_product(uint32_t a, uint32_t b)
{
    return (uint32_t)(opq_long_product(a, b) >> 32);
}

/* (a * b >> 32) + sum, where b is not negative. */
OPQ_INLINE int32_t opq_add_upper_product(int32_t a, int32_t b, int32_t sum)
{
#if OPQ_HAS_DSP
    __asm("smmla %0, %1, %2, %3" : "=r"(sum) : "r"(a), "r"(b), "r"(sum));
    return sum;
#elif OPQ_IS_THUMB1
    return (int32_t)opq_upper_product((uint32_t)a, (uint32_t)b) - (a < 0 ? b : 0) + sum;
#else
    return (int32_t)((int64_t)a * b >> 32) + sum;
#endif
}

/* The product must fit. */
OPQ_INLINE uint64_t opq_long_times(uint64_t a, uint32_t b)
{
    return opq_long_product((uint32_t)a, b) + ((uint64_t)((uint32_t)(a >> 32) * b) << 32);
}

/* The low word of x >> shift, for a shift from 0 to 63. */
OPQ_INLINE uint32_t opq_word_from(uint64_t x, int32_t shift)
{
    const uint32_t high = (uint32_t)(x >> 32);
    return shift >= 32 ? high >> (shift - 32) : (uint32_t)x >> shift | high << 1 << (31 - shift);
}

OPQ_INLINE uint32_t opq_magnitude(int32_t x) { return x < 0 ? 0 - (uint32_t)x : (uint32_t)x; }

OPQ_INLINE uint64_t opq_long_square(int32_t x)
{
#if OPQ_IS_THUMB1
    return opq_long_product(opq_magnitude(x), opq_magnitude(x));
#else
    return (uint64_t)((int64_t)x * x);
#endif
}

/* Of a word that is not zero. */
OPQ_INLINE int32_t opq_leading_zeros(uint32_t x)
{
#if defined(__GNUC__) && (defined(__ARM_FEATURE_CLZ) || defined(__riscv_zbb)) && !OPQ_IS_THUMB1
    return __builtin_clz(x);
#else
    int32_t zeros = 0;
    OPQ_UNROLL
    for (int32_t bits = 16; bits; bits /= 2) {
        if (!(x >> (32 - bits))) {
            x <<= bits;
            zeros += bits;
        }
    }
    return zeros;
#endif
}

/* mantissa * 2^exponent. The mantissa's top bit is set. */
typedef struct {
    uint32_t mantissa;
    int32_t exponent;
} opq_floating_t;

/* Rounds down. Zero is taken as one. Returning the struct would call memcpy in an unoptimized build. */
OPQ_INLINE void opq_floating(uint64_t x, opq_floating_t *found)
{
    const uint32_t high = (uint32_t)(x >> 32), low = x ? (uint32_t)x : 1;
    const int32_t zeros = opq_leading_zeros(high ? high : low);
    found->mantissa = high ? high << zeros | low >> 1 >> (31 - zeros) : low << zeros;
    found->exponent = high ? 32 - zeros : -zeros;
}

/* 2^46 / sqrt(x) for x from 2^30, to a part in 500,000: a parabola, then two of Newton's steps. */
OPQ_FUNCTION uint32_t opq_inverse_root(uint32_t x)
{
    const uint32_t top = x >> 16;
    uint32_t root = (43758 - (top * (26909 - (top * 13422 >> 16)) >> 15)) << 16;
    OPQ_UNROLL
    for (int step = 0; step < 2; step++) {
        const uint32_t one = opq_upper_product(opq_upper_product(root, root), x);
        root = opq_upper_product(root, (0x30000000 - one) << 2) << 1;
    }
    return root;
}

/* x as mantissa * 4^exponent, with the mantissa from 2^30: the form that a root needs. */
OPQ_INLINE void opq_in_fours(uint64_t x, opq_floating_t *found)
{
    opq_floating(x, found);
    found->mantissa >>= found->exponent & 1;
    found->exponent = (found->exponent + 1) >> 1;
}

/* log2(mantissa / 2^31) in units of 2^-20, within 2^-13. */
OPQ_INLINE int32_t opq_log2_fraction(uint32_t mantissa)
{
    const int32_t fraction = (int32_t)(mantissa >> 16 & 0x7FFF);
    int32_t sum = opq_scale_high(1518858, fraction) - 3246566;
    sum = opq_scale_high(sum, fraction) + 3483294;
    sum = opq_scale_high(sum, fraction) - 2973191;
    sum = opq_scale_high(sum, fraction) + 3023841;
    return opq_scale_high(sum, fraction);
}

/* The divisor is from 1 to 2^31. */
OPQ_INLINE uint32_t opq_quotient(uint32_t dividend, uint32_t divisor)
{
#if defined(__arm__) && !defined(__ARM_FEATURE_IDIV)
    uint32_t rest = 0;
    for (int bit = 0; bit < 32; bit++) {
        rest = 2 * rest + (dividend >> 31);
        dividend *= 2;
        if (rest >= divisor) {
            rest -= divisor;
            dividend++;
        }
    }
    return dividend;
#else
    return dividend / divisor;
#endif
}

#endif
