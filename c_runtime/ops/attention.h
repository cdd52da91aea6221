/* Integer softmax of many rows, as attention needs it: with a mask, and from int8 scores with a table. */
#ifndef OPQ_OPS_ATTENTION_H
#define OPQ_OPS_ATTENTION_H

#include "ops/softmax.h"
#include "core/axes.h"
#include "core/long_math.h"

typedef struct {
    opq_softmax_rows_t rows;
    const uint16_t *table; /* for int8 scores: the weight of each distance, as far as it is not zero */
    opq_operand_t mask;
    const int32_t *axes; /* of the rows, with the mask as the second tensor */
    uint32_t weights;    /* scratch: a word for each column */
    int32_t mask_ratio;  /* steps of a score in 256 steps of the mask */
    int32_t mask_reach;  /* the most steps that it can be multiplied by */
    int16_t mask_zero;
    uint8_t mask_step;    /* along a row: 0 or 1 */
    uint8_t mask_absorbs; /* it is so large that float32 would lose any score that it is added to */
    uint32_t certainty;   /* as in opq_softmax_t */
    int16_t zero;
    uint8_t shift;
} opq_attention_t;

/* Leaves the masked scores of a row in `scores`, and returns the greatest. */
OPQ_INLINE int32_t opq_masked_scores(const opq_attention_t *step, const void *x, const void *mask,
                                     opq_i32_t *scores, int x_bytes, int mask_bytes)
{
    const int32_t zero = step->mask_zero, reach = step->mask_reach, ratio = step->mask_ratio;
    const uint32_t columns = step->rows.columns, mask_step = step->mask_step, absorbs = step->mask_absorbs;
    int32_t most = INT32_MIN;
    for (uint32_t i = 0; i < columns; i++) {
        const int32_t steps = opq_load(mask, i * mask_step, mask_bytes) - zero;
        int32_t score = opq_load(x, i, x_bytes);
        if (steps) {
            score = (absorbs ? 0 : score) + ((opq_max(opq_min(steps, reach), -reach) * ratio + 128) >> 8);
        }
        scores[i] = score;
        most = opq_max(most, score);
    }
    return most;
}

/* `mask_bytes` is 0 where there is no mask. */
OPQ_INLINE void opq_attention(const opq_attention_t *restrict step, void *arena, int x_bytes, int mask_bytes,
                              int y_bytes)
{
    const uint32_t columns = step->rows.columns, shift = step->shift;
    const int32_t reach = step->rows.reach, zero = step->zero;
    const uint16_t *const table = step->table;
    const uint8_t *x = opq_at(arena, step->rows.x), *mask = opq_operand(&step->mask, arena);
    uint8_t *y = opq_at(arena, step->rows.y);
    opq_i32_t *const weights = opq_at(arena, step->weights);
    int32_t left[OPQ_MOST_AXES];
    opq_axes_start(step->axes, left);
    for (;;) {
        int32_t most = INT16_MIN;
        uint32_t total = 0, i = 0;
        if (mask_bytes) {
            most = opq_masked_scores(step, x, mask, weights, x_bytes, mask_bytes);
        } else {
            do {
                most = opq_max(most, opq_load(x, i, x_bytes));
            } while (++i < columns);
        }
        i = 0;
        do {
            const int32_t distance = most - (mask_bytes ? weights[i] : opq_load(x, i, x_bytes));
            const uint32_t weight = mask_bytes && distance > reach ? 0
                                    : x_bytes == 1 ? table[distance]
                                                   : opq_softmax_weight(&step->rows, distance);
            weights[i] = (int32_t)weight;
            total += weight;
        } while (++i < columns);
        const int32_t raised = opq_leading_zeros(total);
        const uint32_t share = opq_quotient(step->certainty, total << raised >> 16);
        i = 0;
        do {
            const uint32_t weight = (uint32_t)weights[i] << raised;
            const uint32_t scaled =
                y_bytes == 1 ? (weight >> 16) * share : opq_upper_product(weight, share << 16);
            opq_store(y, i, opq_saturate((int32_t)(((scaled >> (shift - 1)) + 1) >> 1) + zero, y_bytes),
                      y_bytes);
        } while (++i < columns);
        const int32_t *axis = opq_axes_next(step->axes, left);
        if (!axis) {
            return;
        }
        x += columns * (uint32_t)x_bytes, y += columns * (uint32_t)y_bytes;
        mask += axis[2] * mask_bytes;
    }
}

#endif
