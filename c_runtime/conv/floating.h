/* Float convolution: tiles of four rows by four pixels, each sum added in the order of its row. */
#ifndef OPQ_CONV_FLOATING_H
#define OPQ_CONV_FLOATING_H

#include "conv/driver.h"
#include "weights/rows_float.h"

typedef struct {
    opq_blocks_t blocks;
    opq_float_rows_t rows;
    float low, high;
} opq_float_conv_t;

OPQ_FUNCTION void opq_float_decode(const void *step, void *arena, uint32_t row, void *tile)
{
    const opq_float_conv_t *const conv = step;
    (void)arena;
    for (uint32_t index = 0; index < 4 && row + index < conv->blocks.channels; index++) {
        opq_decode_float_row(&conv->rows, row + index, (opq_f32_t *)tile + index * conv->rows.columns);
    }
}

/* Rows past the last repeat it, and so store its output again. */
OPQ_INLINE void opq_float_tile(const opq_float_conv_t *conv, uint32_t row, const opq_f32_t *tile,
                               const opq_f32_t *x, opq_f32_t *out, uint32_t pixels)
{
    const uint32_t columns = conv->rows.columns, channels = conv->blocks.channels, last = channels - 1 - row;
    const opq_f32_t *w[4], *patch[4], *const end = x + columns;
    float sums[4][4];
    OPQ_UNROLL
    for (uint32_t r = 0; r < 4; r++) {
        const uint32_t used = r < last ? r : last;
        w[r] = tile + used * columns;
        OPQ_UNROLL
        for (uint32_t p = 0; p < pixels; p++) {
            sums[r][p] = conv->rows.biases[row + used];
        }
    }
    OPQ_UNROLL
    for (uint32_t p = 0; p < pixels; p++) {
        patch[p] = x + p * columns;
    }
    do {
        float weights[4], values[4], products[4];
        OPQ_UNROLL
        for (uint32_t r = 0; r < 4; r++) {
            weights[r] = *w[r]++;
        }
        OPQ_UNROLL
        for (uint32_t p = 0; p < pixels; p++) {
            values[p] = *patch[p]++;
        }
        OPQ_UNROLL
        for (uint32_t p = 0; p < pixels; p++) {
            OPQ_UNROLL
            for (uint32_t r = 0; r < 4; r++) {
                products[r] = opq_product(weights[r], values[p]);
            }
            OPQ_UNROLL
            for (uint32_t r = 0; r < 4; r++) {
                sums[r][p] += products[r];
            }
        }
    } while (patch[0] != end);
    OPQ_UNROLL
    for (uint32_t p = 0; p < pixels; p++) {
        OPQ_UNROLL
        for (uint32_t r = 0; r < 4; r++) {
            out[p * channels + (r < last ? r : last)] = sums[r][p];
        }
    }
}

OPQ_FUNCTION void opq_float_sweep(const void *step, void *arena, uint32_t row, const void *tile,
                                  uint32_t pixel, uint32_t count)
{
    const opq_float_conv_t *const conv = step;
    const uint32_t columns = conv->rows.columns, channels = conv->blocks.channels;
    const opq_f32_t *const w =
        conv->rows.bits == 32 ? (const opq_f32_t *)conv->rows.codes + row * columns : tile;
    const opq_f32_t *const x = opq_at(arena, conv->blocks.panel);
    opq_f32_t *const out = (opq_f32_t *)opq_at(arena, conv->blocks.output) + pixel * channels + row;
    uint32_t done = 0;
    for (; done + 4 <= count; done += 4) {
        opq_float_tile(conv, row, w, x + done * columns, out + done * channels, 4);
    }
    for (; done < count; done++) {
        opq_float_tile(conv, row, w, x + done * columns, out + done * channels, 1);
    }
}

OPQ_FUNCTION void opq_float_conv(const opq_float_conv_t *step, void *arena)
{
    const float low = step->low, high = step->high;
    opq_f32_t *out = opq_at(arena, step->blocks.output);
    opq_convolve(&step->blocks, arena, opq_float_decode, opq_float_sweep);
    for (uint32_t left = step->blocks.pixels * step->blocks.channels; left; left--, out++) {
        *out = opq_clampf(*out, low, high);
    }
}

#endif
