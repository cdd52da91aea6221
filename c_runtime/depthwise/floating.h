/* Float depthwise convolution, four outputs at a time. The plane has room for the last four's spare ones. */
#ifndef OPQ_DEPTHWISE_FLOATING_H
#define OPQ_DEPTHWISE_FLOATING_H

#include "depthwise/driver.h"
#include "weights/rows_float.h"

typedef struct {
    opq_planes_t planes;
    opq_float_rows_t rows;
    float low, high;
} opq_float_depthwise_t;

OPQ_FUNCTION void opq_float_load(const void *step, void *arena, uint32_t from, uint32_t to, uint32_t rows)
{
    opq_load_plane(step, arena, from, to, rows, 4);
}

OPQ_FUNCTION void opq_float_filter(const void *step, void *arena, uint32_t channel, uint32_t to,
                                   uint32_t rows)
{
    const opq_float_depthwise_t *const layer = step;
    const opq_planes_t *const planes = step;
    const opq_f32_t *const taps = opq_decode_float_row(&layer->rows, channel, opq_at(arena, planes->taps));
    const uint32_t *const offsets = planes->offsets, count = layer->rows.columns, stride = planes->stride_x;
    const uint32_t width = planes->out_width, channels = planes->channels;
    const float bias = layer->rows.biases[channel], low = layer->low, high = layer->high;
    opq_f32_t *const output = opq_at(arena, planes->output);
    for (uint32_t y = 0; y < rows; y++) {
        for (uint32_t x = 0; x < width; x += 4) {
            const uint8_t *const start =
                opq_at(arena, planes->plane + 4 * (y * planes->stride_y * planes->pitch + x * stride));
            float sums[4] = {bias, bias, bias, bias};
            for (uint32_t tap = 0; tap < count; tap++) {
                const opq_f32_t *const at = (const void *)(start + offsets[tap]);
                float values[4];
                OPQ_UNROLL for (uint32_t index = 0; index < 4; index++) values[index] = at[index * stride];
                OPQ_UNROLL for (uint32_t index = 0; index < 4; index++) values[index] =
                    opq_product(taps[tap], values[index]);
                OPQ_UNROLL for (uint32_t index = 0; index < 4; index++) sums[index] += values[index];
            }
            OPQ_UNROLL for (uint32_t index = 0; index < 4; index++)
            {
                if (x + index < width) output[to] = opq_clampf(sums[index], low, high), to += channels;
            }
        }
    }
}

OPQ_FUNCTION void opq_float_depthwise(const opq_float_depthwise_t *step, void *arena)
{
    opq_filter_planes(&step->planes, arena, 1, opq_float_load, opq_float_filter);
}

#endif
