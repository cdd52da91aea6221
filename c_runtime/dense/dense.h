/* A dense layer on one vector, with the output stage of the fast kernels. */
#ifndef OPQ_DENSE_DENSE_H
#define OPQ_DENSE_DENSE_H

#include "core/scaling.h"
#include "dense/matrix.h"

typedef struct {
    void *out;     /* of row 0 */
    uint32_t base; /* the inputs' total times the lowest level */
    uint32_t row, count, sums[OPQ_BATCH_ROWS];
} opq_dense_batch_t;

typedef struct {
    opq_matrix_t matrix;
    void (*outputs)(const opq_weights_t *weights, const opq_dense_batch_t *batch);
    uint32_t input, output, rows;
} opq_dense_t;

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
                                  int unrolled)
{
    const int32_t *biases = (const int32_t *)weights->biases + batch->row;
    const int16_t *gains = weights->gains + batch->row;
    const uint32_t step = (uint32_t)weights->step, base = batch->base, count = batch->count,
                   *sums = batch->sums;
    uint8_t *to = (uint8_t *)batch->out + batch->row * (uint32_t)bytes;
#if OPQ_HAS_HELIUM
    (void)unrolled;
    if (bytes == 1) {
        OPQ_DENSE_OUTPUTS("vstrb.32 q2, [%[to]], #4", 24);
    } else {
        OPQ_DENSE_OUTPUTS("vstrh.32 q2, [%[to]], #8", 16);
    }
#else
    const uint32_t *const end = sums + count;
    unrolled = OPQ_IS_THUMB1 ? 1 : unrolled; /* which has too few registers */
    do {
        OPQ_UNROLL
        for (int row = 0; row < unrolled; row++) {
            const uint32_t sum = sums[row], bias = (uint32_t)biases[row];
            const int32_t gain = gains[row];
            OPQ_IN_ORDER();
            const int32_t total = (int32_t)(sum * step + bias + base);
            const int32_t value = OPQ_HAS_DSP ? opq_scale_high(total, gain & ~15) >> (gain & 15)
                                              : opq_scale(total, opq_multiplier(gain));
            opq_store(to, (uint32_t)row, opq_saturate(value, bytes), bytes);
            OPQ_IN_ORDER();
        }
        biases += unrolled;
        gains += unrolled;
        to += unrolled * bytes;
    } while ((sums += unrolled) != end);
#endif
}

OPQ_INLINE void opq_dense(const opq_dense_t *step, void *arena, int input_bytes)
{
    opq_matvec_t matvec;
    opq_dense_batch_t batch;
    opq_start_matvec(&matvec, &step->matrix, arena);
    matvec.x = opq_at(arena, step->input);
    matvec.total = opq_total(matvec.x, step->matrix.columns, input_bytes);
    batch.out = opq_at(arena, step->output);
    batch.base = (uint32_t)matvec.total * (uint32_t)step->matrix.weights.lowest;
    for (uint32_t row = 0; row < step->rows; row += OPQ_BATCH_ROWS) {
        batch.row = row;
        batch.count = (uint32_t)opq_min(OPQ_BATCH_ROWS, (int32_t)(step->rows - row));
        opq_sum_rows(&matvec, row, batch.count, batch.sums);
        step->outputs(&step->matrix.weights, &batch);
    }
}

#endif
