/* Layer, RMS and L2 normalization of rows, in float. */
#ifndef OPQ_OPS_NORMALIZE_FLOAT_H
#define OPQ_OPS_NORMALIZE_FLOAT_H

#include "core/float_math.h"

typedef struct {
    uint32_t x, y, rows, columns;
    const float *factors; /* a gain and an offset for each column */
    float epsilon, floor;
} opq_normalize_float_t;

OPQ_INLINE void opq_normalize_float(const opq_normalize_float_t *restrict step, void *arena, int centres)
{
    const uint32_t columns = step->columns;
    const opq_f32_t *x = opq_at(arena, step->x);
    opq_f32_t *y = opq_at(arena, step->y);
    for (uint32_t row = step->rows; row; row--, x += columns, y += columns) {
        float total = 0.0f, squares = 0.0f;
        for (uint32_t i = 0; centres && i < columns; i++) {
            total += x[i];
        }
        const float mean = total / (float)columns;
        for (uint32_t i = 0; i < columns; i++) {
            squares += opq_product(x[i] - mean, x[i] - mean);
        }
        const float share = 1.0f / opq_sqrtf(opq_maxf(squares / (float)columns + step->epsilon, step->floor));
        for (uint32_t i = 0; i < columns; i++) {
            y[i] = opq_product((x[i] - mean) * share, step->factors[2 * i]) + step->factors[2 * i + 1];
        }
    }
}

#endif
