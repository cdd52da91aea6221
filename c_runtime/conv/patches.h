/* Gathers the input patch of each output pixel into a panel, one patch after another. */
#ifndef OPQ_CONV_PATCHES_H
#define OPQ_CONV_PATCHES_H

#include "conv/panel.h"

typedef struct {
    uint32_t pitch;   /* bytes of a patch in the panel; those past its end stay zero */
    uint32_t depth;   /* bytes of an input pixel */
    uint32_t padding; /* a word of real zeros */
    int32_t height, width;
    int32_t last_y, last_x; /* where the last window starts */
    uint16_t window_height, window_width, stride_y, stride_x, dilation_y, dilation_x, top, left;
} opq_patches_t;

/* Where the next window starts. */
typedef struct {
    int32_t y, x;
} opq_cursor_t;

typedef void opq_pack_t(const opq_patches_t *patches, const uint8_t *input, opq_cursor_t *cursor,
                        uint32_t count, uint8_t *panel);

enum { OPQ_WINDOWED, OPQ_DILATED };

/* The bytes of a run of pixels: before the image, in it, and after it. */
typedef struct {
    uint32_t before, inside, after;
} opq_clip_t;

OPQ_INLINE void opq_clip(opq_clip_t *clip, const opq_patches_t *patches, int32_t x, int32_t run)
{
    const int32_t before = opq_min(opq_max(-x, 0), run);
    const int32_t inside = opq_max(opq_min(run, patches->width - x) - before, 0);
    clip->before = (uint32_t)before * patches->depth, clip->inside = (uint32_t)inside * patches->depth;
    clip->after = (uint32_t)(run - before - inside) * patches->depth;
}

/* A patch that meets padding, or whose rows are dilated into several runs of one pixel. */
OPQ_INLINE uint8_t *opq_put_clipped(const opq_patches_t *patches, const uint8_t *input, opq_cursor_t at,
                                    uint8_t *to, int shape, int in_words, int change, int lanes)
{
    const uint32_t depth = patches->depth, padding = patches->padding,
                   line = (uint32_t)patches->width * depth;
    const int32_t runs = shape == OPQ_DILATED ? patches->window_width : 1, down = patches->dilation_y;
    const int32_t end = at.y + patches->window_height * down;
    opq_clip_t clip;
    opq_clip(&clip, patches, at.x, shape == OPQ_DILATED ? 1 : patches->window_width);
    uint32_t owed = 0; /* bytes of padding not yet written */
    for (int32_t y = at.y; y != end; y += down) {
        for (int32_t index = 0; index < runs; index++) {
            const int32_t x = at.x + index * patches->dilation_x;
            if (shape == OPQ_DILATED) {
                opq_clip(&clip, patches, x, 1);
            }
            owed += clip.before;
            if ((uint32_t)y < (uint32_t)patches->height && clip.inside) {
                to = opq_put_padding(to, padding, owed, in_words, change, lanes);
                to = opq_put_run(to, input + (uint32_t)y * line + (uint32_t)opq_max(x, 0) * depth,
                                 clip.inside, in_words, change, lanes);
                owed = clip.after;
            } else {
                owed += clip.inside + clip.after;
            }
        }
    }
    return opq_put_padding(to, padding, owed, in_words, change, lanes);
}

/* Where the next patch goes. */
typedef struct {
    uint8_t *patch;
    uint32_t lane, pitch;
} opq_sink_t;

OPQ_INLINE void opq_next_patch(opq_sink_t *sink, int lanes)
{
    if (lanes == 1 || ++sink->lane == (uint32_t)lanes) {
        sink->patch += (uint32_t)lanes * (sink->pitch - 4) + 4;
        sink->lane = 0;
    } else {
        sink->patch += 4;
    }
}

/* A patch that was copied to `row`, up to `end`, because its runs are not whole words. */
OPQ_INLINE void opq_put_staged(uint8_t *patch, const uint8_t *row, const uint8_t *end, int change, int lanes)
{
    const uint32_t bytes = (uint32_t)(end - row), whole = (bytes - 1) & ~3u;
    patch = opq_put_run(patch, row, whole, 1, change, lanes);
    opq_put_last_word(patch, *(const opq_u32_t *)(const void *)(row + whole), bytes - whole, change, lanes);
}

