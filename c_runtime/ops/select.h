/* One side of a choice between two tensors: copies b to the places where the condition a says so. */
#ifndef OPQ_OPS_SELECT_H
#define OPQ_OPS_SELECT_H

#include "ops/binary_step.h"

typedef struct {
    opq_broadcast_t loops;
    opq_term_t term; /* from an integer b to the output */
    int16_t a_zero;
    uint8_t shift;
    uint8_t wanted; /* 1 to copy where the condition is not zero, and 0 where it is */
} opq_select_t;

/* Four bytes are a float, which is only tested for zero or moved. */
OPQ_INLINE void opq_select(const opq_select_t *restrict step, void *arena, int a_bytes, int b_bytes,
                           int y_bytes, int a_moves, int b_moves)
{
    const uint8_t *a = opq_operand(&step->loops.a, arena), *b = opq_operand(&step->loops.b, arena);
    uint8_t *y = opq_at(arena, step->loops.y);
    int32_t left[OPQ_MOST_AXES];
    opq_axes_start(step->loops.axes, left);
    for (;;) {
        for (int32_t i = 0; i < step->loops.count; i++, y += y_bytes) {
            const int is_set = a_bytes == 4 ? ((const opq_u32_t *)(const void *)a)[i * a_moves] << 1 != 0
                                            : opq_load(a, (uint32_t)(i * a_moves), a_bytes) != step->a_zero;
            if (is_set != step->wanted) {
                continue;
            }
            if (y_bytes == 4) {
                *(opq_u32_t *)(void *)y = ((const opq_u32_t *)(const void *)b)[i * b_moves];
            } else {
                const int32_t value =
                    opq_term(&step->term, opq_load_wide(b, i * b_moves, b_bytes)) >> step->shift;
                opq_store(y, 0, opq_saturate(value, y_bytes), y_bytes);
            }
            OPQ_HIDE(y); /* or the loop could become memset */
        }
        const int32_t *axis = opq_axes_next(step->loops.axes, left);
        if (!axis) {
            return;
        }
        a += axis[1] * a_bytes;
        b += axis[2] * b_bytes;
    }
}

#endif
