/* Integer division of two tensors that broadcast. */
#ifndef OPQ_OPS_DIVIDE_H
#define OPQ_OPS_DIVIDE_H

#include "ops/binary_step.h"
#include "core/long_math.h"

/* Twice the result is |a| * multiplier * (2^32 / |b|) >> shift steps. Dividing by zero saturates. */
typedef struct {
    opq_broadcast_t loops;
    uint16_t multiplier;
    int16_t a_zero, b_zero, zero;
    uint8_t shift; /* from 14 to 63 */
} opq_divide_t;

OPQ_INLINE void opq_divide(const opq_divide_t *restrict step, void *arena, int a_bytes, int b_bytes,
                           int y_bytes, int a_moves, int b_moves)
{
    const uint8_t *a = opq_operand(&step->loops.a, arena), *b = opq_operand(&step->loops.b, arena);
    uint8_t *y = opq_at(arena, step->loops.y);
    int32_t left[OPQ_MOST_AXES];
    opq_axes_start(step->loops.axes, left);
    for (;;) {
        int32_t below = 0;
        uint32_t inverse = 0;
        for (uint32_t i = 0; i < (uint32_t)step->loops.count; i++, y += y_bytes) {
            if (b_moves || !i) {
                below = opq_load(b, i, b_bytes) - step->b_zero;
                inverse = below ? opq_quotient(UINT32_MAX, opq_magnitude(below)) : 0;
            }
            const int32_t above = opq_load(a, a_moves ? i : 0, a_bytes) - step->a_zero;
            const uint64_t product = opq_long_product(opq_magnitude(above) * step->multiplier, inverse);
            const int is_huge = (above && !below) || opq_word_from(product >> 32, step->shift - 14);
            const int32_t size = is_huge ? 1 << 17 : (int32_t)(opq_word_from(product, step->shift) + 1) >> 1;
            opq_store(y, 0, opq_saturate(((above ^ below) < 0 ? -size : size) + step->zero, y_bytes),
                      y_bytes);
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
