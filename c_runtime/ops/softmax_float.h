/* Float softmax and log-softmax. */
#ifndef OPQ_OPS_SOFTMAX_FLOAT_H
#define OPQ_OPS_SOFTMAX_FLOAT_H

#include "core/float_math.h"

typedef struct {
    uint32_t x, y, rows, columns;
} opq_softmax_float_t;

OPQ_INLINE void opq_softmax_float(const opq_softmax_float_t *step, void *arena, int logarithm)
{
    const uint32_t columns = step->columns;
    const opq_f32_t *x = opq_at(arena, step->x);
    opq_f32_t *y = opq_at(arena, step->y);
    for (uint32_t row = step->rows; row; row--, x += columns, y += columns) {
        float most = x[0], total = 0.0f;
        for (uint32_t i = 1; i < columns; i++) {
            most = opq_maxf(most, x[i]);
        }
        for (uint32_t i = 0; i < columns; i++) {
            const float shifted = x[i] - most, power = opq_expf(shifted);
            total += power;
            y[i] = logarithm ? shifted : power;
        }
        const float correction = logarithm ? opq_logf(total) : 1.0f / total;
        for (uint32_t i = 0; i < columns; i++) {
            y[i] = logarithm ? y[i] - correction : y[i] * correction;
        }
    }
}

#endif
