/* Words that hold two 16-bit halves: single instructions with Arm DSP, and the same bits without. */
#ifndef OPQ_CORE_HALVES_H
#define OPQ_CORE_HALVES_H

#include "core/base.h"

/* sum + low(a) * low(b) + high(a) * high(b), with signed halves. The sum wraps. */
OPQ_INLINE uint32_t opq_dot_halves(uint32_t a, uint32_t b, uint32_t sum)
{
#if OPQ_HAS_DSP
    __asm("smlad %0, %1, %2, %3" : "=r"(sum) : "r"(a), "r"(b), "r"(sum));
    return sum;
#else
    return sum + (uint32_t)((int16_t)a * (int16_t)b) + (uint32_t)(((int32_t)a >> 16) * ((int32_t)b >> 16));
#endif
}

/* Each half wraps by itself. */
OPQ_INLINE uint32_t opq_add_halves(uint32_t a, uint32_t b)
{
#if OPQ_HAS_DSP
    __asm("uadd16 %0, %1, %2" : "=r"(a) : "r"(a), "r"(b) : "cc");
    return a;
#else
    return ((a + b) & 0xFFFFu) | ((a & 0xFFFF0000u) + (b & 0xFFFF0000u));
#endif
}

OPQ_INLINE uint32_t opq_subtract_halves(uint32_t a, uint32_t b)
{
#if OPQ_HAS_DSP
    __asm("usub16 %0, %1, %2" : "=r"(a) : "r"(a), "r"(b) : "cc");
    return a;
#else
    return ((a - b) & 0xFFFFu) | ((a & 0xFFFF0000u) - (b & 0xFFFF0000u));
#endif
}

/* The low half of a, and above it that of b. */
OPQ_INLINE uint32_t opq_low_halves(uint32_t a, uint32_t b)
{
#if OPQ_HAS_DSP
    __asm("pkhbt %0, %1, %2, lsl #16" : "=r"(a) : "r"(a), "r"(b));
    return a;
#else
    return (a & 0xFFFFu) | b << 16;
#endif
}

OPQ_INLINE uint32_t opq_high_halves(uint32_t a, uint32_t b)
{
#if OPQ_HAS_DSP
    __asm("pkhtb %0, %2, %1, asr #16" : "=r"(a) : "r"(a), "r"(b));
    return a;
#else
    return a >> 16 | (b & 0xFFFF0000u);
#endif
}

/* Bytes 0 and 2, or if `odd` bytes 1 and 3, as signed halves. */
OPQ_INLINE uint32_t opq_signed_halves(uint32_t word, int odd)
{
#if OPQ_HAS_DSP
    if (odd) {
        __asm("sxtb16 %0, %1, ror #8" : "=r"(word) : "r"(word));
    } else {
        __asm("sxtb16 %0, %1" : "=r"(word) : "r"(word));
    }
    return word;
#else
    word = (odd ? word >> 8 : word) & 0x00FF00FFu;
    return word | (word & 0x00800080u) * 0x1FEu;
#endif
}

#endif
