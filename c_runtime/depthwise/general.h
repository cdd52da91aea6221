/* Fixed-point depthwise convolution for any weights and any mix of int8 and int16. */
#ifndef OPQ_DEPTHWISE_GENERAL_H
#define OPQ_DEPTHWISE_GENERAL_H

#include "depthwise/driver.h"
#include "weights/rows.h"

typedef struct {
    opq_planes_t planes;
    opq_rows_t rows;
    uint8_t input_bytes, output_bytes;
} opq_general_depthwise_t;

OPQ_FUNCTION void opq_general_load(const void *step, void *arena, uint32_t from, uint32_t to, uint32_t rows)
{
    if (((const opq_general_depthwise_t *)step)->input_bytes == 1)
        opq_load_plane(step, arena, from, to, rows, 1);
    else
        opq_load_plane(step, arena, from, to, rows, 2);
}

OPQ_FUNCTION void opq_general_filter(const void *step, void *arena, uint32_t channel, uint32_t to,
                                     uint32_t rows)
{
    const opq_general_depthwise_t *const layer = step;
    const opq_planes_t *const planes = step;
    opq_i16_t *const taps = opq_at(arena, planes->taps);
    opq_decode_row(&layer->rows, channel, taps);
    for (uint32_t y = 0; y < rows; y++) {
        for (uint32_t x = 0; x < planes->out_width; x++, to += planes->channels) {
            const uint8_t *const start = opq_at(
                arena, planes->plane + 2 * (y * planes->stride_y * planes->pitch + x * planes->stride_x));
            int64_t sum = 0;
            for (uint32_t tap = 0; tap < layer->rows.columns; tap++)
                sum += taps[tap] * opq_load(start + planes->offsets[tap], 0, 2);
            opq_store(opq_at(arena, planes->output), to,
                      opq_saturate(opq_rescale_row(&layer->rows, channel, sum), layer->output_bytes),
                      layer->output_bytes);
        }
    }
}

OPQ_FUNCTION void opq_general_depthwise(const opq_general_depthwise_t *step, void *arena)
{
    opq_filter_planes(&step->planes, arena, 1, opq_general_load, opq_general_filter);
}

#endif
