/* Gathers the input patch of each output pixel into a panel, one patch after another. */
#ifndef OPQ_CONV_PATCHES_H
#define OPQ_CONV_PATCHES_H

#include "core/bytes.h"
#include "core/halves.h"

typedef struct {
    uint32_t pitch;   /* bytes of a patch in the panel; those past its end stay zero */
    uint32_t depth;   /* bytes of an input pixel */
    uint32_t padding; /* a word of real zeros */
    int32_t height, width;
    int32_t last_x; /* the column at which the last window of a row starts */
    uint16_t window_height, window_width, stride_y, stride_x, dilation_y, dilation_x, top, left;
} opq_patches_t;

/* Where the next window starts. */
typedef struct {
    int32_t y, x;
} opq_cursor_t;

typedef void opq_pack_t(const opq_patches_t *patches, const uint8_t *input, opq_cursor_t *cursor,
                        uint32_t count, uint8_t *panel);

enum { OPQ_POINTWISE, OPQ_WINDOWED, OPQ_DILATED };
/* OPQ_PAIRED widens int8 to halves and interleaves two pixels: for each word of the patches come the even
 * bytes of both, then the odd bytes of both. It needs whole words, as OPQ_WORDS does. */
enum { OPQ_BYTES, OPQ_WORDS, OPQ_PAIRED };

OPQ_INLINE void opq_pair_word(opq_u32_t *to, uint32_t word)
{
    to[0] = opq_signed_halves(word, 0);
    to[2] = opq_signed_halves(word, 1);
}

OPQ_INLINE uint8_t *opq_put_run(uint8_t *to, const uint8_t *from, uint32_t count, int form)
{
    const opq_u32_t *source, *end;
    opq_u32_t *target;
    if (form != OPQ_PAIRED) return opq_copy_run(to, from, count, form == OPQ_WORDS);
    source = (const void *)from, end = source + count / 4, target = (void *)to;
    if (count & 4) opq_pair_word(target, *source++), target += 4;
    if (count & 8) {
        const uint32_t a = source[0], b = source[1];
        opq_pair_word(target, a), opq_pair_word(target + 4, b);
        source += 2, target += 8;
    }
    for (; source != end; source += 4, target += 16) {
        const uint32_t a = source[0], b = source[1], c = source[2], d = source[3];
        OPQ_IN_ORDER();
        opq_pair_word(target, a), opq_pair_word(target + 4, b);
        OPQ_IN_ORDER();
        opq_pair_word(target + 8, c), opq_pair_word(target + 12, d);
        OPQ_HIDE(source);
    }
    return (uint8_t *)target;
}

OPQ_INLINE uint8_t *opq_put_padding(uint8_t *to, uint32_t padding, uint32_t count, int form)
{
    if (form != OPQ_PAIRED) return opq_fill_run(to, padding, count, form == OPQ_WORDS);
    for (; count; count -= 4, to += 16) opq_pair_word((void *)to, padding);
    return to;
}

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
                                    uint8_t *to, int shape, int form)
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
            if (shape == OPQ_DILATED) opq_clip(&clip, patches, x, 1);
            owed += clip.before;
            if ((uint32_t)y < (uint32_t)patches->height && clip.inside) {
                to = opq_put_padding(to, padding, owed, form);
                to = opq_put_run(to, input + (uint32_t)y * line + (uint32_t)opq_max(x, 0) * depth,
                                 clip.inside, form);
                owed = clip.after;
            } else {
                owed += clip.inside + clip.after;
            }
        }
    }
    return opq_put_padding(to, padding, owed, form);
}

/* How patches go into the panel: as they are; as OPQ_PAIRED; or widened from int8 to int16. */
enum { OPQ_AS_ROWS, OPQ_AS_PAIRS, OPQ_AS_WIDENED };

/* Where the next patch goes. To be paired, one that is not whole words passes through a row below the panel.
 */
typedef struct {
    uint8_t *patch, *row;
    uint32_t step, pitch;
} opq_sink_t;

OPQ_INLINE uint8_t *opq_begin_patch(const opq_sink_t *sink, int form, int as)
{
    return as == OPQ_AS_PAIRS && form != OPQ_PAIRED ? sink->row : sink->patch;
}

OPQ_INLINE void opq_end_patch(opq_sink_t *sink, uint8_t *end, int form, int as)
{
    if (form == OPQ_BYTES) opq_clear_overrun(end);
    if (as == OPQ_AS_PAIRS && form != OPQ_PAIRED)
        opq_put_run(sink->patch, sink->row, sink->pitch / 2, OPQ_PAIRED);
    if (as == OPQ_AS_WIDENED)
        for (uint32_t index = sink->pitch / 2; index--;)
            opq_store(sink->patch, index, opq_load(sink->patch, index, 1), 2);
    sink->patch += as == OPQ_AS_PAIRS ? sink->step : sink->pitch;
    sink->step = 2 * sink->pitch - sink->step;
}

OPQ_INLINE void opq_pack(const opq_patches_t *patches, const uint8_t *input, opq_cursor_t *cursor,
                         uint32_t count, uint8_t *panel, int shape, int form, int as)
{
    const uint32_t depth = patches->depth;
    opq_cursor_t at = *cursor;
    opq_sink_t sink;
    sink.patch = panel, sink.step = 4, sink.pitch = patches->pitch;
    sink.row = as == OPQ_AS_PAIRS && form != OPQ_PAIRED ? panel - sink.pitch / 2 - 4 : panel;
    if (shape == OPQ_POINTWISE) {
        const uint8_t *from = input + (uint32_t)at.x * depth, *const end = from + count * depth;
        cursor->x += (int32_t)count;
        if (as == OPQ_AS_ROWS && depth == sink.pitch)
            opq_put_run(panel, from, count * depth, form);
        else
            for (; from != end; from += depth)
                opq_end_patch(&sink, opq_put_run(opq_begin_patch(&sink, form, as), from, depth, form), form,
                              as);
        return;
    }
    do {
        const int32_t last_inside = opq_min(patches->width - patches->window_width, patches->last_x);
        const int32_t bottom = at.y + (patches->window_height - 1) * patches->dilation_y;
        if (shape == OPQ_WINDOWED && (at.x | at.y) >= 0 && at.x <= last_inside && bottom < patches->height) {
            const uint32_t down = (uint32_t)patches->width * depth * patches->dilation_y;
            const uint32_t run = patches->window_width * depth, reach = down * (patches->window_height - 1u);
            const int32_t stride = patches->stride_x;
            const uint8_t *const line = input + (uint32_t)(at.y * patches->width) * depth;
            do {
                const uint8_t *from = line + (uint32_t)at.x * depth, *const last = from + reach;
                uint8_t *to = opq_begin_patch(&sink, form, as);
                for (;; from += down) {
                    to = opq_put_run(to, from, run, form);
                    if (from == last) break;
                }
                opq_end_patch(&sink, to, form, as);
                at.x += stride;
            } while (--count && at.x <= last_inside);
        } else {
            opq_end_patch(&sink,
                          opq_put_clipped(patches, input, at, opq_begin_patch(&sink, form, as), shape, form),
                          form, as);
            at.x += patches->stride_x, count--;
        }
        if (at.x > patches->last_x) at.x = -(int32_t)patches->left, at.y += patches->stride_y;
    } while (count);
    *cursor = at;
}

#endif
