/* The output stage for eight channels, whose sums come as the even channels and the odd ones. */
#ifndef OPQ_HELIUM_OUTPUT_H
#define OPQ_HELIUM_OUTPUT_H

#include "arch/helium/codes.h"

typedef struct {
    int32_t biases[2][4], multipliers[2][4];
} OPQ_ALIASING opq_helium_stage_t;

OPQ_INLINE void opq_helium_fill_stage(const opq_weights_t *weights, uint32_t row, opq_helium_stage_t *stage)
{
    OPQ_UNROLL for (uint32_t odd = 0; odd < 2; odd++)
    {
#if OPQ_HAS_HELIUM
        const uint32x4_t rows = vidupq_n_u32(odd, 2);
        const int32x4_t gains = vldrhq_gather_shifted_offset_s32(weights->gains + row, rows);
        vstrwq_s32(stage->biases[odd], vldrwq_gather_shifted_offset_s32(weights->biases + row, rows));
        vstrwq_s32(stage->multipliers[odd], vshlq_s32(vshrq_n_s32(gains, 4), 20 - (gains & 15)));
#else
        for (uint32_t index = 0; index < 4; index++) {
            stage->biases[odd][index] = weights->biases[row + 2 * index + odd];
            stage->multipliers[odd][index] = opq_long_multiplier(weights->gains[row + 2 * index + odd]);
        }
#endif
    }
}

#endif
