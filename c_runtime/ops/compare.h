/* Integer comparisons of two tensors that broadcast. */
#ifndef OPQ_OPS_COMPARE_H
#define OPQ_OPS_COMPARE_H

#include "ops/binary_step.h"

/* The sign of a * a_multiplier - b * b_multiplier + bias chooses the result. Values are widened, and a
 * constant b has 32 bits. */
typedef struct {
    opq_broadcast_t loops;
    int32_t a_multiplier, b_multiplier, bias;
    int16_t below, equal, above;
} opq_compare_t;

OPQ_INLINE void opq_compare(const opq_compare_t *restrict step, void *arena, int a_bytes, int b_bytes,
                            int y_bytes, int a_moves, int b_moves)
{
    const uint8_t *a = opq_operand(&step->loops.a, arena), *b = opq_operand(&step->loops.b, arena);
    uint8_t *y = opq_at(arena, step->loops.y);
    int32_t left[OPQ_MOST_AXES];
    opq_axes_start(step->loops.axes, left);
    for (;;) {
        for (int32_t i = 0; i < step->loops.count; i++, y += y_bytes) {
            const int32_t at = b_moves ? i : 0;
            const int32_t other =
                b_bytes == 4 ? ((const opq_i32_t *)(const void *)b)[at] : opq_load_wide(b, at, b_bytes);
            const int32_t lead = opq_load_wide(a, a_moves ? i : 0, a_bytes) * step->a_multiplier -
                                 other * step->b_multiplier + step->bias;
            opq_store(y, 0, lead < 0 ? step->below : lead ? step->above : step->equal, y_bytes);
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
