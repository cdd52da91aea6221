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

/* Lanes past the last channel read the next pixel, and are not stored. */
OPQ_INLINE void opq_helium_load_row(opq_i16_t *to, const uint8_t *in, uint32_t pixels, uint32_t step,
                                    int bytes)
{
#if OPQ_HAS_HELIUM
#define OPQ_LANE_FILTER_LOAD(load)                                                                           \
    __asm volatile("dls lr, %2\n 1: " load " q0, [%1]\n add %1, %3\n vstrh.16 q0, [%0], #16\n le lr, 1b"     \
                   : "+&l"(to), "+&l"(in)                                                                    \
                   : "r"(pixels), "r"(step)                                                                  \
                   : "lr", "q0", "memory")
    if (bytes == 1) {
        OPQ_LANE_FILTER_LOAD("vldrb.s16");
    } else {
        OPQ_LANE_FILTER_LOAD("vldrh.16");
    }
#else
    for (uint32_t index = 0; index < 8 * pixels; index++) {
        to[index] = (int16_t)opq_load(in + index / 8 * step, index % 8, bytes);
    }
#endif
}

OPQ_INLINE void opq_helium_load(const opq_planes_t *planes, void *arena, const opq_plane_tile_t *tile,
                                uint32_t channel, int bytes)
{
    const uint32_t step = planes->channels * (uint32_t)bytes, in_row = planes->across.inputs * step;
    const uint32_t pixels = tile->columns.inside, pitch = planes->pitch;
    const uint8_t *in = tile->in + channel * (uint32_t)bytes;
    uint8_t *to = opq_at(arena, planes->plane + tile->rows.before * pitch + 16 * tile->columns.before);
    for (uint32_t rows = tile->rows.inside;; in += in_row, to += pitch) {
        opq_helium_load_row((void *)to, in, pixels, step, bytes);
        if (!--rows) {
            break;
        }
    }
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

OPQ_INLINE void opq_helium_depthwise_tile(const void *step, void *arena, const opq_plane_tile_t *tile)
{
    const opq_helium_depthwise_t *const layer = step;
    const opq_planes_t *const planes = step;
    opq_helium_filter_stage_t stage;
    opq_filter_t job;
    opq_start_filter(&job, planes, arena, tile, 16u * planes->across.stride);
    job.stages = &stage, job.slots = layer->slots;
    for (uint32_t channel = 0; channel < planes->channels; channel += 8) {
        if (tile->rows.inside && tile->columns.inside) {
            if (planes->input_bytes == 1) {
                opq_helium_load(planes, arena, tile, channel, 1);
            } else {
                opq_helium_load(planes, arena, tile, channel, 2);
            }
        }
        opq_helium_taps(layer, arena, channel / 8 * layer->slots);
        opq_helium_fill_filter_stage(&layer->weights, channel, &stage, layer->is_narrow);
        job.out = tile->out + channel * planes->output_bytes;
        job.lanes = (uint32_t)opq_min(8, (int32_t)(planes->channels - channel));
        layer->filter(&job);
    }
}

OPQ_FUNCTION void opq_helium_depthwise(const opq_helium_depthwise_t *step, void *arena)
{
    opq_filter_tiles(&step->planes, arena, opq_helium_depthwise_tile);
}

#endif
