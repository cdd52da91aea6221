/* Filters a plane of pairs. A channel's taps are words, each with its level in the low half.
 *
 * A narrow word x0 + 65536 x1, times w1 + 65536 w0, has x0 w0 + x1 w1 in its upper half and x0 w1 in its
 * lower. At stride 1, what falls into the lower half of an odd output is the even taps of the output before
 * it, so two outputs take one multiply a tap. Lower halves start at 0x8000, so that they never borrow, and an
 * upper half that takes one of them starts there too, which cancels it. */
#ifndef OPQ_DEPTHWISE_PAIR_FILTER_H
#define OPQ_DEPTHWISE_PAIR_FILTER_H

#include "depthwise/filter.h"
#include "weights/weights.h"

enum { OPQ_LARGEST_BLOCK = 6, OPQ_MOST_UNROLLED_TAPS = 16 };

typedef struct {
    int32_t bias, multiplier;
#if OPQ_IS_THUMB1
    /* A narrow sum needs no long multiply: its output is ((sum * multiplier + rest) >> shift) + bias. */
    int32_t rest, shift;
#endif
} opq_pair_stage_t;

OPQ_INLINE void opq_fill_pair_stage(opq_pair_stage_t *stage, int32_t bias, int32_t gain, int narrow)
{
    stage->bias = bias;
    stage->multiplier = opq_multiplier(gain);
#if OPQ_IS_THUMB1
    if (narrow) {
        stage->bias = opq_scale(bias, stage->multiplier);
        stage->multiplier = gain >> 4;
        stage->shift = 12 + (gain & 15);
        stage->rest = (int32_t)((uint32_t)bias * (uint32_t)(gain >> 4) & ((1u << stage->shift) - 1));
    }
#else
    (void)narrow;
#endif
}

/* What to multiply a narrow word by, if its first pixel meets tap number `tap`, from -1 on. */
OPQ_INLINE uint32_t opq_narrow_weight(const int32_t *w, int tap, int width, int stride)
{
    const int has_upper = tap >= 0 && (stride != 1 || tap % 2);
    return (tap + 1 < width ? (uint32_t)w[tap + 1] : 0) + (has_upper ? (uint32_t)w[tap] << 16 : 0);
}

OPQ_INLINE void opq_add_product(uint32_t *sum, uint32_t x, uint32_t weight)
{
    *sum += x * weight;
    OPQ_HIDE(*sum); /* or the compiler multiplies first and adds later, and runs out of registers */
}

/* Each word is loaded a turn before it is used. */
OPQ_INLINE void opq_sum_segment(uint32_t *sums, const uint8_t *at, const int32_t *w, int width, int stride,
                                int block, int narrow)
{
    const int pixels = (block - 1) * stride + width;
    uint32_t next = narrow ? *(const opq_u32_t *)(const void *)at : (uint32_t)opq_load(at, 0, 2);
    OPQ_UNROLL
    for (int pixel = 0; pixel < pixels; pixel += 1 + narrow) {
        const uint32_t x = next, ahead = (uint32_t)(pixel + 1 + narrow);
        if ((int)ahead < pixels) {
            const void *const word = at + ahead / 2 * 16;
            next = narrow ? *(const opq_u32_t *)word : (uint32_t)opq_load(word, ahead % 2, 2);
        }
        OPQ_UNROLL
        for (int output = 0; output < block; output++) {
            const int tap = pixel - output * stride;
            if (tap >= -narrow && tap < width &&
                !(narrow && stride == 1 && tap % 2 == 0 && tap + 1 == width)) {
                opq_add_product(sums + output, x,
                                narrow ? opq_narrow_weight(w, tap, width, stride) : (uint32_t)w[tap]);
            }
        }
    }
}

OPQ_INLINE void opq_read_taps(int32_t *w, const uint8_t *taps, int count)
{
    OPQ_UNROLL
    for (int tap = 0; tap < count; tap++) {
        w[tap] = opq_load(taps, 2 * (uint32_t)tap, 2);
    }
}

/* False once it has stored the row's last output. */
OPQ_INLINE int opq_store_block(const uint32_t *sums, uint8_t **out, const uint8_t *last, uint32_t step,
                               int32_t bias, int32_t multiplier, int stride, int block, int narrow, int bytes)
{
    OPQ_UNROLL
    for (int output = 0; output < block; output++) {
        int32_t sum = (int32_t)sums[output];
        if (narrow) {
            const uint32_t even_taps = stride == 1 && output % 2 == 0 ? sums[output + 1] << 16 : 0;
            sum = ((int32_t)(sums[output] + even_taps) >> 16) + bias;
        }
        opq_store_saturated(*out, 0, opq_scale(sum, multiplier), bytes);
        if (*out == last) {
            return 0;
        }
        *out += step;
        OPQ_HIDE(*out);
    }
    return 1;
}

OPQ_INLINE void opq_filter_pairs(const opq_filter_t *job, int width, int height, int stride, int block,
                                 int narrow, int bytes)
{
    const uint32_t out_step = job->out_step, pitch = (uint32_t)job->steps[0];
    const uint32_t out_row = (job->row_bytes / (8 * (uint32_t)stride) - 1) * out_step;
    for (uint32_t lane = 0; lane < job->lanes; lane++) {
        const opq_pair_stage_t *const stage = (const opq_pair_stage_t *)job->stages + lane;
        const int32_t bias = stage->bias, multiplier = stage->multiplier;
        const uint8_t *const taps = job->taps + 4 * lane * job->slots;
        uint8_t *out = job->out + lane * (uint32_t)bytes;
        int32_t w[OPQ_MOST_UNROLLED_TAPS];
        opq_read_taps(w, taps, height * width);
        for (uint32_t row = 0;; out += out_step + job->out_skip) {
            OPQ_IN_ORDER();
            const uint8_t *const last = out + out_row;
            for (const uint8_t *at = job->plane + 4 * lane + row;; at += 8 * block * stride) {
                uint32_t sums[OPQ_LARGEST_BLOCK];
                OPQ_UNROLL
                for (int output = 0; output < block; output++) {
                    sums[output] = !narrow                          ? (uint32_t)bias
                                   : stride == 1 && output % 2 == 0 ? 0x80008000
                                                                    : 0x8000;
                }
                OPQ_UNROLL
                for (int segment = 0; segment < height; segment++) {
                    opq_sum_segment(sums, at + (uint32_t)segment * pitch, w + segment * width, width, stride,
                                    block, narrow);
                }
                if (!height) {
                    const int32_t *step = job->steps;
                    const uint8_t *next = taps;
                    do {
                        opq_read_taps(w, next, width);
                        next += 4 * width;
                        opq_sum_segment(sums, at, w, width, stride, block, narrow);
                        at += *step;
                    } while (*step++ > 0);
                }
                if (!opq_store_block(sums, &out, last, out_step, bias, multiplier, stride, block, narrow,
                                     bytes)) {
                    break;
                }
            }
            if ((row += job->row_step) == job->all_rows) {
                break;
            }
        }
    }
}

#endif
