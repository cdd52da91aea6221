/* Gathers the input patch of each output pixel into a panel, one patch after another. */
#ifndef OPQ_CONV_PATCHES_H
#define OPQ_CONV_PATCHES_H

#include "bytes.h"
#include "halves.h"

typedef struct {
    uint32_t pitch;   /* bytes of a patch in the panel */
    uint32_t depth;   /* bytes of an input pixel */
    uint32_t spare;   /* bytes from the end of a patch to a whole step of the kernel: they become zero */
    uint32_t padding; /* a word of real zeros */
    int32_t height, width;
    int32_t last_x; /* the column at which the last window of a row starts */
    uint16_t window_height, window_width, stride_y, stride_x, dilation_y, dilation_x, top, left;
} opq_patches_t;

/* Where the next window starts. For a pointwise layer, `x` counts pixels. */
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
    const opq_u32_t *source = (const void *)from;
    opq_u32_t *target = (void *)to;
    if (form != OPQ_PAIRED) return opq_copy_run(to, from, count, form == OPQ_WORDS);
    for (uint32_t left = count / 16; left; left--, source += 4, target += 16) {
        const uint32_t a = source[0], b = source[1], c = source[2], d = source[3];
        opq_pair_word(target, a), opq_pair_word(target + 4, b);
        opq_pair_word(target + 8, c), opq_pair_word(target + 12, d);
    }
    for (uint32_t left = count / 4 % 4; left; left--, target += 4) opq_pair_word(target, *source++);
    return (uint8_t *)target;
}

OPQ_INLINE uint8_t *opq_put_padding(uint8_t *to, uint32_t padding, uint32_t count, int form)
{
    if (form != OPQ_PAIRED) return opq_fill_run(to, padding, count, form == OPQ_WORDS);
    for (; count; count -= 4, to += 16) opq_pair_word((void *)to, padding);
    return to;
}

/* Writes the patch at the cursor, and moves the cursor on. */
OPQ_INLINE void opq_gather(const opq_patches_t *patches, const uint8_t *input, opq_cursor_t *cursor,
                           uint8_t *to, int shape, int form)
{
    const int32_t depth = (int32_t)patches->depth, width = patches->width;
    /* A dilated row of the window is several runs of one pixel. */
    const int32_t runs = shape == OPQ_DILATED ? patches->window_width : 1;
    const int32_t run = shape == OPQ_DILATED ? 1 : patches->window_width;
    const int32_t left = cursor->x, top = cursor->y;
    const int32_t bottom = top + (patches->window_height - 1) * patches->dilation_y;
    if (shape == OPQ_POINTWISE) {
        to = opq_put_run(to, input + cursor->x++ * depth, (uint32_t)depth, form);
    } else if (shape == OPQ_WINDOWED && (left | top) >= 0 && left + run <= width &&
               bottom < patches->height) {
        const uint32_t step = (uint32_t)(width * depth) * patches->dilation_y,
                       bytes = (uint32_t)(run * depth);
        const uint8_t *from = input + (top * width + left) * depth;
        for (uint32_t rows = patches->window_height;; from += step) {
            to = opq_put_run(to, from, bytes, form);
            if (!--rows) break;
        }
    } else {
        for (int32_t y = top; y <= bottom; y += patches->dilation_y) {
            for (int32_t index = 0; index < runs; index++) {
                const int32_t x = left + index * patches->dilation_x, first = opq_max(x, 0);
                const int32_t inside = opq_min(x + run, width) - first;
                int32_t after = run;
                if ((uint32_t)y < (uint32_t)patches->height && inside > 0) {
                    to = opq_put_padding(to, patches->padding, (uint32_t)((first - x) * depth), form);
                    to = opq_put_run(to, input + (y * width + first) * depth, (uint32_t)(inside * depth),
                                     form);
                    after -= first - x + inside;
                }
                to = opq_put_padding(to, patches->padding, (uint32_t)(after * depth), form);
            }
        }
    }
    if (form != OPQ_PAIRED) opq_fill_run(to, 0, patches->spare, form == OPQ_WORDS);
    if (shape == OPQ_POINTWISE) return;
    if (left == patches->last_x)
        cursor->x = -(int32_t)patches->left, cursor->y = top + patches->stride_y;
    else
        cursor->x = left + patches->stride_x;
}

OPQ_INLINE void opq_pack_rows(const opq_patches_t *patches, const uint8_t *input, opq_cursor_t *cursor,
                              uint32_t count, uint8_t *panel, int shape, int form)
{
    opq_cursor_t at = *cursor;
    for (; count; count--, panel += patches->pitch) opq_gather(patches, input, &at, panel, shape, form);
    *cursor = at;
}

/* Patches that are not whole words pass through a row of bytes, which lies just below the panel. */
OPQ_INLINE void opq_pack_pairs(const opq_patches_t *patches, const uint8_t *input, opq_cursor_t *cursor,
                               uint32_t count, uint8_t *panel, int shape, int form)
{
    const uint32_t bytes = patches->pitch / 2;
    uint8_t *const row = form == OPQ_PAIRED ? NULL : panel - bytes - 4;
    opq_cursor_t at = *cursor;
    for (uint32_t step = 4; count; count--, panel += step, step = 4 * bytes - step) {
        opq_gather(patches, input, &at, form == OPQ_PAIRED ? panel : row, shape, form);
        if (form != OPQ_PAIRED) opq_put_run(panel, row, bytes, OPQ_PAIRED);
    }
    *cursor = at;
}

#endif
