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
                                     opq_u32_t *to, uint32_t step, int bits, int mode, int spacing)
{
    opq_pairs_t pairs = opq_pairs(weights, number, table, bits, mode);
    const uint32_t lowest = opq_lowest_halves(weights, spacing);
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

/* The low half of a word, and above it the 16 bits from `apart` on: 8, 10, 12 or 16. */
OPQ_INLINE uint32_t opq_parted(uint32_t word, int apart)
{
#if OPQ_HAS_DSP
    if (apart == 10 || apart == 12) {
        if (apart == 10) {
            __asm("pkhbt %0, %0, %0, lsl #6" : "+r"(word));
        } else {
            __asm("pkhbt %0, %0, %0, lsl #4" : "+r"(word));
        }
        return word;
    }
#endif
    return apart == 16 ? word : opq_low_halves(word, word >> apart);
}

/* Two steps from the rows' bytes, which are indices as they are. All the loads then overlap. */
OPQ_INLINE void opq_look_up_bytes(opq_u32_t *to, const uint8_t *from, const opq_u32_t *table, uint32_t lowest)
{
    uint32_t rows[2][3];
    OPQ_UNROLL
    for (int index = 0; index < 6; index++) {
        rows[index / 3][index % 3] = from[4 * (index % 3) + index / 3];
    }
    OPQ_IN_ORDER();
    OPQ_UNROLL
    for (int index = 0; index < 6; index++) {
        rows[index / 3][index % 3] = table[rows[index / 3][index % 3]];
    }
    OPQ_IN_ORDER();
    opq_put_step(to, rows[0], 1, lowest, 2, 10);
    opq_put_step(to + 2, rows[1], 1, lowest, 2, 10);
}

/* `count` steps from bit `first` of the words at `from`, of rows that are `bits` bytes apart. Evenly spaced
 * codes are first parted between the halves of their word, so that one mask takes out two. */
OPQ_INLINE void opq_three_steps(opq_u32_t *to, const uint8_t *from, const opq_u32_t *table, uint32_t step,
                                uint32_t lowest, uint32_t mask, int first, int count, int bits, int mode)
{
    uint32_t words[3], rows[3];
    OPQ_UNROLL
    for (int row = 0; row < 3; row++) {
        words[row] = opq_unaligned_word(from + row * bits);
    }
    OPQ_IN_ORDER();
    OPQ_UNROLL
    for (int index = 0; index < count; index++) {
        OPQ_UNROLL
        for (int row = 0; row < 3; row++) {
            if (mode == OPQ_TABLE) {
                rows[row] = table[words[row] >> 2 * bits * index & ((1u << 2 * bits) - 1)];
            } else {
                words[row] = index ? words[row] : opq_parted(words[row], count * bits);
                rows[row] = words[row] >> (first + bits * index) & mask;
            }
        }
        OPQ_IN_ORDER();
        opq_put_step(to + 2 * index, rows, step, lowest, 2, 10);
    }
}

OPQ_INLINE void opq_unpack_three_rows(const opq_weights_t *weights, uint32_t number, const void *table,
                                      opq_u32_t *to, uint32_t step, int bits, int mode)
{
    const uint32_t lowest = opq_lowest_halves(weights, 10),
                   bytes = weights->tile_blocks * 3u * (uint32_t)bits;
    const uint8_t *from = (const uint8_t *)weights->codes + number * bytes, *const end = from + bytes;
    uint32_t mask = ((1u << bits) - 1) * 0x10001u;
    if (mode == OPQ_LINEAR) {
        OPQ_HIDE(mask);
    }
    do {
        if (bits == 4 && mode == OPQ_TABLE) {
            opq_look_up_bytes(to, from, table, lowest);
            opq_look_up_bytes(to + 4, from + 2, table, lowest);
        } else if (bits < 5) {
            opq_three_steps(to, from, table, step, lowest, mask, 0, 4, bits, mode);
        } else { /* a row's eight codes pass a word, so half come at a time */
            opq_three_steps(to, from, table, step, lowest, mask, 0, 2, bits, mode);
            opq_three_steps(to + 4, from + bits / 2, table, step, lowest, mask, bits % 2 * 4, 2, bits, mode);
        }
        from += 3 * bits;
        to += 8;
        OPQ_HIDE(from);
        OPQ_HIDE(to);
    } while (from != end);
}

/* Without `has_step`, the weights' step is 1. */
OPQ_INLINE void opq_dsp_unpack(const opq_weights_t *weights, uint32_t number, const void *table,
                               opq_u32_t *to, int bits, int mode, int has_step, int rows, int spacing)
{
    const uint32_t step = has_step ? (uint32_t)weights->step : 1;
    if (mode == OPQ_ANY) {
        opq_unpack_any(weights, number, to, (uint32_t)rows, spacing);
    } else if (rows == 3) {
        opq_unpack_three_rows(weights, number, table, to, step, bits, mode);
    } else {
        opq_unpack_four_rows(weights, number, table, to, step, bits, mode, spacing);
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
                               int bits, int mode, int has_step, int kind)
{
    const uint32_t words = (uint32_t)opq_dsp_words(kind);
    const int spacing = kind == OPQ_WIDE_ROWS ? 0 : opq_dsp_spacing(kind);
    opq_u32_t *const starts = tile;
    opq_dsp_unpack(&conv->weights, number, table, starts + words, bits, mode, has_step, opq_dsp_rows(kind),
                   spacing);
    opq_dsp_fill_stage(&conv->weights, number, starts,
                       opq_at(tile, words * (4 + (conv->blocks.patches.pitch << conv->reads_bytes))),
                       opq_dsp_rows(kind), spacing);
}

#endif
