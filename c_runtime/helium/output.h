/* The output stage for eight channels, whose sums come as the even channels and the odd ones. */
#ifndef OPQ_HELIUM_OUTPUT_H
#define OPQ_HELIUM_OUTPUT_H

#include "weights.h"

typedef struct {
    int32_t biases[2][4], multipliers[2][4];
} OPQ_ALIASING opq_helium_stage_t;

OPQ_INLINE void opq_helium_fill_stage(const opq_weights_t *weights, uint32_t row, opq_helium_stage_t *stage)
{
    for (uint32_t index = 0; index < 8; index++) {
        stage->biases[index % 2][index / 2] = weights->biases[row + index];
        stage->multipliers[index % 2][index / 2] = opq_long_multiplier(weights, row + index);
    }
}

#if OPQ_HAS_HELIUM
#include <arm_mve.h>

/* The eight outputs are the low bytes of the result's halves. */
OPQ_INLINE int16x8_t opq_helium_outputs(int32x4_t even, int32x4_t odd, int32x4_t even_multipliers,
                                        int32x4_t odd_multipliers)
{
    int16x8_t halves;
    even = vmulhq_s32(even, even_multipliers);
    halves = vqmovnbq_s32(vreinterpretq_s16_s32(even), even);
    halves = vqmovntq_s32(halves, vmulhq_s32(odd, odd_multipliers));
    return vreinterpretq_s16_s8(vqmovnbq_s16(vreinterpretq_s8_s16(halves), halves));
}
#endif

#endif
