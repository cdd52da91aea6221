/* Float functions of one value. */
#ifndef OPQ_OPS_UNARY_FLOAT_H
#define OPQ_OPS_UNARY_FLOAT_H

#include "core/float_math.h"

enum {
    OPQ_IDENTITY,
    OPQ_SIGMOID,
    OPQ_TANH,
    OPQ_HARD_SWISH,
    OPQ_LEAKY_RELU,
    OPQ_EXP,
    OPQ_GELU,
    OPQ_TANH_GELU,
    OPQ_QUICK_GELU,
    OPQ_ERF,
    OPQ_SOFTPLUS,
    OPQ_LOG,
    OPQ_SQRT,
    OPQ_RSQRT,
    OPQ_POWER,
    OPQ_SIN,
    OPQ_ROUND,
    OPQ_FLOOR,
    OPQ_TRUNCATE,
    OPQ_ATAN,
    OPQ_SILU
};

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
    case OPQ_GELU: {
        const float tail = opq_product(opq_erfcf(x * 0.707106769f), 0.5f);
        return x * (x < 0.0f ? tail : 1.0f - tail);
    }
    case OPQ_TANH_GELU:
        return x * opq_sigmoidf(x * (opq_product(x * x, 0.0713548139f) + 1.59576917f));
    case OPQ_QUICK_GELU:
        return x * opq_sigmoidf(x * 1.702f);
    case OPQ_ERF:
        return x < 0.0f ? opq_erfcf(x) - 1.0f : 1.0f - opq_erfcf(x);
    case OPQ_SOFTPLUS:
        return opq_logf(1.0f + opq_expf(opq_minus_magnitude(x))) + (x < 0.0f ? 0.0f : x);
    case OPQ_LOG:
        return opq_logf(x);
    case OPQ_SQRT:
        return opq_sqrtf(x);
    case OPQ_RSQRT:
        return 1.0f / opq_sqrtf(x);
    case OPQ_POWER:
        return opq_powf(x, slope);
    case OPQ_SIN:
        return opq_sinf(x);
    case OPQ_ROUND:
        return opq_roundf(x);
    case OPQ_FLOOR:
        return opq_floorf(x);
    case OPQ_TRUNCATE:
        return x < 0.0f ? -opq_floorf(-x) : opq_floorf(x);
    case OPQ_ATAN:
        return opq_atanf(x);
    case OPQ_SILU:
        return x * opq_sigmoidf(x);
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
