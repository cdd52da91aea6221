/* The sum or difference of two int8 tensors of one shape. It also fills its output's padding. */
#ifndef OPQ_OPS_ADD_INT8_H
#define OPQ_OPS_ADD_INT8_H

#include "arch/dsp/add_int8_run.h"
#include "arch/helium/add_int8_run.h"

#if !OPQ_HAS_DSP && !OPQ_HAS_HELIUM

OPQ_INLINE void opq_add_int8_run(int8_t *y, const int8_t *a, const int8_t *b, uint32_t words,
                                 int32_t a_multiplier, int32_t b_multiplier, int32_t bias)
{
    const int8_t *end = a + 4 * words;
    do {
        OPQ_UNROLL
        for (uint32_t index = 0; index < 4; index++) {
            opq_store_saturated(y, index,
                                (a[index] * a_multiplier + b[index] * b_multiplier + 256 * bias) >> 12, 1);
        }
        a += 4;
        b += 4;
        y += 4;
    } while (a != end);
}

#endif

/* y = saturate((a * a_multiplier + b * b_multiplier + 256 * bias) >> 12), with the sum within 24 bits. */
typedef struct {
    uint32_t a, b, y, words;
    int16_t a_multiplier, b_multiplier, bias;
} opq_add_int8_t;

OPQ_INLINE void opq_add_int8(const opq_add_int8_t *step, void *arena)
{
    opq_add_int8_run(opq_at(arena, step->y), opq_at(arena, step->a), opq_at(arena, step->b), step->words,
                     step->a_multiplier, step->b_multiplier, step->bias);
}

#endif
