/* A strided copy from one integer encoding to another. */
#ifndef OPQ_OPS_CONVERT_H
#define OPQ_OPS_CONVERT_H

#include "core/axes.h"
#include "core/scaling.h"

typedef struct {
    opq_operand_t x;
    uint32_t y;
    const int32_t *axes;
    int32_t count, x_step, y_step; /* of the inner loop, in elements */
    opq_term_t term;
    uint8_t shift;
} opq_convert_t;

OPQ_INLINE void opq_convert(const opq_convert_t *restrict step, void *arena, int x_bytes, int y_bytes,
                            int strided)
{
    const opq_term_t term = {step->term.multiplier, step->term.bias};
    const int32_t count = step->count, shift = step->shift;
    const int32_t x_step = strided ? step->x_step : 1, y_step = strided ? step->y_step : 1;
    const uint8_t *x = opq_operand(&step->x, arena);
    uint8_t *y = opq_at(arena, step->y);
    int32_t left[OPQ_MOST_AXES];
    opq_axes_start(step->axes, left);
    for (;;) {
        for (int32_t i = 0; i < count; i++) {
            const int32_t value = opq_term(&term, opq_load_wide(x, i * x_step, x_bytes)) >> shift;
            opq_store(y + i * y_step * y_bytes, 0, opq_saturate(value, y_bytes), y_bytes);
        }
        const int32_t *axis = opq_axes_next(step->axes, left);
        if (!axis) {
            return;
        }
        x += axis[1] * x_bytes;
        y += axis[2] * y_bytes;
    }
}

#endif
