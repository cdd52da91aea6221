/* Float products of four rows with Helium, one in each lane, with the bits of the scalar loops. */
#ifndef OPQ_HELIUM_FLOATS_H
#define OPQ_HELIUM_FLOATS_H

#include "core/base.h"

#if OPQ_HAS_HELIUM && (__ARM_FEATURE_MVE & 2)
#define OPQ_HAS_HELIUM_FLOATS 1

#include <arm_mve.h>

/* Helium takes subnormal numbers for zero. None can arise in a sum of integers times values that are each
 * zero or at least 2^-103, since all those are multiples of 2^-126. There is at least one value. */
OPQ_INLINE int opq_is_coarse(const float *x, uint32_t count)
{
    uint32_t least = UINT32_MAX; /* of the magnitudes' bits, doubled, less one: zero wraps to the greatest */
    __asm("dlstp.32 lr, %2\n 1: vldrw.32 q0, [%1], #16\n vshl.i32 q0, q0, #1\n vsub.i32 q0, q0, %3\n "
          "vminv.u32 %0, q0\n letp lr, 1b"
          : "+&r"(least), "+&r"(x)
          : "r"(count), "r"(1)
          : "lr", "q0", "memory");
    return least >= (24u << 24) - 1;
}

/* From four rows, at any alignment. */
OPQ_INLINE uint32x4_t opq_four_words(const uint8_t *first, uint32_t stride)
{
    typedef uint32_t OPQ_ALIASING __attribute__((aligned(1))) loose32_t;
    const uint32_t a = *(const loose32_t *)first, b = *(const loose32_t *)(first + stride);
    const uint32_t c = *(const loose32_t *)(first + 2 * stride), d = *(const loose32_t *)(first + 3 * stride);
    uint32x4_t words;
    __asm("vmov %q0[2], %q0[0], %1, %3\n vmov %q0[3], %q0[1], %2, %4"
          : "=w"(words)
          : "r"(a), "r"(b), "r"(c), "r"(d));
    return words;
}

/* sums + levels * x, which compilers would fuse. */
OPQ_INLINE float32x4_t opq_add_products(float32x4_t sums, float32x4_t levels, float x)
{
    __asm("vmul.f32 %q1, %q1, %2\n vadd.f32 %q0, %q0, %q1" : "+w"(sums), "+w"(levels) : "r"(x));
    return sums;
}

/* The same for `count` columns, whose codes follow `skipped` bits in each row's word. Instructions of
 * different units alternate, so that they overlap. */
OPQ_INLINE float32x4_t opq_add_window(float32x4_t sums, const uint8_t *first, uint32_t stride,
                                      uint32_t skipped, uint32_t bits, uint32_t count, const float *table,
                                      const float *x)
{
    const uint32x4_t mask = vdupq_n_u32((1u << bits) - 1);
    const int32x4_t next = vdupq_n_s32(-(int32_t)bits);
    uint32x4_t window = vshlq_r_u32(opq_four_words(first, stride), -(int32_t)skipped);
    uint32x4_t codes;
    float32x4_t levels;
    uint32_t value;
    __asm("vand %q[codes], %q[window], %q[mask]\n dls lr, %[count]\n"
          "1: vldrw.u32 %q[levels], [%[table], %q[codes], uxtw #2]\n ldr %[value], [%[x]], #4\n"
          "vmul.f32 %q[levels], %q[levels], %[value]\n vshl.u32 %q[window], %q[window], %q[next]\n"
          "vadd.f32 %q[sums], %q[sums], %q[levels]\n vand %q[codes], %q[window], %q[mask]\n le lr, 1b"
          : [sums] "+&w"(sums), [window] "+&w"(window), [x] "+&r"(x), [codes] "=&w"(codes),
            [levels] "=&w"(levels), [value] "=&r"(value)
          : [mask] "w"(mask), [next] "w"(next), [table] "r"(table), [count] "r"(count)
          : "lr", "memory");
    return sums;
}
#else
#define OPQ_HAS_HELIUM_FLOATS 0
#endif

#endif
