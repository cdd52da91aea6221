/* Fixed-point depthwise convolution for any weights and any mix of int8 and int16. */
#ifndef OPQ_DEPTHWISE_GENERAL_H
#define OPQ_DEPTHWISE_GENERAL_H

#include "depthwise/plane.h"
#include "weights/rows.h"

typedef struct {
    opq_planes_t planes;
    opq_rows_t rows;
    uint8_t output_bytes;
} opq_general_depthwise_t;

OPQ_FUNCTION void opq_general_filter(const opq_general_depthwise_t *layer, void *arena,
                                     const opq_plane_tile_t *tile, uint32_t channel)
{
    const opq_planes_t *const planes = &layer->planes;
    const opq_i16_t *const taps = opq_at(arena, planes->taps);
    for (uint32_t y = 0; y < tile->rows.outputs; y++) {
        const uint8_t *const start = opq_at(arena, planes->plane + y * planes->down.stride * planes->pitch);
        for (uint32_t x = 0; x < tile->columns.outputs; x++) {
            const uint8_t *at = start + 4 * x * planes->across.stride;
            int64_t sum = 0;
            for (uint32_t tap = 0; tap < layer->rows.columns; at += planes->steps[tap++]) {
                sum += taps[tap] * *(const opq_i32_t *)(const void *)at;
            }
            opq_store(tile->out, (y * planes->across.outputs + x) * planes->channels + channel,
                      opq_saturate(opq_rescale_row(&layer->rows, channel, sum), layer->output_bytes),
                      layer->output_bytes);
        }
    }
}

OPQ_FUNCTION void opq_general_depthwise(const opq_general_depthwise_t *layer, void *arena)
{
    const opq_planes_t *const planes = &layer->planes;
    opq_plane_tile_t tile;
    for (opq_start_tiles(&tile); opq_next_tile(planes, arena, &tile);) {
        for (uint32_t channel = 0; channel < planes->channels; channel++) {
            opq_decode_row(&layer->rows, channel, opq_at(arena, planes->taps));
            do {
                if (planes->input_bytes == 1) {
                    opq_load_plane(planes, arena, &tile, channel, 1);
                } else {
                    opq_load_plane(planes, arena, &tile, channel, 2);
                }
                opq_general_filter(layer, arena, &tile, channel);
            } while (opq_slide_down(planes, arena, &tile));
        }
    }
}

#endif
