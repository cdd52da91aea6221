/* Float depthwise convolution, four outputs at a time. The plane has room for the last four's spare ones. */
#ifndef OPQ_DEPTHWISE_FLOATING_H
#define OPQ_DEPTHWISE_FLOATING_H

#include "depthwise/plane.h"
#include "weights/rows_float.h"

typedef struct {
    opq_planes_t planes;
    opq_float_rows_t rows;
    float low, high;
} opq_float_depthwise_t;

OPQ_FUNCTION void opq_float_filter(const opq_float_depthwise_t *layer, void *arena,
                                   const opq_plane_tile_t *tile, uint32_t channel, const opq_f32_t *taps)
{
    const opq_planes_t *const planes = &layer->planes;
    const int32_t *const steps = planes->steps;
    const uint32_t count = layer->rows.columns, stride = planes->across.stride;
    const uint32_t width = tile->columns.outputs, channels = planes->channels;
    const float bias = layer->rows.biases[channel], low = layer->low, high = layer->high;
    opq_f32_t *const output = (void *)tile->out;
    for (uint32_t y = 0; y < tile->rows.outputs; y++) {
        const uint8_t *start = opq_at(arena, planes->plane + y * planes->down.stride * planes->pitch);
        uint32_t to = y * planes->across.outputs * channels + channel;
        for (uint32_t x = 0; x < width; x += 4) {
            const uint8_t *at = start + 4 * x * stride;
            float sums[4] = {bias, bias, bias, bias};
            for (uint32_t tap = 0; tap < count; at += steps[tap++]) {
                const opq_f32_t *const in = (const void *)at;
                const float values[4] = {in[0], in[stride], in[2 * stride], in[3 * stride]};
                opq_add_four_products(sums, values, taps[tap]);
            }
            OPQ_UNROLL
            for (uint32_t index = 0; index < 4; index++) {
                if (x + index < width) {
                    output[to] = opq_clampf(sums[index], low, high);
                    to += channels;
                }
            }
        }
    }
}

OPQ_FUNCTION void opq_float_depthwise(const opq_float_depthwise_t *layer, void *arena)
{
    const opq_planes_t *const planes = &layer->planes;
    opq_plane_tile_t tile;
    for (opq_start_tiles(&tile); opq_next_tile(planes, arena, &tile);) {
        for (uint32_t channel = 0; channel < planes->channels; channel++) {
            const opq_f32_t *const taps =
                opq_decode_float_row(&layer->rows, channel, opq_at(arena, planes->taps));
            do {
                opq_load_plane(planes, arena, &tile, channel, 4);
                opq_float_filter(layer, arena, &tile, channel, taps);
            } while (opq_slide_down(planes, arena, &tile));
        }
    }
}

#endif
