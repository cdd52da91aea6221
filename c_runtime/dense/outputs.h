/* The output stage of layers that use each weight once, for a batch of rows. */
#ifndef OPQ_DENSE_OUTPUTS_H
#define OPQ_DENSE_OUTPUTS_H

#include "core/scaling.h"
#include "weights/weights.h"

#define OPQ_BATCH_ROWS 32

typedef struct {
    void *out;     /* of row 0 */
    uint32_t base; /* the inputs' total times the lowest level */
    uint32_t row, count, sums[OPQ_BATCH_ROWS];
} opq_dense_batch_t;

typedef void opq_dense_outputs_t(const opq_weights_t *weights, const opq_dense_batch_t *batch);

#if OPQ_HAS_HELIUM
/* Saturates by shifting left until the output's bits are the highest. */
/* clang-format off */
#define OPQ_DENSE_OUTPUTS(store, unused_bits) \
    __asm volatile("vmov.i32 q3, #15\n vmov.i32 q5, #" #unused_bits "\n dlstp.32 lr, %[count]\n" \
        "1: vldrh.s32 q0, [%[gains]], #8\n vand q1, q0, q3\n vbic q0, q0, q3\n vldrw.32 q2, [%[biases]], #16\n" \
        "vsub.i32 q1, q5, q1\n vldrw.32 q4, [%[sums]], #16\n vadd.i32 q2, q2, %[base]\n vmla.s32 q2, q4, %[step]\n" \
        "vshl.i32 q0, q0, #16\n vmulh.s32 q2, q2, q0\n vqshl.s32 q2, q2, q1\n vshr.s32 q2, q2, #" #unused_bits "\n" \
        store "\n letp lr, 1b" \
        : [gains] "+l"(gains), [biases] "+r"(biases), [sums] "+r"(sums), [to] "+l"(to) \
        : [count] "r"(count), [step] "r"(step), [base] "r"(base) \
        : "lr", "q0", "q1", "q2", "q3", "q4", "q5", "memory")
/* clang-format on */
#endif

/* The count is a multiple of `unrolled`. */
OPQ_INLINE void opq_dense_outputs(const opq_weights_t *weights, const opq_dense_batch_t *batch, int bytes,
                                  int unrolled, int has_short_biases)
{
    const uint32_t bias_bytes = has_short_biases ? 2 : 4;
    const void *biases = (const uint8_t *)weights->biases + batch->row * bias_bytes;
    const int16_t *gains = weights->gains + batch->row;
    const uint32_t step = (uint32_t)weights->step, base = batch->base, count = batch->count,
                   *sums = batch->sums;
    uint8_t *to = (uint8_t *)batch->out + batch->row * (uint32_t)bytes;
#if OPQ_HAS_HELIUM
    if (!has_short_biases) {
        if (bytes == 1) {
            OPQ_DENSE_OUTPUTS("vstrb.32 q2, [%[to]], #4", 24);
        } else {
            OPQ_DENSE_OUTPUTS("vstrh.32 q2, [%[to]], #8", 16);
        }
        return;
    }
#endif
    const uint32_t *const end = sums + count;
    unrolled = OPQ_IS_THUMB1 ? 1 : unrolled;                  /* which has too few registers */
    const int together = OPQ_HAS_DSP && unrolled > 1 ? 2 : 1; /* neighbouring loads overlap */
    do {
        OPQ_UNROLL
        for (int first = 0; first < unrolled; first += together) {
            uint32_t totals[2], found[2];
            int32_t gain[2];
            OPQ_UNROLL
            for (int row = 0; row < together; row++) {
                totals[row] = *sums++;
                if (OPQ_IS_THUMB1) { /* or it waits in memory */
                    OPQ_HIDE(sums);
                }
                found[row] = (uint32_t)opq_bias_in(biases, 0, has_short_biases);
                gain[row] = *gains++;
                biases = (const uint8_t *)biases + bias_bytes;
                OPQ_STEP_IN_PLACE(sums);
                OPQ_STEP_IN_PLACE(biases);
                OPQ_STEP_IN_PLACE(gains);
            }
            OPQ_UNROLL
            for (int row = 0; row < together; row++) {
                OPQ_IN_ORDER();
                const int32_t total = (int32_t)(totals[row] * step + found[row] + base);
                const int32_t value = OPQ_HAS_DSP ? opq_scale_high(total, gain[row] & ~15) >> (gain[row] & 15)
                                                  : opq_scale(total, opq_multiplier(gain[row]));
                opq_store_saturated(to, 0, value, bytes);
                to += bytes;
                OPQ_STEP_IN_PLACE(to);
            }
            OPQ_IN_ORDER();
        }
    } while (sums != end);
}

#endif
