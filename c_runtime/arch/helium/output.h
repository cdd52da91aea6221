/* The output stage for eight channels, whose sums come as the even channels and the odd ones. */
#ifndef OPQ_HELIUM_OUTPUT_H
#define OPQ_HELIUM_OUTPUT_H

#include "arch/helium/codes.h"

typedef struct {
    int32_t biases[2][4], multipliers[2][4];
} OPQ_ALIASING opq_helium_stage_t;

/* The branch on the size of biases is in assembly, since GCC misjudges how far its own reach over vector
 * code.
 */
OPQ_FUNCTION void opq_helium_fill_stage(const opq_weights_t *weights, uint32_t row, opq_helium_stage_t *stage)
{
#if OPQ_HAS_HELIUM
    const uint32_t is_short = weights->has_short_biases;
    /* clang-format off */
    __asm volatile(
        "vldrh.16 q2, [%[gains]]\n cmp %[is_short], #0\n beq 1f\n"
        "vldrh.16 q1, [%[biases]]\n vmovlb.s16 q0, q1\n vmovlt.s16 q1, q1\n b 2f\n"
        "1: vld20.32 {q0, q1}, [%[biases]]\n vld21.32 {q0, q1}, [%[biases]]\n"
        "2: vmov.i16 q3, #15\n vstrw.32 q0, [%[stage]]\n vand q3, q2, q3\n vstrw.32 q1, [%[stage], #16]\n"
        "vsub.i16 q2, q2, q3\n vneg.s16 q3, q3\n"
        "vshllb.s16 q0, q2, #16\n vshl.s32 q0, q0, q3\n vstrw.32 q0, [%[stage], #32]\n vshr.s32 q3, q3, #16\n"
        "vshllt.s16 q0, q2, #16\n vshl.s32 q0, q0, q3\n vstrw.32 q0, [%[stage], #48]"
        :
        : [gains] "r"(weights->gains + row), [is_short] "r"(is_short), [stage] "r"(stage),
          [biases] "r"((const uint8_t *)weights->biases + (4 * row >> is_short))
        : "q0", "q1", "q2", "q3", "cc", "memory");
    /* clang-format on */
#else
    for (uint32_t index = 0; index < 8; index++) {
        stage->biases[index % 2][index / 2] = opq_bias(weights, row + index);
        stage->multipliers[index % 2][index / 2] = opq_long_multiplier(weights->gains[row + index]);
    }
#endif
}

#endif
