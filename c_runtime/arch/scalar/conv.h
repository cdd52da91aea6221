/* Convolution for cores without SIMD. A block of codes is a tile's rows by 32 / rows columns. A tile has
 * eight rows, two to a word, or four where levels or inputs are too large to share one. */
#ifndef OPQ_SCALAR_CONV_H
#define OPQ_SCALAR_CONV_H

#include "weights/pairs.h"
#include "arch/scalar/conv_tile.h"
#include "arch/scalar/conv_riscv.h"
#include "arch/scalar/conv_thumb.h"

/* Two rows of a column, from their heights times the step. */
OPQ_INLINE opq_u32_t *opq_put_pair(opq_u32_t *to, uint32_t pair, uint32_t lowest, int rows)
{
    if (rows == 8) {
        *to++ = pair + lowest;
    } else {
        *to++ = (pair & 0xFFFF) + lowest;
        *to++ = (pair >> 16) + lowest;
    }
    return to;
}

OPQ_INLINE void opq_scalar_unpack(const opq_weights_t *weights, uint32_t number, const void *table,
                                  opq_u32_t *to, int bits, int mode, int rows)
{
    opq_pairs_t pairs = opq_pairs(weights, number, table, bits, mode);
    const int has_levels = rows == 8 && mode == OPQ_TABLE; /* from opq_fill_level_table */
    const uint32_t lowest = has_levels ? 0 : (uint32_t)weights->lowest * (rows == 8 ? 0x10001u : 1);
    const uint32_t step = has_levels ? 1 : (uint32_t)weights->step;
    uint32_t left = weights->tile_blocks;
    do {
        if (mode == OPQ_ANY) {
            uint32_t expanded[16];
            opq_expand_pairs(weights, pairs.block, 0, 16, expanded);
            for (const uint32_t *pair = expanded; pair != expanded + 16; pair += 2) {
                to = opq_put_pair(opq_put_pair(to, pair[0] * step, lowest, rows), pair[1] * step, lowest,
                                  rows);
                OPQ_HIDE(pair);
            }
        } else {
            OPQ_UNROLL
            for (int index = 0; index < 16; index += 2) {
                const uint32_t a = opq_pair(&pairs, index, bits, mode),
                               b = opq_pair(&pairs, index + 1, bits, mode);
                to = opq_put_pair(opq_put_pair(to, a * step, lowest, rows), b * step, lowest, rows);
            }
        }
        opq_next_block(&pairs, mode == OPQ_ANY ? weights->bits : bits);
    } while (--left);
}

OPQ_INLINE void opq_scalar_start(opq_lanes_t *start, const void *biases, uint32_t row, uint32_t rows,
                                 uint32_t offset, int is_short)
{
    for (uint32_t index = 0; index < 4; index++) {
        const uint32_t low = (uint32_t)opq_bias_in(biases, row++, is_short);
        const uint32_t high = rows == 8 ? (uint32_t)opq_bias_in(biases, row++, is_short) : 0;
        start->both[index] = low + (high << 16) - offset;
        start->high[index] = high;
    }
}

OPQ_INLINE void opq_scalar_fill_header(const opq_conv_t *conv, uint32_t number, opq_scalar_header_t *header,
                                       uint32_t rows)
{
    const int16_t *const gains = conv->weights.gains + number * rows;
    uint32_t offset = 0;
    header->chunks = number * conv->chunks_pitch;
    for (const uint8_t *chunk = conv->chunks + header->chunks; *chunk; chunk++) {
        offset += 0x8000;
    }
    for (uint32_t index = 0; index < rows; index++) {
        header->multipliers[index] = opq_scalar_multiplier(gains[index]);
    }
    if (conv->weights.has_short_biases) {
        opq_scalar_start(&header->start, conv->weights.biases, number * rows, rows, offset, 1);
    } else {
        opq_scalar_start(&header->start, conv->weights.biases, number * rows, rows, offset, 0);
    }
}

/* Decoders of every width share these. */
OPQ_FUNCTION void opq_fill_shared_header(const opq_conv_t *conv, uint32_t number, opq_scalar_header_t *header)
{
    opq_scalar_fill_header(conv, number, header, 8);
}

