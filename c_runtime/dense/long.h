/* A dense layer whose sums need 64 bits, or whose rows have zero points. The micro-kernels take a chunk of
 * columns at a time, and the output stage is the general kernel's. */
#ifndef OPQ_DENSE_LONG_H
#define OPQ_DENSE_LONG_H

#include "dense/matrix.h"
#include "weights/rows.h"

#define OPQ_LONG_ROWS 16

typedef struct {
    opq_matrix_t matrix;
    opq_rows_t stage; /* without codes; its chunk is a whole number of blocks */
    uint32_t input, output, rows;
    uint8_t block_columns, output_bytes;
} opq_long_dense_t;

OPQ_INLINE void opq_long_dense(const opq_long_dense_t *step, void *arena, int input_bytes)
{
    const opq_matrix_t *const matrix = &step->matrix;
    const uint32_t block_columns = step->block_columns,
                   block_words = block_columns / 8 * matrix->weights.bits;
    opq_matvec_t matvec;
    opq_start_matvec(&matvec, matrix, arena);
    for (uint32_t first = 0; first < step->rows; first += OPQ_LONG_ROWS) {
        const uint32_t count = (uint32_t)opq_min(OPQ_LONG_ROWS, (int32_t)(step->rows - first));
        const uint32_t *codes = opq_tile_codes(matrix, first);
        int64_t totals[OPQ_LONG_ROWS];
        for (uint32_t column = 0; column < matrix->columns; column += step->stage.chunk) {
            const uint32_t columns =
                (uint32_t)opq_min((int32_t)step->stage.chunk, (int32_t)(matrix->columns - column));
            uint32_t sums[4];
            matvec.x = opq_at(arena, step->input + column * (uint32_t)input_bytes);
            matvec.total = opq_total(matvec.x, columns, input_bytes);
            matvec.blocks = (columns + block_columns - 1) / block_columns;
            for (uint32_t row = 0; row < count; row++) {
                const int32_t zero = step->stage.zeros ? step->stage.zeros[first + row] : 0;
                if (row % 4 == 0) {
                    matrix->rest(&matvec, codes + row / 4 * matrix->tile_words, 1, sums);
                }
                const uint32_t sum = sums[row % 4] * (uint32_t)matrix->weights.step +
                                     (uint32_t)matvec.total * (uint32_t)(matrix->weights.lowest - zero);
                totals[row] = (column ? totals[row] : 0) + (int32_t)sum;
            }
            codes += matvec.blocks * block_words;
        }
        for (uint32_t row = 0; row < count; row++) {
            const int32_t value = opq_rescale_row(&step->stage, first + row, totals[row]);
            opq_store(opq_at(arena, step->output), first + row, opq_saturate(value, step->output_bytes),
                      step->output_bytes);
        }
    }
}

#endif
