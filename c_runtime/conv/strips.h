/* Patches that share their columns. For a run of pixels in one row of the output, the panel has a strip: the
 * number of pixels, then each column of the input under the windows, from top to bottom. A patch starts in
 * the middle of the one before, so each input is copied once for a row, not once for a window. A count of 0
 * ends the panel. */
#ifndef OPQ_CONV_STRIPS_H
#define OPQ_CONV_STRIPS_H

#include "conv/fast.h"

/* Puts `count` pixels `apart`. */
OPQ_INLINE void opq_spread_pixels(uint8_t *to, const uint8_t *from, uint32_t depth, uint32_t apart,
                                  uint32_t count, int change)
{
#if OPQ_HAS_HELIUM
    if (change == OPQ_COPIED && depth % 16 == 0) {
        for (uint32_t at = 0; at != depth; at += 16) {
            const uint8_t *source = from + at;
            uint8_t *target = to + at;
            __asm volatile(
                "dls lr, %2\n 1: vldrw.32 q0, [%1]\n add %1, %3\n vstrw.32 q0, [%0]\n add %0, %4\n le lr, 1b"
                : "+&r"(target), "+&r"(source)
                : "r"(count), "r"(depth), "r"(apart)
                : "lr", "q0", "memory");
        }
        return;
    }
#endif
    for (const uint8_t *const end = from + count * depth; from != end; from += depth, to += apart) {
        opq_put_run(to, from, depth, 1, change, 1);
    }
}

/* A line of the input, or with null, of padding, from column `x` up to `end`. */
OPQ_INLINE void opq_put_line(const opq_patches_t *patches, const uint8_t *line, int32_t x, int32_t end,
                             uint8_t *to, int change)
{
    const uint32_t depth = patches->depth, apart = patches->window_height * depth;
    do {
        int32_t count = 1;
        if (line && (uint32_t)x < (uint32_t)patches->width) {
            count = opq_min(end, patches->width) - x;
            opq_spread_pixels(to, line + (uint32_t)x * depth, depth, apart, (uint32_t)count, change);
        } else {
            opq_fill_run(to, patches->padding ^ (change == OPQ_UNSIGNED ? 0x80808080u : 0), depth, 1);
        }
        x += count;
        to += (uint32_t)count * apart;
    } while (x != end);
}

/* Pixels are whole words, and `change` keeps their size. */
OPQ_INLINE void opq_pack_strips(const opq_patches_t *patches, const uint8_t *input, opq_cursor_t *cursor,
                                uint32_t count, uint8_t *panel, int change)
{
    const int32_t stride = patches->stride_x, last_x = patches->last_x;
    const uint32_t depth = patches->depth, line = (uint32_t)patches->width * depth;
    do {
        const int32_t x = cursor->x, last = opq_min(x + (int32_t)(count - 1) * stride, last_x);
        const int32_t end = last + patches->window_width;
        uint32_t pixels = (uint32_t)(last - x) + 1, y = (uint32_t)cursor->y;
        for (int32_t at = x; stride != 1 && at != last; at += stride) { /* Armv6-M cannot divide */
            pixels -= (uint32_t)stride - 1;
            OPQ_HIDE(at);
        }
        *(opq_u32_t *)(void *)panel = pixels;
        for (uint32_t row = 0; row < patches->window_height; row++, y += patches->dilation_y) {
            opq_put_line(patches, y < (uint32_t)patches->height ? input + y * line : NULL, x, end,
                         panel + 4 + row * depth, change);
        }
        panel += 4 + (uint32_t)(end - x) * patches->window_height * depth;
        count -= pixels;
        cursor->x = last == last_x ? -(int32_t)patches->left : last + stride;
        cursor->y += last == last_x ? patches->stride_y : 0;
    } while (count);
    *(opq_u32_t *)(void *)panel = 0;
}

OPQ_FUNCTION void opq_multiply_strips(const void *tile, const opq_block_t *block, void *out)
{
    const opq_conv_t *const conv = block->conv;
    const opq_patches_t *const patches = &conv->blocks.patches;
    const uint32_t advance = patches->depth * patches->window_height * patches->stride_x;
    const opq_u32_t *count = block->panel;
    opq_block_t strip;
    strip.stride = block->stride;
    strip.pitch = block->pitch;
    strip.conv = conv;
    strip.overlap = strip.pitch - advance;
    do {
        const uint32_t pixels = *count;
        strip.panel = count + 1;
        strip.count = pixels;
        strip.span = (pixels - 1) * strip.stride;
        conv->multiply_strip(tile, &strip, out);
        out = (uint8_t *)out + pixels * strip.stride;
        count += 1 + (pixels * advance + strip.overlap) / 4;
    } while (*count);
}

#endif
