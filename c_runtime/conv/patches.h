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
/* What is copied first, with its padding, so that it can be read as if it were in the image. */
enum {
    OPQ_NO_PADDING,
    OPQ_PAD_PATCHES, /* each that meets padding */
    OPQ_PAD_LINES    /* the lines under each row of small patches, in a narrow image */
};

/* The bytes of a run of pixels: before the image, in it, and after it. */
typedef struct {
    uint32_t before, inside, after;
} opq_clip_t;

OPQ_INLINE void opq_clip(opq_clip_t *clip, const opq_patches_t *patches, int32_t x, int32_t run)
{
    const int32_t before = opq_min(opq_max(-x, 0), run);
    const int32_t inside = opq_max(opq_min(run, patches->width - x) - before, 0);
    clip->before = (uint32_t)before * patches->depth;
    clip->inside = (uint32_t)inside * patches->depth;
    clip->after = (uint32_t)(run - before - inside) * patches->depth;
}

/* Copies the rows under a window, with any padding that they meet. A dilated row is several runs of one
 * pixel. */
OPQ_INLINE uint8_t *opq_copy_clipped(const opq_patches_t *patches, const uint8_t *input, int32_t top,
                                     int32_t left, int32_t columns, uint8_t *to, int shape, int in_words)
{
    const uint32_t depth = patches->depth, padding = patches->padding,
                   line = (uint32_t)patches->width * depth;
    const int32_t runs = shape == OPQ_DILATED ? columns : 1, down = patches->dilation_y;
    const int32_t end = top + patches->window_height * down;
    opq_clip_t clip;
    opq_clip(&clip, patches, left, shape == OPQ_DILATED ? 1 : columns);
    uint32_t owed = 0; /* bytes of padding not yet written */
    for (int32_t y = top; y != end; y += down) {
        for (int32_t index = 0; index < runs; index++) {
            const int32_t x = left + index * patches->dilation_x;
            if (shape == OPQ_DILATED) {
                opq_clip(&clip, patches, x, 1);
            }
            owed += clip.before;
            if ((uint32_t)y < (uint32_t)patches->height && clip.inside) {
                to = opq_fill_run(to, padding, owed, in_words);
                to = opq_copy_run(to, input + (uint32_t)y * line + (uint32_t)opq_max(x, 0) * depth,
                                  clip.inside, in_words);
                owed = clip.after;
            } else {
                owed += clip.inside + clip.after;
            }
        }
    }
    return opq_fill_run(to, padding, owed, in_words);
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

typedef struct {
    uint32_t bytes, count;        /* of a run, and the runs in a row */
    uint32_t across, down, reach; /* to the next run, the next row and the last row */
} opq_runs_t;

/* A patch whose runs are all there. Unless they are whole words or copied plainly, they pass through `row`.
 */
OPQ_INLINE void opq_put_patch(uint8_t *patch, uint8_t *row, const uint8_t *from, const opq_runs_t *runs,
                              int shape, int in_words, int change, int lanes)
{
    const int is_staged = !in_words && !opq_is_plain(change, lanes);
    const uint32_t count = shape == OPQ_DILATED ? runs->count : 1;
    uint8_t *to = is_staged ? row : patch;
    for (const uint8_t *const last = from + runs->reach;; from += runs->down) {
        for (uint32_t index = 0; index < count; index++) {
            to = opq_put_run(to, from + index * runs->across, runs->bytes, in_words,
                             is_staged ? OPQ_COPIED : change, is_staged ? 1 : lanes);
        }
        if (from == last) {
            break;
        }
    }
    if (is_staged) {
        const opq_u32_t *word = (const void *)row;
        uint32_t left = (uint32_t)(to - row);
        for (; left > 4; left -= 4) {
            patch = opq_put_word(patch, *word++, change, lanes);
        }
        opq_put_last_word(patch, *word, left, change, lanes);
    } else if (!in_words) {
        opq_clear_overrun(to);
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
#if OPQ_HAS_HELIUM
    } else if (opq_is_plain(change, lanes) && pitch == 16) { /* the load makes zeros of the spare lanes */
        __asm volatile("vctp.8 %2\n dls lr, %3\n"
                       "1: vpst\n vldrbt.8 q0, [%1]\n add %1, %2\n vstrb.8 q0, [%0], #16\n le lr, 1b"
                       : "+&r"(panel), "+&r"(from)
                       : "r"(depth), "r"(count)
                       : "lr", "q0", "memory");
#endif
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

/* `height` and `run` are the size in bytes of a small patch, and otherwise 0. The row for patches or lines to
 * pass through ends a word below the panel. */
OPQ_INLINE void opq_pack(const opq_patches_t *patches, const uint8_t *input, opq_cursor_t *cursor,
                         uint32_t count, uint8_t *panel, int shape, int padding, int in_words, int change,
                         int lanes, int height, int run)
{
    const int is_plain = opq_is_plain(change, lanes), is_padded = padding == OPQ_PAD_PATCHES;
    const uint32_t depth = patches->depth;
    const uint32_t line = (uint32_t)(patches->last_x + patches->left + patches->window_width) * depth;
    uint8_t *const row = padding == OPQ_PAD_LINES ? panel - 4 - ((uint32_t)height * line + 3) / 4 * 4
                         : is_plain               ? panel
                                                  : panel - 4 - (patches->pitch >> (change >= OPQ_WIDENED));
    int32_t y = cursor->y, x = cursor->x;
    opq_sink_t sink;
    opq_runs_t runs;
    sink.patch = panel;
    sink.lane = 0;
    sink.pitch = patches->pitch;
    runs.count = patches->window_width;
    runs.bytes = shape == OPQ_DILATED ? depth : runs.count * depth;
    do {
        const int32_t stride = patches->stride_x,
                      bottom = y + (patches->window_height - 1) * patches->dilation_y;
        const int32_t right = (patches->window_width - 1) * (shape == OPQ_DILATED ? patches->dilation_x : 1);
        int32_t last = is_padded ? opq_min(patches->width - 1 - right, patches->last_x) : patches->last_x;
        const uint8_t *from = row;
        uint32_t step = 0;
        if (padding == OPQ_PAD_LINES) {
            const int32_t columns = opq_min((int32_t)(count - 1) * stride, last - x) + patches->window_width;
            opq_copy_clipped(patches, input, y, x, columns, row, shape, 0);
            step = (uint32_t)stride * depth;
            runs.down = (uint32_t)columns * depth;
        } else if (!is_padded || ((x | y) >= 0 && x <= last && bottom < patches->height)) {
            from = input + (uint32_t)(y * patches->width + x) * depth;
            step = (uint32_t)stride * depth;
            runs.across = patches->dilation_x * depth;
            runs.down = (uint32_t)patches->width * depth * patches->dilation_y;
        } else {
            uint8_t *const end = opq_copy_clipped(patches, input, y, x, patches->window_width,
                                                  is_plain ? sink.patch : row, shape, in_words);
            if (is_plain && !in_words) {
                opq_clear_overrun(end);
            }
            last = x;
            runs.across = depth;
            runs.down = runs.count * depth;
        }
        runs.reach = runs.down * (patches->window_height - 1u);
        for (const int is_in_place = is_plain && is_padded && !step;; from += step) {
            if (!is_in_place && height) {
                opq_put_small_patch(sink.patch, from, runs.down, change, lanes, height, run);
            } else if (!is_in_place) {
                opq_put_patch(sink.patch, row, from, &runs, shape, in_words, change, lanes);
            }
            opq_next_patch(&sink, lanes);
            x += stride;
            if (!--count || x > last) {
                break;
            }
        }
        if (x > patches->last_x) {
            x = -(int32_t)patches->left;
            y += patches->stride_y;
        }
    } while (count);
    cursor->y = y;
    cursor->x = x;
}

#endif
