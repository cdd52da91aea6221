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
#if OPQ_HAS_ASSEMBLY && defined(__arm__) && defined(__ARM_FP)
    /* Left alone, compilers let each add wait for its multiply. GCC would also add in Helium's lanes, which
     * take subnormal numbers for zero. */
    float a = values[0], b = values[1], c = values[2], d = values[3];
    __asm("vmul.f32 %0, %0, %8\n vmul.f32 %1, %1, %8\n vmul.f32 %2, %2, %8\n vmul.f32 %3, %3, %8\n"
          "vadd.f32 %4, %4, %0\n vadd.f32 %5, %5, %1\n vadd.f32 %6, %6, %2\n vadd.f32 %7, %7, %3"
          : "+&t"(a), "+&t"(b), "+&t"(c), "+&t"(d), "+t"(sums[0]), "+t"(sums[1]), "+t"(sums[2]), "+t"(sums[3])
          : "t"(factor));
#else
    OPQ_UNROLL
    for (int index = 0; index < 4; index++) {
        sums[index] += opq_product(values[index], factor);
    }
#endif
}

/* NaN passes through. */
OPQ_INLINE float opq_clampf(float x, float low, float high) { return x < low ? low : x > high ? high : x; }

#endif
