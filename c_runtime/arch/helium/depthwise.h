/* Depthwise convolution with small levels for Helium. An element of the plane, and a tap, is eight channels
 * as int16. The codes of eight channels come tap by tap, and each block of them is a tile for the decoder. */
#ifndef OPQ_HELIUM_DEPTHWISE_H
#define OPQ_HELIUM_DEPTHWISE_H

#include "arch/helium/depthwise_filter.h"

typedef struct {
    opq_planes_t planes;
    opq_weights_t weights;
    opq_unpack_t *unpack;
    void (*filter)(const opq_filter_t *job);
    uint32_t slots, block; /* the taps of a window, and where in the arena a block of codes is decoded */
    int16_t gain_up;       /* multiplies the levels, which the decoder holds in int8 */
    uint8_t is_narrow;
} opq_helium_depthwise_t;

/* The part of a tile that is in the image. Distances are in bytes. */
typedef struct {
    uint32_t pixels, bytes;       /* the latter is of an input */
    uint32_t step, in_skip, skip; /* to the next pixel, and from a row's end to the next row */
} opq_lane_rows_t;

OPQ_INLINE void opq_start_lane_rows(opq_lane_rows_t *job, const opq_planes_t *planes,
                                    const opq_plane_tile_t *tile)
{
    job->pixels = tile->columns.inside;
    job->bytes = planes->input_bytes;
    job->step = planes->channels * job->bytes;
    job->in_skip = (planes->across.inputs - job->pixels) * job->step;
    job->skip = planes->pitch - 16 * job->pixels;
}

/* Lanes past the last channel read the next pixel, and are not stored. */
OPQ_INLINE void opq_helium_load(const opq_lane_rows_t *job, const uint8_t *in, uint8_t *to, uint32_t rows)
{
#if OPQ_HAS_HELIUM
    /* clang-format off */
#define OPQ_LANE_FILTER_LOAD(load) \
    __asm volatile("1: dls lr, %3\n 2: " load " q0, [%1]\n add %1, %4\n vstrh.16 q0, [%0], #16\n le lr, 2b\n" \
                   "add %1, %5\n add %0, %6\n subs %2, #1\n bne 1b" \
                   : "+&r"(to), "+&l"(in), "+&r"(rows) \
                   : "r"(job->pixels), "r"(job->step), "r"(job->in_skip), "r"(job->skip) \
                   : "lr", "q0", "cc", "memory")
    /* clang-format on */
    if (job->bytes == 1) {
        OPQ_LANE_FILTER_LOAD("vldrb.s16");
    } else {
        OPQ_LANE_FILTER_LOAD("vldrh.16");
    }
#else
    const uint32_t in_row = job->pixels * job->step + job->in_skip, pitch = 16 * job->pixels + job->skip;
    for (uint32_t row = 0; row < rows; row++) {
        for (uint32_t index = 0; index < 8 * job->pixels; index++) {
            const uint8_t *const pixel = in + row * in_row + index / 8 * job->step;
            opq_store(to + row * pitch, index, opq_load(pixel, index % 8, (int)job->bytes), 2);
        }
    }
#endif
}

/* Widens the taps from number `first` on, and decodes each block of 16 as they reach it. */
OPQ_INLINE void opq_helium_taps(const opq_helium_depthwise_t *layer, void *arena, uint32_t first)
{
    opq_i16_t *to = opq_at(arena, layer->planes.taps);
    for (const uint32_t end = first + layer->slots; first != end;) {
        const uint32_t count = (uint32_t)opq_min((int32_t)(end - first), (int32_t)(16 - first % 16));
        int8_t *levels = opq_at(arena, layer->block + first % 16 * 8);
        if (first % 16 == 0) {
            layer->unpack(&layer->weights, first / 16, NULL, levels);
        }
#if OPQ_HAS_HELIUM
        __asm volatile("dls lr, %2\n"
                       "1: vldrb.s16 q0, [%1], #8\n vmul.i16 q0, q0, %3\n vstrh.16 q0, [%0], #16\n le lr, 1b"
                       : "+&l"(to), "+&l"(levels)
                       : "r"(count), "r"(layer->gain_up)
                       : "lr", "q0", "memory");
#else
        for (uint32_t left = 8 * count; left; left--) {
            *to++ = (int16_t)(*levels++ * layer->gain_up);
        }
#endif
        first += count;
    }
}

OPQ_FUNCTION void opq_helium_depthwise(const opq_helium_depthwise_t *layer, void *arena)
{
    const opq_planes_t *const planes = &layer->planes;
    opq_plane_tile_t tile;
    opq_helium_filter_stage_t stage;
    opq_filter_t job;
    opq_lane_rows_t rows;
    job.stages = &stage;
    job.slots = layer->slots;
    for (opq_start_tiles(&tile); opq_next_tile(planes, arena, &tile);) {
        uint8_t *const left = opq_at(arena, planes->plane + 16 * tile.columns.before);
        opq_start_lane_rows(&rows, planes, &tile);
        opq_start_filter(&job, planes, arena, &tile, 16u * planes->across.stride);
        for (uint32_t channel = 0; channel < planes->channels; channel += 8) {
            opq_helium_taps(layer, arena, channel / 8 * layer->slots);
            opq_helium_fill_filter_stage(&layer->weights, channel, &stage, layer->is_narrow);
            job.lanes = (uint32_t)opq_min(8, (int32_t)(planes->channels - channel));
            do {
                if (tile.rows.inside) {
                    opq_helium_load(&rows, tile.in + channel * rows.bytes,
                                    left + tile.rows.before * planes->pitch, tile.rows.inside);
                }
                opq_aim_filter(&job, &tile, channel * planes->output_bytes);
                layer->filter(&job);
            } while (opq_slide_down(planes, arena, &tile));
        }
    }
}

#endif
