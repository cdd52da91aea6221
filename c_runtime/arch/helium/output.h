/* The output stage for eight channels, whose sums come as the even channels and the odd ones. */
#ifndef OPQ_HELIUM_OUTPUT_H
#define OPQ_HELIUM_OUTPUT_H

#include "arch/helium/codes.h"

typedef struct {
    int32_t biases[2][4], multipliers[2][4];
} OPQ_ALIASING opq_helium_stage_t;

#if OPQ_HAS_HELIUM
/* The branch is in assembly, since GCC misjudges how far one of its own reaches over vector code. */
OPQ_INLINE int32x4_t opq_helium_biases(const opq_weights_t *weights, uint32x4_t rows)
{
    int32x4_t biases;
    __asm("vldrh.s32 %q0, [%1, %q2, uxtw #1]\n cmp %3, #0\n bne 1f\n vldrw.u32 %q0, [%1, %q2, uxtw #2]\n 1:"
          : "=&w"(biases)
          : "r"(weights->biases), "w"(rows), "r"((uint32_t)weights->has_short_biases)
          : "cc");
    return biases;
}
#endif

OPQ_FUNCTION void opq_helium_fill_stage(const opq_weights_t *weights, uint32_t row, opq_helium_stage_t *stage)
{
    OPQ_UNROLL for (uint32_t odd = 0; odd < 2; odd++)
    {
#if OPQ_HAS_HELIUM
        const uint32x4_t rows = vidupq_n_u32(row + odd, 2);
        const int32x4_t gains = vldrhq_gather_shifted_offset_s32(weights->gains, rows);
        vstrwq_s32(stage->biases[odd], opq_helium_biases(weights, rows));
        vstrwq_s32(stage->multipliers[odd], vshlq_s32(vshrq_n_s32(gains, 4), 20 - (gains & 15)));
#else
        for (uint32_t index = 0; index < 4; index++) {
            stage->biases[odd][index] = opq_bias(weights, row + 2 * index + odd);
            stage->multipliers[odd][index] = opq_long_multiplier(weights->gains[row + 2 * index + odd]);
        }
#endif
    }
}

#endif
