/* Copies the rows that a tensor of indices names. */
#ifndef OPQ_OPS_PICK_H
#define OPQ_OPS_PICK_H

#include "core/whole.h"
#include "ops/copy.h"

typedef struct {
    opq_operand_t x; /* [groups, rows, width] */
    uint32_t indices, y, groups, picks;
    int32_t rows, width, zero;
} opq_pick_t;

/* A negative index counts from the end. One that is still outside takes the nearest row. */
OPQ_INLINE void opq_pick(const opq_pick_t *restrict step, void *arena, int bytes, int index_bytes)
{
    const uint8_t *x = opq_operand(&step->x, arena), *indices = opq_at(arena, step->indices);
    uint8_t *y = opq_at(arena, step->y);
    const int32_t row_bytes = step->width * bytes;
    for (uint32_t group = step->groups; group; group--, x += step->rows * row_bytes) {
        for (uint32_t i = step->picks; i; i--, indices += index_bytes, y += row_bytes) {
            int32_t index = index_bytes == 4 ? opq_whole_part(*(const opq_u32_t *)(const void *)indices)
                                             : opq_load(indices, 0, index_bytes) - step->zero;
            index = opq_max(opq_min(index < 0 ? index + step->rows : index, step->rows - 1), 0);
            opq_move_run(y, 1, x + index * row_bytes, 1, step->width, bytes);
        }
    }
}

#endif
