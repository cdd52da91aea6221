/* int8 addition with one SMLAD an element. */
#ifndef OPQ_DSP_ADD_INT8_RUN_H
#define OPQ_DSP_ADD_INT8_RUN_H

#include "core/base.h"

#if OPQ_HAS_DSP && !OPQ_HAS_HELIUM

/* `pairs` holds two values of a and then the same two of b. */
OPQ_INLINE void opq_add_int8_pairs(int8_t *y, uint32_t pairs, uint32_t multipliers, int32_t bias)
{
    int32_t first, second;
    __asm("sxtb16 %0, %2\n\t"
          "sxtb16 %1, %2, ror #8\n\t"
          "smlad %0, %0, %3, %4\n\t"
          "smlad %1, %1, %3, %4\n\t"
          "ssat %0, #8, %0, asr #12\n\t"
          "ssat %1, #8, %1, asr #12"
          : "=&r"(first), "=&r"(second)
          : "r"(pairs), "r"(multipliers), "r"(bias));
    y[0] = (int8_t)first;
    __asm volatile("" ::: "memory"); /* packing the bytes into one store would take longer */
    y[1] = (int8_t)second;
}

OPQ_INLINE void opq_add_int8_word(int8_t *y, uint32_t a, uint32_t b, uint32_t multipliers, int32_t bias)
{
    uint32_t low, high;
    __asm("pkhbt %0, %2, %3, lsl #16\n\tpkhtb %1, %3, %2, asr #16" : "=&r"(low), "=r"(high) : "r"(a), "r"(b));
    opq_add_int8_pairs(y, low, multipliers, bias);
    opq_add_int8_pairs(y + 2, high, multipliers, bias);
}

OPQ_INLINE void opq_add_int8_run(int8_t *y, const void *a, const void *b, uint32_t words,
                                 int32_t a_multiplier, int32_t b_multiplier, int32_t bias)
{
    const uint32_t multipliers = (uint16_t)a_multiplier | (uint32_t)b_multiplier << 16;
    const opq_u32_t *a_words = a, *b_words = b, *end = a_words + words;
    uint32_t inputs[4];
    if (words % 2) {
        opq_add_int8_word(y, *a_words++, *b_words++, multipliers, 256 * bias);
        y += 4;
    }
    for (; a_words != end; y += 8) {
        OPQ_UNROLL
        for (int index = 0; index < 4; index += 2) {
            inputs[index] = *a_words++;
            inputs[index + 1] = *b_words++;
            OPQ_STEP_IN_PLACE(a_words);
            OPQ_STEP_IN_PLACE(b_words);
        }
        opq_add_int8_word(y, inputs[0], inputs[1], multipliers, 256 * bias);
        opq_add_int8_word(y + 4, inputs[2], inputs[3], multipliers, 256 * bias);
    }
}

#endif
#endif
