/* int8 depthwise convolution with any window, for 32-bit words: four outputs of a row at a time. */
#ifndef OPQ_DEPTHWISE_PLANAR_H
#define OPQ_DEPTHWISE_PLANAR_H

#include "depthwise/driver.h"
#include "depthwise/taps.h"
#include "halves.h"

typedef struct {
    opq_planes_t planes;
    opq_weights_t weights;
    opq_filter_plane_t *filter;
} opq_planar_depthwise_t;

OPQ_FUNCTION void opq_planar_load(const void *step, void *arena, uint32_t from, uint32_t to, uint32_t rows)
{
    opq_load_plane(step, arena, from, to, rows, 1);
}

/* Adds a row of the window to `outputs` sums, whose inputs are `stride` apart. */
OPQ_INLINE void opq_planar_row(const opq_i16_t *w, uint32_t count, const opq_i16_t *x, uint32_t stride,
                               uint32_t across, int32_t *sums, uint32_t outputs)
{
    const opq_i16_t *const end = w + count;
#if OPQ_HAS_DSP && OPQ_HAS_UNALIGNED
    if (across == 1) {
        for (const opq_i16_t *const pairs = w + (count & ~1u); w != pairs; w += 2, x += 2) {
            const uint32_t pair = ((const opq_unaligned_t *)w)->value;
            uint32_t values[4];
            OPQ_UNROLL for (uint32_t index = 0; index < outputs; index++) values[index] =
                ((const opq_unaligned_t *)(x + index * stride))->value;
            OPQ_UNROLL for (uint32_t index = 0; index < outputs; index++) sums[index] =
                (int32_t)opq_dot_halves(pair, values[index], (uint32_t)sums[index]);
        }
    }
#endif
    for (; w != end; w++, x += across) {
        OPQ_UNROLL for (uint32_t index = 0; index < outputs; index++) sums[index] += *w * x[index * stride];
    }
}

OPQ_INLINE void opq_planar_outputs(const opq_planar_depthwise_t *layer, const opq_i16_t *w,
                                   const opq_i16_t *x, int32_t bias, int32_t multiplier, int8_t *out,
                                   uint32_t stride, uint32_t across, uint32_t outputs)
{
    const opq_planes_t *const planes = &layer->planes;
    const uint32_t count = planes->window_width, channels = planes->channels, shift = layer->weights.shift;
    int32_t sums[4];
    OPQ_UNROLL for (uint32_t index = 0; index < outputs; index++) sums[index] = bias;
    for (uint32_t rows = planes->window_height;; w += count, x += planes->dilation_y * planes->pitch) {
        opq_planar_row(w, count, x, stride, across, sums, outputs);
        if (!--rows) break;
    }
    OPQ_UNROLL for (uint32_t index = 0; index < outputs; index++) out[index * channels] =
        opq_output(sums[index], multiplier, shift);
}

/* With `is_plain`, the stride and the dilation across are 1, and addresses become constants. */
OPQ_INLINE void opq_planar_filter(const void *step, void *arena, uint32_t channel, uint32_t to, uint32_t rows,
                                  int is_plain)
{
    const opq_planar_depthwise_t *const layer = step;
    const opq_planes_t *const planes = step;
    const uint32_t count = (uint32_t)planes->window_height * planes->window_width,
                   channels = planes->channels;
    const uint32_t stride = is_plain ? 1 : planes->stride_x, across = is_plain ? 1 : planes->dilation_x;
    const int32_t bias = layer->weights.biases[channel],
                  multiplier = opq_multiplier(&layer->weights, channel);
    opq_i16_t *const taps = opq_at(arena, planes->taps);
    int8_t *const output = opq_at(arena, planes->output);
    opq_decode_taps(&layer->weights, channel * count, count, taps);
    for (uint32_t y = 0; y < rows; y++) {
        const opq_i16_t *x = opq_at(arena, planes->plane + 2 * y * planes->stride_y * planes->pitch);
        uint32_t left = planes->out_width;
        for (; left >= 4; left -= 4, x += 4 * stride, to += 4 * channels)
            opq_planar_outputs(layer, taps, x, bias, multiplier, output + to, stride, across, 4);
        for (; left; left--, x += stride, to += channels)
            opq_planar_outputs(layer, taps, x, bias, multiplier, output + to, stride, across, 1);
    }
}

OPQ_FUNCTION void opq_planar_depthwise(const opq_planar_depthwise_t *step, void *arena)
{
    opq_filter_planes(&step->planes, arena, 1, opq_planar_load, step->filter);
}

#endif
