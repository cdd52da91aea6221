/* What the integer and float functions of two tensors share. */
#ifndef OPQ_OPS_BINARY_STEP_H
#define OPQ_OPS_BINARY_STEP_H

#include "core/axes.h"
#include "core/scaling.h"

enum { OPQ_ADD, OPQ_SUBTRACT, OPQ_MULTIPLY, OPQ_PRELU, OPQ_MAXIMUM, OPQ_MINIMUM, OPQ_SELF_GATE };
/* In fixed point these have kernels of their own. */
enum { OPQ_DIVIDE = OPQ_SELF_GATE + 1, OPQ_GREATER, OPQ_GREATER_EQUAL, OPQ_EQUAL, OPQ_NOT_EQUAL };

/* The output is filled in rows of `count`. Along a row, an input either moves or stays. */
typedef struct {
    opq_operand_t a, b;
    uint32_t y;
    const int32_t *axes;
    int32_t count;
} opq_broadcast_t;

typedef struct {
    opq_term_t a_term, b_term;
    opq_factor_t product;
    int16_t a_zero, b_zero; /* widened */
    int16_t shift;          /* of the terms */
} opq_binary_rule_t;

#endif
