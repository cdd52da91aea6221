/* The loops that every depthwise kernel shares. The output is cut into tiles, and a few channels at a time
 * are copied into a padded plane and filtered. They go in one of two orders:
 *   - All channels of a tile, then the next tile. The output may trail the input by a tile.
 *   - If the plane `slides`, all tiles of a few channels, then the next few. The rows that two tiles share
 * move up the plane, so no input is read twice and the output may replace the input. Tiles are as wide as the
 * image. */
#ifndef OPQ_DEPTHWISE_DRIVER_H
#define OPQ_DEPTHWISE_DRIVER_H

#include "core/bytes.h"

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
    uint32_t pitch, plane_bytes; /* bytes in a row of the plane, and in all: multiples of 16 */
    uint32_t padding;            /* a word of real zeros, as the plane holds them */
    uint8_t input_bytes, output_bytes, slides;
} opq_planes_t;

/* A tile along one axis. It copies `inside` pixels of the image from `first` on, to the plane from `before`
 * on. */
typedef struct {
    uint32_t at, outputs, first, before, inside;
} opq_reach_t;

typedef struct {
    const uint8_t *in;
    uint8_t *out;
    opq_reach_t rows, columns;
} opq_plane_tile_t;

/* Moves to the tile at output `at`, of whose pixels the plane has `kept`. Returns how many it has in all. */
OPQ_FUNCTION uint32_t opq_move_reach(opq_reach_t *reach, const opq_plane_axis_t *axis, uint32_t at,
                                     int32_t kept)
{
    const int32_t outputs = opq_min((int32_t)axis->tile, (int32_t)(axis->outputs - at));
    const int32_t start = (int32_t)(at * axis->stride) - axis->before;
    const int32_t pixels = (outputs - 1) * axis->stride + (int32_t)axis->span;
    const int32_t before = opq_min(opq_max(-start, kept), pixels);
    const int32_t inside = opq_max(opq_min(pixels, (int32_t)axis->inputs - start) - before, 0);
    reach->at = at;
    reach->outputs = (uint32_t)outputs;
    reach->first = inside ? (uint32_t)(start + before) : 0;
    reach->before = (uint32_t)before;
    reach->inside = (uint32_t)inside;
    return (uint32_t)pixels;
}

/* Returns the end of what it wrote. */
OPQ_INLINE uint8_t *opq_put_four_words(uint8_t *to, uint32_t a, uint32_t b, uint32_t c, uint32_t d)
{
    const uint32_t words[4] = {a, b, c, d};
    OPQ_UNROLL
    for (int index = 0; index < 4; index++) {
        *(opq_u32_t *)(void *)to = words[index];
        to += 4;
        OPQ_STEP_IN_PLACE(to);
    }
    OPQ_HIDE(to); /* or a loop of these becomes a call of libc */
    return to;
}

OPQ_INLINE void opq_pad_plane(uint8_t *to, const uint8_t *end, uint32_t padding)
{
#if OPQ_HAS_HELIUM
    opq_fill_run(to, padding, (uint32_t)(end - to), 1);
#else
    while (to != end) {
        to = opq_put_four_words(to, padding, padding, padding, padding);
    }
#endif
}

/* Returns the end of what it wrote. */
OPQ_INLINE uint8_t *opq_slide_plane(uint8_t *to, uint32_t distance, uint32_t count)
{
#if OPQ_HAS_HELIUM
    return opq_copy_run(to, to + distance, count, 1);
#else
    const opq_u32_t *from = opq_at(to, distance);
    uint8_t *const end = to + count;
    do {
        uint32_t words[4];
        OPQ_UNROLL
        for (int index = 0; index < 4; index++) {
            words[index] = *from++;
            OPQ_STEP_IN_PLACE(from);
        }
        to = opq_put_four_words(to, words[0], words[1], words[2], words[3]);
    } while (to != end);
    return end;
#endif
}

/* Readies the plane for the tile at row `at`. Its sides stay padded, unless it `is_stale`. */
OPQ_FUNCTION void opq_enter_rows(const opq_planes_t *planes, void *arena, opq_plane_tile_t *tile, uint32_t at,
                                 int is_stale)
{
    const opq_plane_axis_t *const down = &planes->down;
    const int32_t kept = at && planes->slides ? opq_max((int32_t)down->span - down->stride, 0) : 0;
    const uint32_t rows = opq_move_reach(&tile->rows, down, at, kept), pitch = planes->pitch;
    const uint32_t from = (tile->rows.first * planes->across.inputs + tile->columns.first) * planes->channels;
    const uint32_t to = (at * planes->across.outputs + tile->columns.at) * planes->channels;
    uint8_t *const plane = opq_at(arena, planes->plane), *fresh = plane;
    tile->in = opq_at(arena, planes->input + from * planes->input_bytes);
    tile->out = opq_at(arena, planes->output + to * planes->output_bytes);
    if (!tile->columns.inside) {
        tile->rows.inside = 0;
    }
    if (kept) {
        fresh = opq_slide_plane(plane, down->tile * down->stride * pitch, (uint32_t)kept * pitch);
    }
    uint8_t *const image = plane + tile->rows.before * pitch;
    opq_pad_plane(fresh, image, planes->padding);
    opq_pad_plane(is_stale ? image : image + tile->rows.inside * pitch,
                  plane + (is_stale ? planes->plane_bytes : rows * pitch), planes->padding);
}

/* Before the first tile, the plane is full of other values. */
OPQ_INLINE void opq_start_tiles(opq_plane_tile_t *tile)
{
    tile->rows.at = tile->rows.outputs = tile->columns.at = tile->columns.outputs = tile->columns.before = 0;
    tile->columns.inside = UINT32_MAX;
}

/* Moves to the next tile that starts with the first channels, if there is one. */
OPQ_INLINE int opq_next_tile(const opq_planes_t *planes, void *arena, opq_plane_tile_t *tile)
{
    opq_reach_t *const columns = &tile->columns;
    const uint32_t before = columns->before, end = before + columns->inside;
    uint32_t x = columns->at + columns->outputs, y = tile->rows.at;
    if (x == planes->across.outputs) {
        x = 0;
        y += tile->rows.outputs;
        if (y == planes->down.outputs || planes->slides) {
            return 0;
        }
    }
    opq_move_reach(columns, &planes->across, x, 0);
    opq_enter_rows(planes, arena, tile, y,
                   columns->before > before || columns->before + columns->inside < end);
    return 1;
}

/* Moves to the next tile of the same channels. After their last it returns to the first, and is false. */
OPQ_INLINE int opq_slide_down(const opq_planes_t *planes, void *arena, opq_plane_tile_t *tile)
{
    if (!planes->slides) {
        return 0;
    }
    const uint32_t next = tile->rows.at + tile->rows.outputs, at = next == planes->down.outputs ? 0 : next;
    opq_enter_rows(planes, arena, tile, at, 0);
    return at != 0;
}

#endif
