/* What the integer and float products of two activations share. */
#ifndef OPQ_OPS_MATMUL_STEP_H
#define OPQ_OPS_MATMUL_STEP_H

#include "core/axes.h"

/* A matrix as lines that are multiplied with each other: the rows of one side, the columns of the other. */
typedef struct {
    opq_operand_t values;
    uint32_t lines, line_step, step; /* in elements */
} opq_matmul_side_t;

/* For each position of `axes`, y[i][j] is line i of a times line j of b. */
typedef struct {
    opq_matmul_side_t a, b;
    uint32_t y, depth;
    const int32_t *axes;
} opq_matmul_shape_t;

#endif
