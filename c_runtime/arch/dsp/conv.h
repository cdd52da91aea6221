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

/* A step's words, from a pair of heights for each row. */
OPQ_INLINE void opq_put_step(opq_u32_t *to, const uint32_t *rows, uint32_t step, uint32_t lowest, int words,
                             int spacing)
{
    OPQ_UNROLL
    for (int word = 0; word < words; word++) {
        const uint32_t heights = spacing ? rows[word] + (rows[word + 1] << spacing) : rows[word];
        to[word] = opq_add_halves(heights * step, lowest);
        OPQ_IN_ORDER();
    }
}

/* OPQ_ANY, for every kind of tile. Three rows come with eight codes of each in turn, and four with two. */
OPQ_FUNCTION void opq_unpack_any(const opq_weights_t *weights, uint32_t number, opq_u32_t *to, uint32_t rows,
                                 int spacing)
{
    const uint32_t lowest = opq_lowest_halves(weights, spacing), step = (uint32_t)weights->step;
    const uint32_t next_row = rows == 3 ? 4 : 1, next_step = 5 - next_row,
                   factor = spacing ? step << spacing : 0;
    const uint32_t block = 8 * rows * weights->bits, length = block * weights->tile_blocks;
    for (uint32_t position = number * length, end = position + length; position != end; position += block) {
        uint32_t pairs[17];
        opq_expand_pairs(weights, weights->codes, position, 4 * rows, pairs);
        pairs[16] = 0;
        for (const uint32_t *first = pairs; first != pairs + 4 * next_step; first += next_step) {
            const uint32_t *pair = first;
            for (uint32_t left = spacing ? rows - 1 : rows; left; left--, pair += next_row) {
                *to++ = opq_add_halves(pair[0] * step + pair[next_row] * factor, lowest);
            }
        }
    }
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
        OPQ_UNROLL
        for (int index = 0; index < 4; index++, to += words) {
            uint32_t rows[4];
            if (bits == 8 && spacing == 8) { /* the first and last words are stored as they are wanted */
                const uint32_t first = pairs.block[2 * index], last = pairs.block[2 * index + 1];
                rows[0] = first;
                rows[1] = (first >> 8 & pairs.mask) + ((last & pairs.mask) << 8);
                rows[2] = last;
                opq_put_step(to, rows, 1, lowest, 3, 0);
            } else {
                opq_four_pairs(&pairs, 4 * index, rows, bits, mode);
                opq_put_step(to, rows, step, lowest, words, spacing);
            }
        }
        opq_next_block(&pairs, bits);
    } while (--left);
}

/* Two columns of a row, from the codes in `word`. */
OPQ_INLINE uint32_t opq_row_pair(uint32_t word, const opq_u32_t *table, uint32_t mask, int index, int bits,
                                 int mode)
{
    return mode == OPQ_TABLE ? table[word >> 2 * bits * index & ((1u << 2 * bits) - 1)]
                             : word >> bits * index & mask;
}

/* `count` steps from the words at `from`, of rows that are `bits` bytes apart. Evenly spaced codes are first
 * parted between the halves of their word, so that one mask takes out two. */
OPQ_INLINE void opq_three_steps(opq_u32_t *to, const uint8_t *from, uint32_t shift, const opq_u32_t *table,
                                uint32_t step, uint32_t lowest, uint32_t mask, int count, int bits, int mode)
{
    uint32_t words[3], rows[4];
    OPQ_UNROLL
    for (int row = 0; row < 3; row++) {
        words[row] = opq_unaligned_word(from + row * bits) >> shift;
        if (mode == OPQ_LINEAR) {
            words[row] = opq_low_halves(words[row], words[row] >> count * bits);
        }
    }
    OPQ_UNROLL
    for (int index = 0; index < count; index++) {
        OPQ_UNROLL
        for (int row = 0; row < 3; row++) {
            rows[row] = opq_row_pair(words[row], table, mask, index, bits, mode);
        }
        OPQ_IN_ORDER();
        opq_put_step(to + 2 * index, rows, step, lowest, 2, 10);
    }
}

OPQ_INLINE void opq_unpack_three_rows(const opq_weights_t *weights, uint32_t number, const void *table,
                                      opq_u32_t *to, int bits, int mode)
{
    const uint32_t lowest = opq_lowest_halves(weights, 10),
                   step = mode == OPQ_TABLE ? 1 : (uint32_t)weights->step;
    const uint32_t bytes = weights->tile_blocks * 3u * (uint32_t)bits;
    const uint8_t *from = (const uint8_t *)weights->codes + number * bytes, *const end = from + bytes;
    uint32_t is_second = 0, mask = ((1u << bits) - 1) * 0x10001u;
    if (mode == OPQ_LINEAR) {
        OPQ_HIDE(mask);
    }
    do {
        if (bits < 5) {
            opq_three_steps(to, from, 0, table, step, lowest, mask, 4, bits, mode);
            from += 3 * bits;
            to += 8;
        } else { /* a row's eight codes pass a word, so half come at a time */
            opq_three_steps(to, from, bits % 2 ? 4 * is_second : 0, table, step, lowest, mask, 2, bits, mode);
            from += is_second ? 3 * bits - bits / 2 : bits / 2;
            is_second ^= 1;
            to += 4;
        }
        OPQ_HIDE(from);
        OPQ_HIDE(to);
    } while (from != end);
}

OPQ_INLINE void opq_dsp_unpack(const opq_weights_t *weights, uint32_t number, const void *table,
                               opq_u32_t *to, int bits, int mode, int rows, int spacing)
{
    if (mode == OPQ_ANY) {
        opq_unpack_any(weights, number, to, (uint32_t)rows, spacing);
    } else if (rows == 3) {
        opq_unpack_three_rows(weights, number, table, to, bits, mode);
    } else {
        opq_unpack_four_rows(weights, number, table, to, bits, mode, spacing);
    }
}

/* What surrounds a tile's steps. */
OPQ_INLINE void opq_dsp_fill_stage(const opq_weights_t *weights, uint32_t number, opq_u32_t *starts,
                                   opq_i32_t *multipliers, int rows, int spacing)
{
    const int16_t *gains = weights->gains + (uint32_t)rows * number;
    const int words = spacing ? rows - 1 : rows;
    uint32_t sums[5];
    OPQ_UNROLL
    for (int row = 0; row < rows; row++) {
        sums[row] = (uint32_t)opq_bias(weights, (uint32_t)rows * number + (uint32_t)row);
    }
    OPQ_UNROLL
    for (int word = 0; word < words; word++) {
        OPQ_HIDE(sums[word]); /* or this may call memmove */
        starts[word] = spacing ? sums[word] + (sums[word + 1] << spacing) : sums[word];
    }
    for (const opq_i32_t *const end = multipliers + rows; multipliers != end; multipliers++) {
        *multipliers = opq_long_multiplier(*gains++);
        OPQ_HIDE(gains);
    }
}

OPQ_INLINE void opq_dsp_decode(const opq_conv_t *conv, uint32_t number, const void *table, void *tile,
                               int bits, int mode, int kind)
{
    const uint32_t words = (uint32_t)opq_dsp_words(kind);
    const int spacing = kind == OPQ_WIDE_ROWS ? 0 : opq_dsp_spacing(kind);
    opq_u32_t *const starts = tile;
    opq_dsp_unpack(&conv->weights, number, table, starts + words, bits, mode, opq_dsp_rows(kind), spacing);
    opq_dsp_fill_stage(&conv->weights, number, starts, opq_at(tile, words * (4 + conv->blocks.patches.pitch)),
                       opq_dsp_rows(kind), spacing);
}

#endif
