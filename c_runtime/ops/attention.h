/* Integer softmax of many rows, as attention needs it: from a table, and perhaps with a mask. */
#ifndef OPQ_OPS_ATTENTION_H
#define OPQ_OPS_ATTENTION_H

#include "ops/softmax.h"
#include "core/axes.h"
#include "core/long_math.h"
#include "arch/helium/wide_lanes.h"

typedef struct {
    opq_softmax_rows_t rows;
    const void *table; /* 256 weights by distance for int8 scores, or 64 across an octave for int16 */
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
    uint8_t shift; /* at least 9 */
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

OPQ_INLINE int32_t opq_greatest_score(const uint8_t *x, uint32_t columns, int bytes)
{
    const uint8_t *const end = x + columns * (uint32_t)bytes;
    int32_t most = opq_load(x, 0, bytes);
#if OPQ_HAS_HELIUM
    for (; end - x >= 16; x += 16) {
        most = bytes == 1 ? vmaxvq_s8((int8_t)most, vldrbq_s8((const int8_t *)x))
                          : vmaxvq_s16((int16_t)most, vldrhq_s16((const int16_t *)(const void *)x));
    }
#endif
    if ((end - x) & bytes) {
        most = opq_max(most, opq_load(x, 0, bytes));
        x += bytes;
    }
    for (; x != end; x += 2 * bytes) {
        most = opq_max(most, opq_max(opq_load(x, 0, bytes), opq_load(x, 1, bytes)));
    }
    return most;
}

/* Of an int16 score: a 64th of an octave from the table, and a straight line for the rest. */
OPQ_INLINE uint32_t opq_interpolated_weight(const uint32_t *table, uint32_t octaves)
{
    const uint32_t weight = table[octaves >> 10 & 63];
    return (weight - (weight >> 16) * ((octaves & 1023) * 707 >> 10)) >> (octaves >> 16);
}

/* Writes a row's weights, over its scores if they were masked, and returns their sum. */
OPQ_INLINE uint32_t opq_weigh_scores(const opq_attention_t *step, const uint8_t *x, int32_t most,
                                     opq_i32_t *weight, int x_bytes, int mask_bytes)
{
    const uint32_t multiplier = step->rows.multiplier, shift = step->rows.shift;
    const int32_t reach = step->rows.reach;
    const void *const table = step->table;
    const opq_i32_t *const end = weight + step->rows.columns;
    uint32_t total = 0;
#if OPQ_HAS_HELIUM
    for (; !mask_bytes && end - weight >= 4; weight += 4, x += 4 * x_bytes) {
        const uint32x4_t distances =
            vreinterpretq_u32_s32(vsubq_s32(vdupq_n_s32(most), opq_load4(x, x_bytes)));
        uint32x4_t found;
        if (x_bytes == 1) {
            found = vldrhq_gather_shifted_offset_u32((const uint16_t *)table, distances);
        } else {
            const uint32x4_t near = vminq_u32(distances, vdupq_n_u32((uint32_t)reach));
            const uint32x4_t octaves = vshlq_r_u32(vmulq_n_u32(near, multiplier), -(int32_t)shift);
            const uint32x4_t rest = vshrq_n_u32(vmulq_n_u32(vandq_u32(octaves, vdupq_n_u32(1023)), 707), 10);
            found = vldrwq_gather_shifted_offset_u32((const uint32_t *)table,
                                                     vshrq_n_u32(vshlq_n_u32(octaves, 16), 26));
            found = vsubq_u32(found, vmulq_u32(vshrq_n_u32(found, 16), rest));
            found = vshlq_u32(found, vnegq_s32(vreinterpretq_s32_u32(vshrq_n_u32(octaves, 16))));
        }
        vstrwq_u32((uint32_t *)weight, found);
        total = vaddvaq_u32(total, found);
    }
#endif
    for (; weight != end; x += x_bytes) {
        const int32_t distance = most - (mask_bytes ? *weight : opq_load(x, 0, x_bytes));
        uint32_t found = 0;
        if (!mask_bytes || distance <= reach) {
            found = x_bytes == 1 ? ((const uint16_t *)table)[distance]
                                 : opq_interpolated_weight(
                                       table, (uint32_t)opq_min(distance, reach) * multiplier >> shift);
        }
        *weight++ = (int32_t)found;
        total += found;
    }
    return total;
}

/* `mask_bytes` is 0 where there is no mask. */
OPQ_INLINE void opq_attention(const opq_attention_t *restrict step, void *arena, int x_bytes, int mask_bytes,
                              int y_bytes)
{
    const uint32_t columns = step->rows.columns;
    const uint8_t *x = opq_at(arena, step->rows.x), *mask = opq_operand(&step->mask, arena);
    uint8_t *y = opq_at(arena, step->rows.y);
    opq_i32_t *const weights = opq_at(arena, step->weights), *const end = weights + columns;
    int32_t left[OPQ_MOST_AXES];
    opq_axes_start(step->axes, left);
    for (;;) {
        const int32_t most = mask_bytes ? opq_masked_scores(step, x, mask, weights, x_bytes, mask_bytes)
                                        : opq_greatest_score(x, columns, x_bytes);
        const uint32_t total = opq_weigh_scores(step, x, most, weights, x_bytes, mask_bytes);
        const int32_t raised = opq_leading_zeros(total), bias = step->zero * 256 + 128;
        const uint32_t share =
            opq_quotient(step->certainty, total << raised >> 16) << 16 >> (step->shift - 8);
        const opq_i32_t *weight = weights;
#if OPQ_HAS_HELIUM
        for (; end - weight >= 4; weight += 4, y += 4 * y_bytes) {
            const uint32x4_t four = vshlq_r_u32(vldrwq_u32((const uint32_t *)weight), raised);
            const int32x4_t scaled = vreinterpretq_s32_u32(vmulhq_u32(four, vdupq_n_u32(share)));
            opq_saturate_store4(y, vshrq_n_s32(vaddq_n_s32(scaled, bias), 8), y_bytes);
        }
#endif
        for (; weight != end; y += y_bytes) {
            const int32_t scaled = (int32_t)opq_upper_product((uint32_t)*weight++ << raised, share);
            opq_store(y, 0, opq_saturate((scaled + bias) >> 8, y_bytes), y_bytes);
        }
        const int32_t *axis = opq_axes_next(step->axes, left);
        if (!axis) {
            return;
        }
        x += columns * (uint32_t)x_bytes;
        mask += axis[2] * mask_bytes;
    }
}

#endif
