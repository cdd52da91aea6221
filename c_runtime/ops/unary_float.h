/* Float functions of one value. */
#ifndef OPQ_OPS_UNARY_FLOAT_H
#define OPQ_OPS_UNARY_FLOAT_H

#include "core/float_math.h"

enum { OPQ_IDENTITY, OPQ_SIGMOID, OPQ_TANH, OPQ_HARD_SWISH, OPQ_LEAKY_RELU, OPQ_EXP };

typedef struct {
    uint32_t x, y, count;
    float slope, low, high;
} opq_unary_float_t;

OPQ_INLINE float opq_applyf(float x, float slope, int function)
{
    switch (function) {
    case OPQ_SIGMOID:
        return opq_sigmoidf(x);
    case OPQ_TANH:
        return opq_tanhf(x);
    case OPQ_HARD_SWISH:
        return x * opq_clampf(opq_product(x, 0.166666672f) + 0.5f, 0.0f, 1.0f);
    case OPQ_LEAKY_RELU:
        return x < 0.0f ? x * slope : x;
    case OPQ_EXP:
        return opq_expf(x);
    default:
        return x;
    }
}

OPQ_INLINE void opq_unary_float(const opq_unary_float_t *step, void *arena, int function, int clamps)
{
    const float slope = step->slope, low = step->low, high = step->high;
    const opq_f32_t *x = opq_at(arena, step->x), *end = x + step->count;
    opq_f32_t *y = opq_at(arena, step->y);
    do {
        const float value = opq_applyf(*x++, slope, function);
        *y++ = clamps ? opq_clampf(value, low, high) : value;
    } while (x != end);
}

#endif
