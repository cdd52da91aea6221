/* Fixed-point convolution for any weights and any mix of int8 and int16: tiles of two rows by two pixels. */
#ifndef OPQ_CONV_GENERAL_H
#define OPQ_CONV_GENERAL_H

#include "conv/driver.h"
#include "weights/rows.h"

#if OPQ_HAS_HELIUM
#include <arm_mve.h>
#endif

typedef struct {
    opq_blocks_t blocks;
    opq_rows_t rows;
    uint8_t output_bytes;
} opq_general_conv_t;

OPQ_FUNCTION void opq_general_decode(const void *step, void *arena, uint32_t row, void *tile)
{
    const opq_general_conv_t *const conv = step;
    (void)arena;
    opq_decode_row(&conv->rows, row, tile);
    if (row + 1 < conv->blocks.channels) {
        opq_decode_row(&conv->rows, row + 1, opq_at(tile, conv->blocks.patches.pitch));
    }
}

/* Adds `count` words of two rows times two pixels to the sums. The second of each is `pitch` words on. */
OPQ_FUNCTION void opq_general_tile(const opq_u32_t *w, const opq_u32_t *x, uint32_t pitch, uint32_t count,
                                   int64_t *sums)
{
    uint32_t a = 0, b = 0, c = 0, d = 0;
#if OPQ_HAS_HELIUM
    for (; count >= 4; count -= 4, w += 4, x += 4) {
        const int16x8_t row0 = vldrhq_s16((const void *)w), row1 = vldrhq_s16((const void *)(w + pitch));
        const int16x8_t pixel0 = vldrhq_s16((const void *)x), pixel1 = vldrhq_s16((const void *)(x + pitch));
        a += (uint32_t)vmladavq_s16(row0, pixel0);
        b += (uint32_t)vmladavq_s16(row1, pixel0);
        c += (uint32_t)vmladavq_s16(row0, pixel1);
        d += (uint32_t)vmladavq_s16(row1, pixel1);
    }
#endif
    for (const opq_u32_t *w1 = w + pitch, *x1 = x + pitch, *const end = w + count; w != end;
         w++, w1++, x++, x1++) {
#if OPQ_HAS_DSP || OPQ_IS_THUMB1 /* which has no signed loads at a constant offset */
        const uint32_t row0 = *w, row1 = *w1, pixel0 = *x, pixel1 = *x1;
        a = opq_dot_halves(row0, pixel0, a);
        b = opq_dot_halves(row1, pixel0, b);
        c = opq_dot_halves(row0, pixel1, c);
        d = opq_dot_halves(row1, pixel1, d);
#else
        OPQ_UNROLL
        for (uint32_t half = 0; half < 2; half++) {
            const int32_t row0 = opq_load(w, half, 2), row1 = opq_load(w1, half, 2);
            const int32_t pixel0 = opq_load(x, half, 2), pixel1 = opq_load(x1, half, 2);
            a += (uint32_t)(row0 * pixel0);
            b += (uint32_t)(row1 * pixel0);
            c += (uint32_t)(row0 * pixel1);
            d += (uint32_t)(row1 * pixel1);
        }
#endif
    }
    sums[0] += (int32_t)a;
    sums[1] += (int32_t)b;
    sums[2] += (int32_t)c;
    sums[3] += (int32_t)d;
}

OPQ_FUNCTION void opq_general_sweep(const void *step, void *arena, uint32_t row, const void *tile,
                                    uint32_t pixel, uint32_t count)
{
    const opq_general_conv_t *const conv = step;
    const uint32_t channels = conv->blocks.channels, words = conv->blocks.patches.pitch / 4;
    const int32_t chunk = (int32_t)(conv->rows.chunk / 2);
    const opq_u32_t *const w = tile, *x = opq_at(arena, conv->blocks.panel);
    void *const output = opq_at(arena, conv->blocks.output);
    for (uint32_t done = 0; done < count; done += 2, x += 2 * words) {
        int64_t sums[4];
        int32_t zero = 0;
        OPQ_HIDE(zero); /* or this may call memset */
        sums[0] = sums[1] = sums[2] = sums[3] = zero;
        for (uint32_t at = 0; at < words; at += (uint32_t)chunk) {
            opq_general_tile(w + at, x + at, words, (uint32_t)opq_min(chunk, (int32_t)(words - at)), sums);
        }
        for (uint32_t index = 0; index < 4; index++) {
            const uint32_t channel = row + index % 2, offset = done + index / 2;
            if (channel < channels && offset < count) {
                const int32_t value = opq_rescale_row(&conv->rows, channel, sums[index]);
                opq_store(output, (pixel + offset) * channels + channel,
                          opq_saturate(value, conv->output_bytes), conv->output_bytes);
            }
        }
    }
}

OPQ_FUNCTION void opq_general_conv(const opq_general_conv_t *step, void *arena)
{
    opq_convolve(&step->blocks, arena, opq_general_decode, opq_general_sweep);
}

#endif
