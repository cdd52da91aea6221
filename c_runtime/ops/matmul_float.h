/* The product of two activations, in float. */
#ifndef OPQ_OPS_MATMUL_FLOAT_H
#define OPQ_OPS_MATMUL_FLOAT_H

#include "ops/matmul_step.h"
#include "core/floats.h"

typedef struct {
    opq_matmul_shape_t matrices;
    float scale;
} opq_matmul_float_t;

/* One row of the output, `across` columns at a time. The last group steps back to end on the last column. */
OPQ_INLINE void opq_matmul_float_row(const opq_matmul_float_t *step, const opq_f32_t *a, const opq_f32_t *b,
                                     opq_f32_t *y, int across)
{
    const opq_matmul_shape_t *const m = &step->matrices;
    const uint32_t a_step = m->a.step, b_step = m->b.step, line_step = m->b.line_step;
    for (int32_t next = 0; next < (int32_t)m->b.lines; next += across) {
        const uint32_t column = (uint32_t)opq_min(next, (int32_t)m->b.lines - across);
        const opq_f32_t *const line = b + column * line_step;
        float sums[4];
        sums[0] = sums[1] = sums[2] = sums[3] = 0.0f;
        for (uint32_t k = 0; k < m->depth; k++) {
            OPQ_UNROLL
            for (uint32_t i = 0; i < (uint32_t)across; i++) {
                sums[i] += opq_product(a[k * a_step], line[k * b_step + i * line_step]);
            }
        }
        OPQ_UNROLL
        for (uint32_t i = 0; i < (uint32_t)across; i++) {
            y[column + i] = sums[i] * step->scale;
        }
    }
}

OPQ_INLINE void opq_matmul_float(const opq_matmul_float_t *restrict step, void *arena, int across)
{
    const opq_matmul_shape_t *const m = &step->matrices;
    const opq_f32_t *a = opq_operand(&m->a.values, arena), *b = opq_operand(&m->b.values, arena);
    opq_f32_t *y = opq_at(arena, m->y);
    int32_t left[OPQ_MOST_AXES];
    opq_axes_start(m->axes, left);
    for (;;) {
        for (uint32_t row = 0; row < m->a.lines; row++, y += m->b.lines) {
            opq_matmul_float_row(step, a + row * m->a.line_step, b, y, across);
        }
        const int32_t *axis = opq_axes_next(m->axes, left);
        if (!axis) {
            return;
        }
        a += axis[1];
        b += axis[2];
    }
}

#endif
