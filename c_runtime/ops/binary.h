/* Integer functions of two tensors that broadcast, for any encodings. */
#ifndef OPQ_OPS_BINARY_H
#define OPQ_OPS_BINARY_H

#include "ops/binary_step.h"
#include "arch/helium/binary_lanes.h"

OPQ_INLINE int32_t opq_binary_product(const opq_binary_rule_t *rule, int32_t a, int32_t b, int a_bytes,
                                      int b_bytes)
{
    /* The whole product takes 33 bits. A widened int8 is even, so halving it is exact. */
    a -= rule->a_zero;
    b -= rule->b_zero;
    int32_t half = a_bytes == 1 ? (a >> 1) * b : a * (b >> 1) + (b_bytes == 1 ? 0 : (b & 1) * (a >> 1));
    if (OPQ_HAS_DSP && a_bytes == 2 && b_bytes == 2) {
        half = (int32_t)((int64_t)a * b >> 1);
    }
    return opq_factor(half, rule->product.multiplier, rule->product.shift, rule->product.zero);
}

/* Takes widened values. Subtraction is addition with a negative term. */
OPQ_INLINE int32_t opq_binary_value(const opq_binary_rule_t *rule, int32_t a, int32_t b, int function,
                                    int a_bytes, int b_bytes)
{
    switch (function) {
    case OPQ_MULTIPLY:
        return opq_binary_product(rule, a, b, a_bytes, b_bytes);
    case OPQ_PRELU:
        return a < rule->a_zero ? opq_binary_product(rule, a, b, a_bytes, b_bytes)
                                : opq_term(&rule->a_term, a) >> rule->shift;
    case OPQ_SELF_GATE: /* a times a saturating straight line in a, as in hard-swish */
        b = opq_saturate(opq_term(&rule->a_term, a) >> rule->shift, 2);
        return opq_binary_product(rule, a, b, a_bytes, 2);
    case OPQ_MAXIMUM:
        return opq_max(opq_term(&rule->a_term, a), opq_term(&rule->b_term, b)) >> rule->shift;
    case OPQ_MINIMUM:
        return opq_min(opq_term(&rule->a_term, a), opq_term(&rule->b_term, b)) >> rule->shift;
    default:
        return (opq_term(&rule->a_term, a) + opq_term(&rule->b_term, b)) >> rule->shift;
    }
}

typedef struct {
    opq_broadcast_t loops;
    opq_binary_rule_t rule;
} opq_binary_t;

OPQ_INLINE void opq_binary(const opq_binary_t *restrict step, void *arena, int function, int a_bytes,
                           int b_bytes, int y_bytes, int a_moves, int b_moves)
{
    /* Member by member, so that those in use stay in registers even at -Os. */
    const opq_binary_rule_t *given = &step->rule;
    const opq_binary_rule_t rule = {{given->a_term.multiplier, given->a_term.bias},
                                    {given->b_term.multiplier, given->b_term.bias},
                                    {given->product.multiplier, given->product.shift, given->product.zero},
                                    given->a_zero,
                                    given->b_zero,
                                    given->shift};
    const uint8_t *a_row = opq_operand(&step->loops.a, arena), *b_row = opq_operand(&step->loops.b, arena);
    uint8_t *y = opq_at(arena, step->loops.y);
    int32_t left[OPQ_MOST_AXES];
    opq_axes_start(step->loops.axes, left);
    for (;;) {
        const uint8_t *a = a_row, *b = b_row, *end = y + step->loops.count * y_bytes;
#if OPQ_HAS_HELIUM
        for (int32_t groups = step->loops.count >> 2; groups; groups--) {
            const int32x4_t first = opq_binary_load4(a, a_bytes, a_moves);
            const int32x4_t second = opq_binary_load4(b, b_bytes, b_moves);
            opq_saturate_store4(y, opq_binary_value4(&rule, first, second, function), y_bytes);
            a += 4 * a_moves * a_bytes;
            b += 4 * b_moves * b_bytes;
            y += 4 * y_bytes;
        }
#elif OPQ_HAS_DSP
        /* A gate's rows are whole tensors, so four values to a turn pay. */
        for (int32_t groups = function == OPQ_SELF_GATE && a_moves ? step->loops.count >> 2 : 0; groups;
             groups--) {
            OPQ_UNROLL
            for (uint32_t pair = 0; pair < 4; pair += 2) {
                const int32_t values[2] = {opq_load_wide(a, (int32_t)pair, a_bytes),
                                           opq_load_wide(a, (int32_t)pair + 1, a_bytes)};
                OPQ_UNROLL
                for (uint32_t index = 0; index < 2; index++) {
                    OPQ_IN_ORDER();
                    const int32_t value =
                        opq_binary_value(&rule, values[index], 0, function, a_bytes, b_bytes);
                    opq_store(y, pair + index, opq_saturate(value, y_bytes), y_bytes);
                }
            }
            a += 4 * a_bytes;
            b += 4 * b_moves * b_bytes;
            y += 4 * y_bytes;
        }
#endif
        for (; y != end; a += a_moves * a_bytes, b += b_moves * b_bytes, y += y_bytes) {
            const int32_t first = opq_load_wide(a, 0, a_bytes), second = opq_load_wide(b, 0, b_bytes);
            const int32_t value = opq_binary_value(&rule, first, second, function, a_bytes, b_bytes);
            opq_store(y, 0, opq_saturate(value, y_bytes), y_bytes);
            if (!a_moves) {
                OPQ_HIDE(y); /* a row of equal results could become memset */
            }
        }
        const int32_t *axis = opq_axes_next(step->loops.axes, left);
        if (!axis) {
            return;
        }
        a_row += axis[1] * a_bytes;
        b_row += axis[2] * b_bytes;
    }
}

#endif
