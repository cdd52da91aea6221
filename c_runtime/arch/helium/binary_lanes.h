/* `opq_binary_value` on four lanes. */
#ifndef OPQ_HELIUM_BINARY_LANES_H
#define OPQ_HELIUM_BINARY_LANES_H

#include "ops/binary_step.h"
#include "arch/helium/wide_lanes.h"

#if OPQ_HAS_HELIUM

OPQ_INLINE int32x4_t opq_binary_load4(const void *x, int bytes, int moves)
{
    if (!moves) {
        return vdupq_n_s32(opq_load_wide(x, 0, bytes));
    }
    return bytes == 1 ? vshlq_n_s32(opq_load4(x, 1), 8) : opq_load4(x, 2);
}

OPQ_INLINE int32x4_t opq_binary_product4(const opq_binary_rule_t *rule, int32x4_t a, int32x4_t b)
{
    const int32x4_t half = vqdmulhq_s32(vshlq_n_s32(vsubq_n_s32(a, rule->a_zero), 15),
                                        vshlq_n_s32(vsubq_n_s32(b, rule->b_zero), 15));
    return opq_factor4(half, rule->product.multiplier, rule->product.shift, rule->product.zero);
}

OPQ_INLINE int32x4_t opq_binary_value4(const opq_binary_rule_t *rule, int32x4_t a, int32x4_t b, int function)
{
    const int32x4_t first = opq_term4(&rule->a_term, a), second = opq_term4(&rule->b_term, b);
    const int32x4_t right = vdupq_n_s32(-rule->shift);
    switch (function) {
    case OPQ_MULTIPLY:
        return opq_binary_product4(rule, a, b);
    case OPQ_PRELU:
        return vpselq_s32(opq_binary_product4(rule, a, b), vshlq_s32(first, right),
                          vcmpltq_n_s32(a, rule->a_zero));
    case OPQ_SELF_GATE:
        /* Saturating by vqmovnb and vmovlb is shorter, but clang 14 miscompiles that pair. */
        b = vmaxq_s32(vminq_s32(vshlq_s32(first, right), vdupq_n_s32(INT16_MAX)), vdupq_n_s32(INT16_MIN));
        return opq_binary_product4(rule, a, b);
    case OPQ_MAXIMUM:
        return vshlq_s32(vmaxq_s32(first, second), right);
    case OPQ_MINIMUM:
        return vshlq_s32(vminq_s32(first, second), right);
    default:
        return vshlq_s32(vaddq_s32(first, second), right);
    }
}

#endif
#endif
