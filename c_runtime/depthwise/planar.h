/* Depthwise convolution with any window and small levels, for 32-bit words: four outputs of a row at a time.
 * The plane has room for the last four's spare ones. */
#ifndef OPQ_DEPTHWISE_PLANAR_H
#define OPQ_DEPTHWISE_PLANAR_H

#include "depthwise/driver.h"
#include "depthwise/taps.h"
#include "core/halves.h"

typedef struct {
    const uint32_t *offsets; /* with a spare one at the end */
    const uint8_t *taps, *end;
    uint32_t width, stride, pixel_bytes, bias;
    int32_t multiplier;
} opq_planar_row_t;

typedef struct {
    opq_planes_t planes;
    opq_weights_t weights;
    opq_load_plane_t *load;
    void (*filter_row)(const opq_planar_row_t *row, const uint8_t *x, void *out);
    uint32_t output_bytes;
    uint32_t taps_pitch; /* between the rows of a decoded filter */
} opq_planar_depthwise_t;

OPQ_INLINE void opq_planar_load(const void *step, void *arena, uint32_t from, uint32_t to, uint32_t rows,
                                int bytes)
{
    opq_load_plane(step, arena, from, to, rows, bytes);
}

OPQ_INLINE uint32_t opq_two_halves(const uint8_t *at)
{
#if OPQ_HAS_UNALIGNED
    return ((const opq_unaligned_t *)at)->value;
#else
    return (uint16_t)opq_load(at, 0, 2) | (uint32_t)opq_load(at, 1, 2) << 16;
#endif
}

/* With `in_pairs`, two neighbouring taps share an offset. With `unit_stride`, addresses become constants. */
OPQ_INLINE void opq_planar_row(const opq_planar_row_t *row, const uint8_t *x, void *out, int in_pairs,
                               int unit_stride, int bytes)
{
    const size_t stride = unit_stride ? 2 : row->stride;
    for (uint32_t left = row->width;; left -= 4, x += 4 * stride) {
        const uint32_t *offset = row->offsets;
        const uint8_t *w = row->taps, *const end = row->end, *at = x;
        uint32_t sums[4] = {row->bias, row->bias, row->bias, row->bias};
        do {
            const uint32_t weight =
                in_pairs ? *(const opq_u32_t *)(const void *)w : (uint32_t)opq_load(w, 0, 2);
            const uint32_t next = *++offset;
            OPQ_UNROLL for (size_t first = 0; first < 4; first += 2)
            {
                const uint8_t *const a = at + first * stride, *const b = a + stride;
                uint32_t values[2];
                values[0] = in_pairs ? opq_two_halves(a) : (uint32_t)opq_load(a, 0, 2);
                values[1] = in_pairs ? opq_two_halves(b) : (uint32_t)opq_load(b, 0, 2);
                OPQ_IN_ORDER();
                OPQ_UNROLL for (size_t index = 0; index < 2; index++) sums[first + index] =
                    in_pairs ? opq_dot_halves(weight, values[index], sums[first + index])
                             : sums[first + index] + weight * values[index];
            }
            at = x + next, w += in_pairs ? 4 : 2;
        } while (w != end);
        OPQ_IN_ORDER();
        const int32_t multiplier = row->multiplier;
        const uint32_t pixel_bytes = row->pixel_bytes;
        OPQ_UNROLL for (uint32_t index = 0; index < 4; index++)
        {
            opq_store(out, 0, opq_saturate(opq_scale((int32_t)sums[index], multiplier), bytes), bytes);
            if (index + 1 == left) return;
            out = opq_at(out, pixel_bytes);
            OPQ_HIDE(out);
        }
    }
}

OPQ_FUNCTION void opq_planar_filter(const void *step, void *arena, uint32_t channel, uint32_t to,
                                    uint32_t rows)
{
    const opq_planar_depthwise_t *const layer = step;
    const opq_planes_t *const planes = step;
    uint8_t *const taps = opq_at(arena, planes->taps);
    uint32_t from = planes->plane;
    opq_planar_row_t row;
    row.offsets = planes->offsets, row.taps = taps,
    row.end = taps + 2 * layer->taps_pitch * planes->window_height;
    row.width = planes->out_width, row.stride = 2u * planes->stride_x,
    row.pixel_bytes = planes->channels * layer->output_bytes;
    row.bias = (uint32_t)layer->weights.biases[channel],
    row.multiplier = opq_multiplier(layer->weights.gains[channel]);
    opq_decode_taps(&layer->weights, channel, planes->window_height, planes->window_width, layer->taps_pitch,
                    (void *)taps);
    for (to = planes->output + to * layer->output_bytes;;
         from += 2 * planes->stride_y * planes->pitch, to += row.width * row.pixel_bytes) {
        layer->filter_row(&row, opq_at(arena, from), opq_at(arena, to));
        if (!--rows) break;
    }
}

OPQ_FUNCTION void opq_planar_depthwise(const opq_planar_depthwise_t *step, void *arena)
{
    opq_filter_planes(&step->planes, arena, 1, step->load, opq_planar_filter);
}

#endif
