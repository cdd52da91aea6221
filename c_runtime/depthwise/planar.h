/* int8 depthwise convolution with any window, for 32-bit words: four outputs of a row at a time. The plane
 * has room for the last four's spare ones. */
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

OPQ_INLINE uint32_t opq_two_halves(const uint8_t *at)
{
#if OPQ_HAS_UNALIGNED
    return ((const opq_unaligned_t *)at)->value;
#else
    return (uint16_t)opq_load(at, 0, 2) | (uint32_t)opq_load(at, 1, 2) << 16;
#endif
}

/* Adds every tap to four sums, whose inputs are `stride` bytes apart. */
OPQ_INLINE void opq_planar_sums(const uint8_t *x, const uint32_t *offset, const uint8_t *w,
                                const uint8_t *end, size_t stride, uint32_t *sums, int in_pairs)
{
    do {
        const uint8_t *const at = x + *offset++;
        const uint32_t weight = in_pairs ? *(const opq_u32_t *)(const void *)w : (uint32_t)opq_load(w, 0, 2);
        uint32_t values[4];
        OPQ_UNROLL for (size_t index = 0; index < 4; index++) values[index] =
            in_pairs ? opq_two_halves(at + index * stride) : (uint32_t)opq_load(at + index * stride, 0, 2);
        OPQ_UNROLL for (size_t index = 0; index < 4; index++) sums[index] =
            in_pairs ? opq_dot_halves(weight, values[index], sums[index])
                     : sums[index] + weight * values[index];
        w += in_pairs ? 4 : 2;
    } while (w != end);
}

/* With `in_pairs`, two neighbouring taps share an offset. With `unit_stride`, addresses become constants. */
OPQ_INLINE void opq_planar_filter(const void *step, void *arena, uint32_t channel, uint32_t to, uint32_t rows,
                                  int in_pairs, int unit_stride)
{
    const opq_planar_depthwise_t *const layer = step;
    const opq_planes_t *const planes = step;
    const uint32_t pitch = in_pairs ? (planes->window_width + 1u) & ~1u : planes->window_width;
    const size_t channels = planes->channels, stride = unit_stride ? 2 : 2u * planes->stride_x;
    const uint32_t bias = (uint32_t)layer->weights.biases[channel], *const offsets = planes->offsets;
    const int32_t multiplier = opq_multiplier(&layer->weights, channel);
    uint8_t *const taps = opq_at(arena, planes->taps), *const end = taps + 2 * pitch * planes->window_height;
    const uint8_t *row = opq_at(arena, planes->plane);
    int8_t *out = opq_at(arena, planes->output + to);
    opq_decode_taps(&layer->weights, channel, planes->window_height, planes->window_width, pitch,
                    (void *)taps);
    for (;; row += 2 * planes->stride_y * planes->pitch) {
        const uint8_t *x = row;
        for (int32_t left = (int32_t)planes->out_width; left > 0; left -= 4, x += 4 * stride) {
            uint32_t sums[4] = {bias, bias, bias, bias};
            opq_planar_sums(x, offsets, taps, end, stride, sums, in_pairs);
            OPQ_UNROLL for (int index = 0; index < 4; index++)
            {
                if (index == left) break;
                *out = opq_output((int32_t)sums[index], multiplier), out += channels;
            }
        }
        if (!--rows) break;
    }
}

OPQ_FUNCTION void opq_planar_depthwise(const opq_planar_depthwise_t *step, void *arena)
{
    opq_filter_planes(&step->planes, arena, 1, opq_planar_load, step->filter);
}

#endif
