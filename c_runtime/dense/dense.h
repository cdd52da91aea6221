/* A dense layer on one vector, with the output stage of the fast kernels. */
#ifndef OPQ_DENSE_DENSE_H
#define OPQ_DENSE_DENSE_H

#include "dense/matrix.h"

typedef struct {
    opq_matrix_t matrix;
    opq_dense_outputs_t *outputs;
    uint32_t input, output, rows;
} opq_dense_t;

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
