/* The loops that every depthwise kernel shares. The output is cut into tiles. For each tile, a few channels
 * at a time are copied into a padded plane and filtered. If one tile covers the image, the output may replace
 * the input. */
#ifndef OPQ_DEPTHWISE_DRIVER_H
#define OPQ_DEPTHWISE_DRIVER_H

#include "core/base.h"

/* One axis of the image, in pixels. */
typedef struct {
    uint32_t inputs, outputs, span, tile;
    uint16_t stride, before;
} opq_plane_axis_t;

typedef struct {
    /* A window is a list of segments, which are runs of taps within a row. These are the bytes from each to
     * the next in the plane. The last leads back to the first, and alone is not positive. */
    const int32_t *steps;
    opq_plane_axis_t down, across;
    uint32_t input, output, plane, taps; /* offsets in the arena */
    uint32_t channels;
    uint32_t pitch, plane_bytes; /* bytes in a row of the plane, and in all: a multiple of 16 */
    uint32_t padding;            /* a word of real zeros, as the plane holds them */
    uint8_t input_bytes, output_bytes;
} opq_planes_t;

/* A tile along one axis: its windows cover `before` pixels of padding, then `inside` of the image. */
typedef struct {
    uint32_t first, before, inside, outputs;
} opq_reach_t;

typedef struct {
    const uint8_t *in;
    uint8_t *out;
    opq_reach_t rows, columns;
} opq_plane_tile_t;

/* Filters every channel. The step starts with its opq_planes_t. */
typedef void opq_filter_tile_t(const void *step, void *arena, const opq_plane_tile_t *tile);

/* Moves `reach` to the tile at output `at`. True if the last tile's inputs lie where this one has padding. */
OPQ_FUNCTION int opq_move_reach(opq_reach_t *reach, const opq_plane_axis_t *axis, uint32_t at)
{
    const int32_t outputs = opq_min((int32_t)axis->tile, (int32_t)(axis->outputs - at));
    const int32_t start = (int32_t)(at * axis->stride) - axis->before, first = opq_max(start, 0);
    const int32_t end = start + (outputs - 1) * axis->stride + (int32_t)axis->span;
    const int32_t inside = opq_max(opq_min(end, (int32_t)axis->inputs) - first, 0);
    const int is_stale =
        (uint32_t)(first - start) > reach->before ||
        (first + inside < end && (uint32_t)(first - start + inside) < reach->before + reach->inside);
    reach->first = inside ? (uint32_t)first : 0;
    reach->before = (uint32_t)(first - start);
    reach->inside = (uint32_t)inside;
    reach->outputs = (uint32_t)outputs;
    return is_stale;
}

OPQ_INLINE void opq_pad_plane(const opq_planes_t *planes, void *arena)
{
    opq_u32_t *word = opq_at(arena, planes->plane), *const end = word + planes->plane_bytes / 4;
    const uint32_t padding = planes->padding;
    do {
        word[0] = word[1] = word[2] = word[3] = padding;
        word += 4;
        OPQ_HIDE(word);
    } while (word != end);
}

OPQ_INLINE void opq_filter_tiles(const opq_planes_t *planes, void *arena, opq_filter_tile_t *filter)
{
    opq_plane_tile_t tile;
    int is_stale = 1;
    tile.rows.before = tile.rows.inside = tile.columns.before = tile.columns.inside = 0;
    for (uint32_t y = 0; y < planes->down.outputs; y += planes->down.tile) {
        is_stale |= opq_move_reach(&tile.rows, &planes->down, y);
        for (uint32_t x = 0; x < planes->across.outputs; x += planes->across.tile, is_stale = 0) {
            if (is_stale | opq_move_reach(&tile.columns, &planes->across, x)) {
                opq_pad_plane(planes, arena);
            }
            const uint32_t from =
                (tile.rows.first * planes->across.inputs + tile.columns.first) * planes->channels;
            const uint32_t to = (y * planes->across.outputs + x) * planes->channels;
            tile.in = opq_at(arena, planes->input + from * planes->input_bytes);
            tile.out = opq_at(arena, planes->output + to * planes->output_bytes);
            filter(planes, arena, &tile);
        }
    }
}

#endif
