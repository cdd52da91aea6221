/* int8 convolution for Arm DSP. A block of codes is four rows by eight columns. */
#ifndef OPQ_DSP_CONV_H
#define OPQ_DSP_CONV_H

#include "conv/fast.h"
#include "arch/dsp/conv_tile.h"
#include "weights/pairs.h"

OPQ_INLINE void opq_dsp_unpack(const opq_weights_t *weights, uint32_t tile, const void *table, void *out,
                               int bits, int mode)
{
    opq_pairs_t pairs = opq_pairs(weights, tile, table, bits, mode);
    const uint32_t lowest = (uint32_t)(uint16_t)(257 * weights->lowest) * 0x10001u,
                   step = (uint32_t)weights->step;
    opq_u32_t *to = out;
    for (uint32_t left = weights->tile_blocks; left;
         left--, to += 8, opq_next_block(&pairs, weights, bits, mode)) {
        uint32_t expanded[16];
        const uint32_t *const block = opq_block(&pairs, weights, expanded, mode);
        OPQ_UNROLL for (int word = 0; word < 8; word += 2)
        {
            uint32_t rows[4];
            opq_four_pairs(&pairs, block, word / 4 * 8 + word / 2 % 2, 2, rows, bits, mode);
            to[word] = opq_add_halves((rows[0] + (rows[1] << 8)) * (mode == OPQ_TABLE ? 1 : step), lowest);
            to[word + 1] =
                opq_add_halves((rows[2] + (rows[3] << 8)) * (mode == OPQ_TABLE ? 1 : step), lowest);
        }
    }
}

OPQ_INLINE void opq_dsp_fill_stage(const opq_weights_t *weights, uint32_t row, opq_i32_t *even_biases,
                                   opq_dsp_footer_t *footer, int doubled)
{
    const int32_t *const biases = weights->biases + row, factor = 1 << doubled;
    const int16_t *const gains = weights->gains + row;
    even_biases[0] = biases[0] * factor, footer->odd_biases[0] = biases[1] * factor;
    even_biases[1] = biases[2] * factor, footer->odd_biases[1] = biases[3] * factor;
    for (uint32_t index = 0; index < 4; index++)
        footer->multipliers[index] = opq_long_multiplier(gains[index]) >> doubled;
}

OPQ_FUNCTION void opq_dsp_decode(const void *step, void *arena, uint32_t row, void *tile)
{
    const opq_conv_t *const conv = step;
    conv->unpack(&conv->weights, row / 4, opq_at(arena, conv->table), opq_at(tile, 8));
    opq_dsp_fill_stage(&conv->weights, row, tile, opq_at(tile, 8 + 2 * conv->blocks.patches.pitch), 0);
}

/* An odd last pixel has a stride of zero: its partner's output is stored first, and overwritten. */
OPQ_FUNCTION void opq_dsp_multiply(const opq_conv_t *conv, const void *tile, const void *panel,
                                   uint32_t count, int8_t *out, uint32_t stride)
{
    const uint32_t pitch = conv->blocks.patches.pitch, last = count - 1;
    if (count % 2)
        opq_dsp_tile(tile, (const uint8_t *)panel + last * pitch, pitch, 1, out + last * stride, 0);
    if (count > 1) opq_dsp_tile(tile, panel, pitch, count / 2, out, stride);
}

OPQ_FUNCTION void opq_dsp_sweep(const void *step, void *arena, uint32_t row, const void *tile, uint32_t pixel,
                                uint32_t count)
{
    opq_sweep(step, arena, row, tile, pixel, count, opq_dsp_multiply);
}

OPQ_FUNCTION void opq_dsp_conv(const opq_conv_t *step, void *arena)
{
    opq_fast_conv(step, arena, opq_dsp_decode, opq_dsp_sweep);
}

#endif
