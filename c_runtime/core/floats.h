/* Float arithmetic that rounds the same way under every compiler. */
#ifndef OPQ_CORE_FLOATS_H
#define OPQ_CORE_FLOATS_H

#include "core/base.h"

#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || defined(__RECIPROCAL_MATH__) ||               \
    defined(__NO_SIGNED_ZEROS__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "-ffast-math, its parts and -Ofast change float results: build this file with -O2 -fno-fast-math."
#endif

/* Helium's float instructions flush subnormal numbers to zero, and GCC vectorizes with them all the same. */
#if defined(__ARM_FEATURE_MVE) && defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("no-tree-vectorize")
#endif

#ifdef __GNUC__
#define OPQ_INFINITY __builtin_inff()
#else
#define OPQ_INFINITY (1e30f * 1e30f)
#endif

/* A product that is rounded before anything is added to it: compilers fuse the two by default. */
OPQ_INLINE float opq_product(float a, float b)
{
#if OPQ_HAS_ASSEMBLY && defined(__arm__) && defined(__ARM_FP)
    float product = a * b;
    __asm("" : "+t"(product));
#elif OPQ_HAS_ASSEMBLY && defined(__SSE_MATH__)
    float product = a * b;
    __asm("" : "+x"(product));
#elif OPQ_HAS_ASSEMBLY && defined(__aarch64__)
    float product = a * b;
    __asm("" : "+w"(product));
#elif defined(__SOFTFP__) || (defined(__riscv) && !defined(__riscv_flen))
    float product = a * b;
#else
    volatile float product = a * b;
#endif
    return product;
}

/* Adds each of four values, times the factor, to its own sum. */
OPQ_INLINE void opq_add_four_products(float *sums, const float *values, float factor)
{
    float products[4];
    OPQ_UNROLL
    for (int index = 0; index < 4; index++) {
        products[index] = opq_product(values[index], factor);
    }
#if OPQ_HAS_ASSEMBLY && defined(__arm__) && defined(__ARM_FP)
    /* Or each add would wait for the multiply just before it. */
    __asm("" : "+t"(products[0]), "+t"(products[1]), "+t"(products[2]), "+t"(products[3]));
#endif
    OPQ_UNROLL
    for (int index = 0; index < 4; index++) {
        sums[index] += products[index];
#if OPQ_HAS_ASSEMBLY && defined(__ARM_FEATURE_MVE) && defined(__ARM_FP)
        __asm("" : "+t"(sums[index])); /* or GCC adds in lanes, which takes subnormal numbers for zero */
#endif
    }
}

/* NaN passes through. */
OPQ_INLINE float opq_clampf(float x, float low, float high) { return x < low ? low : x > high ? high : x; }

#endif