OPQ_INLINE void opq_end_patch(uint8_t *patch, const uint8_t *row, uint8_t *end, int in_words, int change,
                              int lanes)
{
    if (!in_words && opq_is_plain(change, lanes)) {
        opq_clear_overrun(end);
    } else if (!in_words) {
        opq_put_staged(patch, row, end, change, lanes);
    }
}

OPQ_INLINE void opq_pack_pointwise(const opq_patches_t *patches, const uint8_t *input, opq_cursor_t *cursor,
                                   uint32_t count, uint8_t *panel, int in_words, int change, int lanes)
{
    const uint32_t depth = patches->depth, pitch = patches->pitch;
    const uint8_t *from = input + (uint32_t)cursor->x * depth;
    cursor->x += (int32_t)count;
    if (in_words && lanes == 1 && change <= OPQ_UNSIGNED && depth == pitch) {
        opq_put_run(panel, from, count * depth, in_words, change, lanes);
    } else if (opq_is_plain(change, lanes)) {
        for (; count; count--, from += depth, panel += pitch) {
            uint8_t *const end = opq_copy_run(panel, from, depth, in_words);
            if (!in_words) {
                opq_clear_overrun(end);
            }
        }
    } else {
        opq_put_pixels(panel, pitch, from, depth, count, in_words, change, lanes);
    }
}

/* `height` and `run` are the size in bytes of a small patch, and otherwise 0. The row for patches to pass
 * through is as long as one, and lies a word below the panel. */
OPQ_INLINE void opq_pack(const opq_patches_t *patches, const uint8_t *input, opq_cursor_t *cursor,
                         uint32_t count, uint8_t *panel, int shape, int in_words, int change, int lanes,
                         int height, int run)
{
    opq_cursor_t at = *cursor;
    opq_sink_t sink;
    sink.patch = panel;
    sink.lane = 0;
    sink.pitch = patches->pitch;
    const int is_staged = !in_words && !opq_is_plain(change, lanes);
    const int first_change = is_staged ? OPQ_COPIED : change, first_lanes = is_staged ? 1 : lanes;
    uint8_t *const row = is_staged ? panel - 4 - (sink.pitch >> (change >= OPQ_WIDENED)) : panel;
    do {
        const int32_t last_inside = opq_min(patches->width - patches->window_width, patches->last_x);
        const int32_t bottom = at.y + (patches->window_height - 1) * patches->dilation_y,
                      stride = patches->stride_x;
        if (shape == OPQ_WINDOWED && (at.x | at.y) >= 0 && at.x <= last_inside && bottom < patches->height) {
            const uint32_t depth = patches->depth,
                           down = (uint32_t)patches->width * depth * patches->dilation_y;
            const uint8_t *const line = input + (uint32_t)(at.y * patches->width) * depth;
            const uint32_t bytes = patches->window_width * depth,
                           reach = down * (patches->window_height - 1u);
            do {
                const uint8_t *from = line + (uint32_t)at.x * depth, *const last = from + reach;
                if (height) {
                    opq_put_small_patch(sink.patch, from, down, change, lanes, height, run);
                } else {
                    uint8_t *to = is_staged ? row : sink.patch;
                    for (;; from += down) {
                        to = opq_put_run(to, from, bytes, in_words, first_change, first_lanes);
                        if (from == last) {
                            break;
                        }
                    }
                    opq_end_patch(sink.patch, row, to, in_words, change, lanes);
                }
                opq_next_patch(&sink, lanes);
                at.x += stride;
            } while (--count && at.x <= last_inside);
        } else {
            uint8_t *const end = opq_put_clipped(patches, input, at, is_staged ? row : sink.patch, shape,
                                                 in_words, first_change, first_lanes);
            opq_end_patch(sink.patch, row, end, in_words, change, lanes);
            opq_next_patch(&sink, lanes);
            at.x += stride;
            count--;
        }
        if (at.x > patches->last_x) {
            at.x = -(int32_t)patches->left;
            at.y += patches->stride_y;
        }
    } while (count);
    *cursor = at;
}

#endif