OPQ_FUNCTION void opq_fill_own_header(const opq_conv_t *conv, uint32_t number, opq_scalar_header_t *header)
{
    opq_scalar_fill_header(conv, number, header, 4);
}

OPQ_INLINE void opq_scalar_decode(const opq_conv_t *conv, uint32_t number, const void *table, void *tile,
                                  int bits, int mode, int rows)
{
    opq_scalar_header_t *const header = tile;
    opq_scalar_unpack(&conv->weights, number, table, (void *)(header + 1), bits, mode, rows);
    (rows == 8 ? opq_fill_shared_header : opq_fill_own_header)(conv, number, header);
}

#if !OPQ_HAS_THUMB_TILES && !OPQ_HAS_RISCV_TILES
OPQ_INLINE void opq_scalar_sums(const void *x, const opq_lanes_t *start, const uint8_t *chunks,
                                opq_lanes_t *sums, int input)
{
    const opq_u32_t *w = (const void *)(start + 1);
    for (uint32_t column = 0; *chunks; chunks++, start = sums) {
        uint32_t words[4] = {0x8000, 0x8000, 0x8000, 0x8000};
        for (const uint32_t end = column + 4u * *chunks; column != end; column++, w += 4) {
            const uint32_t value = input == OPQ_SPARSE_BYTES
                                       ? ((const uint8_t *)x)[column]
                                       : (uint32_t)opq_load(x, column, input == OPQ_HALVES ? 2 : 1);
            OPQ_UNROLL
            for (int index = 0; index < 4; index++) {
                words[index] += w[index] * value;
            }
        }
        OPQ_UNROLL
        for (int index = 0; index < 4; index++) {
            sums->both[index] = start->both[index] + words[index];
            sums->high[index] = start->high[index] + (uint32_t)((int32_t)words[index] >> 16);
        }
    }
}

OPQ_INLINE void opq_scalar_store(void *out, int row, uint32_t sum, int32_t multiplier, int bytes)
{
    opq_store(out, (uint32_t)row, opq_saturate(opq_long_scale((int32_t)sum, multiplier), bytes), bytes);
}
#endif

OPQ_INLINE void opq_scalar_multiply(const void *tile, const opq_block_t *block, void *out, int input,
                                    int ending)
{
    const opq_scalar_header_t *const header = tile;
    const uint8_t *const chunks = block->conv->chunks + header->chunks;
#if OPQ_HAS_THUMB_TILES
    opq_thumb_tile(input, ending)(&header->start, block, out, chunks);
#elif OPQ_HAS_RISCV_TILES
    void (*const loop)(void) = input == OPQ_SIGNED_BYTES   ? opq_signed_chunk
                               : input == OPQ_SPARSE_BYTES ? opq_sparse_chunk
                                                           : opq_halves_chunk;
    (ending == OPQ_OWN_INT16  ? opq_own_int16_tile
     : ending == OPQ_OWN_INT8 ? opq_own_int8_tile
                              : opq_shared_tile)(&header->start, block, out, chunks, loop);
#else
    for (uint32_t pixel = 0; pixel < block->count; pixel++) {
        void *const to = opq_at(out, pixel * block->stride);
        opq_lanes_t sums;
        opq_scalar_sums((const uint8_t *)block->panel + pixel * (block->pitch - block->overlap),
                        &header->start, chunks, &sums, input);
        OPQ_UNROLL
        for (int index = 0; index < 4; index++) {
            const uint32_t high = sums.high[index], both = sums.both[index];
            if (ending == OPQ_OWN_INT8 || ending == OPQ_OWN_INT16) {
                opq_scalar_store(to, index, both, header->multipliers[index], ending == OPQ_OWN_INT8 ? 1 : 2);
            } else {
                opq_scalar_store(to, 2 * index, both - (high << 16), header->multipliers[2 * index], 1);
                opq_scalar_store(to, 2 * index + 1, high, header->multipliers[2 * index + 1], 1);
            }
        }
    }
#endif
}

#endif
