/* Changes of scale for the layers without weights, in 32-bit arithmetic. */
#ifndef OPQ_CORE_SCALING_H
#define OPQ_CORE_SCALING_H

#include "core/base.h"

/* floor(wide * narrow / 65536), where narrow fits in 16 bits. */
OPQ_INLINE int32_t opq_scale_high(int32_t wide, int32_t narrow)
{
#if OPQ_HAS_DSP
    __asm("smulwb %0, %1, %2" : "=r"(wide) : "r"(wide), "r"(narrow));
    return wide;
#elif defined(__ARM_ARCH_6M__) || defined(__ARM_ARCH_8M_BASE__)
    return (wide >> 16) * narrow + ((wide & 0xFFFF) * narrow >> 16);
#else
    return (int32_t)((int64_t)wide * (narrow * 65536) >> 32);
#endif
}

OPQ_INLINE int32_t opq_add_scaled_high(int32_t wide, int32_t narrow, int32_t addend)
{
#if OPQ_HAS_DSP
    __asm("smlawb %0, %1, %2, %3" : "=r"(wide) : "r"(wide), "r"(narrow), "r"(addend));
    return wide;
#else
    return opq_scale_high(wide, narrow) + addend;
#endif
}

/* int8 values are read times 256, so that one rule serves both types. */
OPQ_INLINE int32_t opq_load_wide(const void *values, int32_t index, int bytes)
{
    return bytes == 1 ? ((const int8_t *)values)[index] * 256 : ((const opq_i16_t *)values)[index];
}

/* Takes a widened value to an output's scale, with bits to spare below the point. */
typedef struct {
    int32_t multiplier, bias;
} opq_term_t;

OPQ_INLINE int32_t opq_term(const opq_term_t *term, int32_t wide)
{
    return opq_add_scaled_high(term->multiplier, wide, term->bias);
}

/* Takes a 32-bit value to an output's scale, rounded to nearest. */
typedef struct {
    int16_t multiplier, shift, zero;
} opq_factor_t;

OPQ_INLINE int32_t opq_factor(int32_t x, int32_t multiplier, int32_t shift, int32_t zero)
{
    return (opq_add_scaled_high(x, multiplier, (int32_t)1 << shift >> 1) >> shift) + zero;
}

#endif
