/* A dense layer on one vector, with the output stage of the fast kernels. */
#ifndef OPQ_DENSE_DENSE_H
#define OPQ_DENSE_DENSE_H

#include "dense/matrix.h"

typedef struct {
    opq_matrix_t matrix;
    uint32_t input, output, rows;
    uint8_t output_bytes;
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

OPQ_INLINE void opq_dense_outputs(const opq_weights_t *weights, const uint32_t *sums, uint32_t base,
                                  uint32_t row, uint32_t count, void *out, int bytes)
{
    const int32_t *biases = weights->biases + row;
    const int16_t *gains = weights->gains + row;
    const uint32_t step = (uint32_t)weights->step;
    uint8_t *to = (uint8_t *)out + row * (uint32_t)bytes;
#if OPQ_HAS_HELIUM
    if (bytes == 1) {
        OPQ_DENSE_OUTPUTS("vstrb.32 q2, [%[to]], #4", 24);
    } else {
        OPQ_DENSE_OUTPUTS("vstrh.32 q2, [%[to]], #8", 16);
    }
#else
    const uint32_t *const end = sums + count;
    do {
        const uint32_t sum = *sums++, bias = (uint32_t)*biases++;
        const int32_t value = opq_scale((int32_t)(sum * step + base + bias), opq_multiplier(*gains++));
        opq_store(to, 0, opq_saturate(value, bytes), bytes);
        to += bytes;
    } while (sums != end);
#endif
}

OPQ_INLINE void opq_dense(const opq_dense_t *step, void *arena, int input_bytes)
{
    const opq_weights_t *const weights = &step->matrix.weights;
    void *const out = opq_at(arena, step->output);
    opq_matvec_t matvec;
    opq_start_matvec(&matvec, &step->matrix, arena);
    matvec.x = opq_at(arena, step->input);
    matvec.total = opq_total(matvec.x, step->matrix.columns, input_bytes);
    const uint32_t base = (uint32_t)matvec.total * (uint32_t)weights->lowest;
    for (uint32_t row = 0; row < step->rows; row += OPQ_BATCH_ROWS) {
        const uint32_t count = (uint32_t)opq_min(OPQ_BATCH_ROWS, (int32_t)(step->rows - row));
        uint32_t sums[OPQ_BATCH_ROWS];
        opq_sum_rows(&matvec, row, count, sums);
        if (step->output_bytes == 1) {
            opq_dense_outputs(weights, sums, base, row, count, out, 1);
        } else {
            opq_dense_outputs(weights, sums, base, row, count, out, 2);
        }
    }
}

#endif
