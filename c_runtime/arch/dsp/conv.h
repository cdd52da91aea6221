/* Decodes tiles for the Arm DSP micro-kernels. A block of codes is eight columns of each of a tile's rows. */
#ifndef OPQ_DSP_CONV_H
#define OPQ_DSP_CONV_H

#include "arch/dsp/conv_tile.h"
#include "weights/pairs.h"

/* Each half of a word holds the lowest level of one row, or with a `spacing`, of two. */
OPQ_INLINE uint32_t opq_lowest_halves(const opq_weights_t *weights, int spacing)
{
    return (uint32_t)(uint16_t)(weights->lowest * (spacing ? 1 + (1 << spacing) : 1)) * 0x10001u;
}

/* Four rows to three words a step, or without a `spacing`, to four. */
OPQ_INLINE void opq_unpack_four_rows(const opq_weights_t *weights, uint32_t number, const void *table,
                                     opq_u32_t *to, int bits, int mode, int spacing)
{
    opq_pairs_t pairs = opq_pairs(weights, number, table, bits, mode);
    const uint32_t lowest = opq_lowest_halves(weights, spacing);
    const uint32_t step = spacing && (mode == OPQ_TABLE || bits == 8) ? 1 : (uint32_t)weights->step;
    const int words = spacing ? 3 : 4;
    uint32_t left = weights->tile_blocks;
    do {
        uint32_t expanded[16];
        const uint32_t *const block = opq_block(&pairs, weights, expanded, mode);
        OPQ_UNROLL for (int index = 0; index < 4; index++, to += words)
        {
            uint32_t rows[4];
            opq_four_pairs(&pairs, block, index / 2 * 8 + index % 2, 2, rows, bits, mode);
            OPQ_UNROLL for (int word = 0; word < words; word++)
            {
                const uint32_t heights = spacing ? rows[word] + (rows[word + 1] << spacing) : rows[word];
                to[word] = opq_add_halves(heights * step, lowest);
            }
        }
        opq_next_block(&pairs, weights, bits, mode);
    } while (--left);
}

/* Two columns of a row, whose eight codes of up to five bits lie in `bits` bytes. */
OPQ_INLINE uint32_t opq_row_pair(const uint8_t *row, uint32_t word, const opq_u32_t *table, int index,
                                 int bits, int mode)
{
    const uint32_t codes =
        (bits == 5 && index == 3 ? opq_unaligned_word(row + 1) >> 22 : word >> 2 * bits * index) &
        ((1u << 2 * bits) - 1);
    return mode == OPQ_TABLE ? table[codes] : (codes | codes << (16 - bits)) & ((1u << bits) - 1) * 0x10001u;
}

OPQ_INLINE void opq_unpack_three_rows(const opq_weights_t *weights, uint32_t number, const void *table,
                                      opq_u32_t *to, int bits, int mode)
{
    const uint32_t lowest = opq_lowest_halves(weights, 10),
                   step = mode == OPQ_TABLE ? 1 : (uint32_t)weights->step;
    const uint32_t row_bytes = mode == OPQ_ANY ? weights->bits : (uint32_t)bits,
                   bytes = weights->tile_blocks * 3 * row_bytes;
    const uint8_t *block = (const uint8_t *)weights->codes + number * bytes, *const end = block + bytes;
    do {
        uint32_t words[3], expanded[12];
        if (mode == OPQ_ANY) {
            opq_expand_pairs(weights, weights->codes, 8 * (uint32_t)(block - (const uint8_t *)weights->codes),
                             12, expanded);
        } else {
            OPQ_UNROLL for (int row = 0; row < 3; row++)
            {
                words[row] = opq_unaligned_word(block + row * bits);
            }
        }
        OPQ_UNROLL for (int index = 0; index < 4; index++, to += 2)
        {
            uint32_t rows[3];
            OPQ_UNROLL for (int row = 0; row < 3; row++)
            {
                rows[row] = mode == OPQ_ANY
                                ? expanded[4 * row + index]
                                : opq_row_pair(block + row * bits, words[row], table, index, bits, mode);
            }
            OPQ_IN_ORDER();
            to[0] = opq_add_halves((rows[0] + (rows[1] << 10)) * step, lowest);
            to[1] = opq_add_halves((rows[1] + (rows[2] << 10)) * step, lowest);
        }
        block += 3 * row_bytes;
        OPQ_HIDE(block);
    } while (block != end);
}

/* What surrounds a tile's steps. */
OPQ_INLINE void opq_dsp_fill_stage(const opq_weights_t *weights, uint32_t number, opq_u32_t *starts,
                                   opq_i32_t *multipliers, int rows, int spacing)
{
    const int32_t *const biases = weights->biases + (uint32_t)rows * number;
    const int16_t *const gains = weights->gains + (uint32_t)rows * number;
    const int words = spacing ? rows - 1 : rows;
    uint32_t sums[5];
    OPQ_UNROLL for (int row = 0; row < rows; row++) { sums[row] = (uint32_t)biases[row]; }
    OPQ_UNROLL for (int word = 0; word < words; word++)
    {
        starts[word] = spacing ? sums[word] + (sums[word + 1] << spacing) : sums[word];
    }
    OPQ_UNROLL for (int row = 0; row < rows; row++) { multipliers[row] = opq_long_multiplier(gains[row]); }
}

OPQ_INLINE void opq_dsp_decode(const opq_conv_t *conv, uint32_t number, const void *table, void *tile,
                               int bits, int mode, int kind)
{
    const uint32_t words = (uint32_t)opq_dsp_words(kind);
    const int spacing = kind == OPQ_WIDE_ROWS ? 0 : opq_dsp_spacing(kind);
    opq_u32_t *const starts = tile;
    if (kind == OPQ_THREE_ROWS) {
        opq_unpack_three_rows(&conv->weights, number, table, starts + words, bits, mode);
    } else {
        opq_unpack_four_rows(&conv->weights, number, table, starts + words, bits, mode, spacing);
    }
    opq_dsp_fill_stage(&conv->weights, number, starts, opq_at(tile, words * (4 + conv->blocks.patches.pitch)),
                       opq_dsp_rows(kind), spacing);
}

#endif
