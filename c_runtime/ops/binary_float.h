/* Float functions of two tensors that broadcast. */
#ifndef OPQ_OPS_BINARY_FLOAT_H
#define OPQ_OPS_BINARY_FLOAT_H

#include "ops/binary_step.h"
#include "core/float_math.h"

typedef struct {
    opq_broadcast_t loops;
    float low, high;
} opq_binary_float_t;

OPQ_INLINE float opq_combinef(float a, float b, int function)
{
    switch (function) {
    case OPQ_SUBTRACT:
        return a - b;
    case OPQ_MULTIPLY:
        return a * b;
    case OPQ_PRELU:
        return a < 0.0f ? a * b : a;
    case OPQ_MAXIMUM:
        return opq_maxf(a, b);
    case OPQ_MINIMUM:
        return opq_minf(a, b);
    case OPQ_DIVIDE:
        return a / b;
    case OPQ_GREATER:
        return a > b ? 1.0f : 0.0f;
    case OPQ_GREATER_EQUAL:
        return a >= b ? 1.0f : 0.0f;
    case OPQ_EQUAL:
        return a == b ? 1.0f : 0.0f;
    case OPQ_NOT_EQUAL:
        return a != b ? 1.0f : 0.0f;
    default:
        return a + b;
    }
}

OPQ_INLINE void opq_binary_float(const opq_binary_float_t *restrict step, void *arena, int function,
                                 int clamps, int a_moves, int b_moves)
{
    const float low = step->low, high = step->high;
    const int32_t count = step->loops.count;
    const opq_f32_t *a = opq_operand(&step->loops.a, arena), *b = opq_operand(&step->loops.b, arena);
    opq_f32_t *y = opq_at(arena, step->loops.y);
    int32_t left[OPQ_MOST_AXES];
    opq_axes_start(step->loops.axes, left);
    for (;;) {
        for (int32_t i = 0; i < count; i++) {
            const float value = opq_combinef(a[i * a_moves], b[i * b_moves], function);
            *y++ = clamps ? opq_clampf(value, low, high) : value;
        }
        const int32_t *axis = opq_axes_next(step->loops.axes, left);
        if (!axis) {
            return;
        }
        a += axis[1];
        b += axis[2];
    }
}

#endif
