/* Depthwise convolution with small levels for 32-bit cores: four channels at a time, two pixels to a word. */
#ifndef OPQ_DEPTHWISE_PAIRS_H
#define OPQ_DEPTHWISE_PAIRS_H

#include "depthwise/pair_plane.h"
#include "depthwise/pair_filter.h"
#include "depthwise/levels.h"
#include "arch/dsp/depthwise.h"
#include "arch/thumb1/depthwise.h"

typedef struct {
    opq_planes_t planes;
    opq_weights_t weights; /* channel by channel, and padded to whole groups */
    void (*load)(const opq_pair_rows_t *job, const uint8_t *image);
    void (*filter)(const opq_filter_t *job);
    uint32_t slots;               /* a channel's codes. Each row of its window has whole segments: */
    uint16_t row_taps, row_spare; /* this many taps, and then this many codes that stand for zero */
    uint8_t is_narrow;
    uint8_t is_spread; /* each pixel has a word to itself, so that a dilated tap may start anywhere */
} opq_pair_depthwise_t;

OPQ_INLINE void opq_decode_group(const opq_pair_depthwise_t *layer, uint32_t channel, opq_u32_t *taps)
{
    const opq_u32_t *const end = taps + 4 * layer->slots;
    opq_decode_taps(&layer->weights, channel * layer->slots, taps, end);
    while (layer->row_spare && taps != end) {
        uint32_t left = layer->row_spare;
        taps += layer->row_taps;
        do {
            *taps = opq_tap_after(taps[-1], 0);
            taps++;
            OPQ_HIDE(left);
        } while (--left);
    }
}

OPQ_INLINE void opq_start_pair_rows(opq_pair_rows_t *rows, const opq_pair_depthwise_t *layer,
                                    const opq_plane_tile_t *tile)
{
    const opq_planes_t *const planes = &layer->planes;
    const uint32_t pixel = planes->channels * planes->input_bytes, spread = layer->is_spread;
    const uint32_t before = tile->columns.before << spread, inside = tile->columns.inside << spread;
    rows->has_head = before % 2;
    rows->tail_bytes = (before + inside) % 2 * 16;
    rows->row_bytes = (before % 2 + inside + 1) / 2 * 16;
    rows->pixel = pixel;
    rows->in_row = planes->across.inputs * pixel;
    rows->pitch = planes->pitch;
    rows->padding[0] = rows->padding[1] =
        planes->input_bytes == 1 ? (planes->padding & 0xFF) * 0x01010101u : planes->padding;
}

OPQ_INLINE void opq_fill_pair_stages(const opq_pair_depthwise_t *layer, uint32_t channel,
                                     opq_pair_stage_t *stage)
{
    const int is_short = layer->weights.has_short_biases;
    const void *const biases = layer->weights.biases;
    const int16_t *const gains = layer->weights.gains;
    for (const opq_pair_stage_t *const end = stage + 4; stage != end; stage++, channel++) {
        opq_fill_pair_stage(stage, opq_bias_in(biases, channel, is_short), gains[channel], layer->is_narrow);
        OPQ_HIDE(stage); /* a loop is shorter */
    }
}

OPQ_FUNCTION void opq_pair_depthwise(const opq_pair_depthwise_t *layer, void *arena)
{
    const opq_planes_t *const planes = &layer->planes;
    opq_plane_tile_t tile;
    opq_pair_stage_t stages[4];
    opq_pair_rows_t rows;
    opq_filter_t job;
    job.stages = stages;
    job.slots = layer->slots;
    for (opq_start_tiles(&tile); opq_next_tile(planes, arena, &tile);) {
        uint8_t *const left =
            opq_at(arena, planes->plane + (tile.columns.before << layer->is_spread) / 2 * 16);
        opq_start_pair_rows(&rows, layer, &tile);
        opq_start_filter(&job, planes, arena, &tile, 8u * planes->across.stride << layer->is_spread);
        for (uint32_t channel = 0; channel < planes->channels; channel += 4) {
            opq_decode_group(layer, channel, opq_at(arena, planes->taps));
            opq_fill_pair_stages(layer, channel, stages);
            job.lanes = (uint32_t)opq_min(4, (int32_t)(planes->channels - channel));
            do {
                if ((rows.rows = tile.rows.inside)) {
                    rows.to = left + tile.rows.before * rows.pitch;
                    layer->load(&rows, tile.in + channel * planes->input_bytes);
                }
                opq_aim_filter(&job, &tile, channel * planes->output_bytes);
                layer->filter(&job);
            } while (opq_slide_down(planes, arena, &tile));
        }
    }
}

#endif
