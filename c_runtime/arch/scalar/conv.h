/* Convolution for cores without SIMD. A block of codes is a tile's rows by 32 / rows columns. A tile has
 * eight rows, two to a word, or four where levels or inputs are too large to share one. */
#ifndef OPQ_SCALAR_CONV_H
#define OPQ_SCALAR_CONV_H

#include "weights/pairs.h"
#include "arch/scalar/conv_tile.h"
#include "arch/scalar/conv_riscv.h"
#include "arch/scalar/conv_thumb.h"

OPQ_INLINE void opq_scalar_unpack(const opq_weights_t *weights, uint32_t number, const void *table,
                                  opq_u32_t *to, int bits, int mode, int rows)
{
    opq_pairs_t pairs = opq_pairs(weights, number, table, bits, mode);
    const uint32_t lowest = (uint32_t)weights->lowest * (rows == 8 ? 0x10001u : 1),
                   step = rows == 8 && mode == OPQ_TABLE ? 1 : (uint32_t)weights->step;
    for (uint32_t left = weights->tile_blocks; left;
         left--, to += 128 / rows, opq_next_block(&pairs, weights, bits, mode)) {
        uint32_t expanded[16];
        const uint32_t *const block = opq_block(&pairs, weights, expanded, mode);
        OPQ_UNROLL for (int index = 0; index < 16; index++)
        {
            const uint32_t pair = opq_pair(&pairs, block, index, bits, mode) * step;
            if (rows == 8) {
                to[index] = pair + lowest;
            } else {
                to[2 * index] = (pair & 0xFFFF) + lowest;
                to[2 * index + 1] = (pair >> 16) + lowest;
            }
        }
    }
}

OPQ_FUNCTION void opq_scalar_fill_header(const opq_conv_t *conv, uint32_t number, opq_scalar_header_t *header)
{
    const uint32_t rows = conv->blocks.tile_rows;
    const int32_t *const biases = conv->weights.biases + number * rows;
    const int16_t *const gains = conv->weights.gains + number * rows;
    uint32_t offset = 0;
    header->chunks = number * conv->chunks_pitch;
    for (const uint8_t *chunk = conv->chunks + header->chunks; *chunk; chunk++) {
        offset += 0x8000;
    }
    for (uint32_t index = 0; index < rows; index++) {
        header->multipliers[index] = opq_scalar_multiplier(gains[index]);
    }
    for (uint32_t index = 0; index < 4; index++) {
        const uint32_t low = (uint32_t)biases[rows == 8 ? 2 * index : index],
                       high = rows == 8 ? (uint32_t)biases[2 * index + 1] : 0;
        header->start.both[index] = low + (high << 16) - offset;
        header->start.high[index] = high;
    }
}

OPQ_INLINE void opq_scalar_decode(const opq_conv_t *conv, uint32_t number, const void *table, void *tile,
                                  int bits, int mode, int rows)
{
    opq_scalar_header_t *const header = tile;
    opq_scalar_unpack(&conv->weights, number, table, (void *)(header + 1), bits, mode, rows);
    opq_scalar_fill_header(conv, number, header);
}

#if !OPQ_HAS_THUMB_TILES && !OPQ_HAS_RISCV_TILES
#define OPQ_SCALAR_PIXELS 1

OPQ_INLINE void opq_scalar_sums(const void *x, const opq_lanes_t *start, const uint8_t *chunks,
                                opq_lanes_t *sums, uint32_t pitch, int input)
{
    const opq_u32_t *w = (const void *)(start + 1);
    (void)pitch;
    for (uint32_t column = 0; *chunks; chunks++, start = sums) {
        uint32_t words[4] = {0x8000, 0x8000, 0x8000, 0x8000};
        for (const uint32_t end = column + 4u * *chunks; column != end; column++, w += 4) {
            const uint32_t value = input == OPQ_SPARSE_BYTES
                                       ? ((const uint8_t *)x)[column]
                                       : (uint32_t)opq_load(x, column, input == OPQ_HALVES ? 2 : 1);
            OPQ_UNROLL for (int index = 0; index < 4; index++) { words[index] += w[index] * value; }
        }
        OPQ_UNROLL for (int index = 0; index < 4; index++)
        {
            sums->both[index] = start->both[index] + words[index];
            sums->high[index] = start->high[index] + (uint32_t)((int32_t)words[index] >> 16);
        }
    }
}
#endif

/* Half of all outputs may be below the range, so that case has no jump. */
OPQ_INLINE void opq_scalar_store(void *out, int row, uint32_t sum, int32_t multiplier, int32_t lowest,
                                 int bytes)
{
    int32_t value = opq_long_scale((int32_t)sum, multiplier);
    if (value < lowest) {
        value = lowest;
    }
    if (OPQ_RARELY(value > ~lowest)) {
        OPQ_HIDE(value);
        value = ~lowest;
    }
    opq_store(out, (uint32_t)row, value, bytes);
}

OPQ_INLINE void opq_scalar_multiply(const void *tile, const opq_block_t *block, void *out, int input,
                                    int ending)
{
    const opq_scalar_header_t *const header = tile;
    const uint8_t *const chunks = block->conv->chunks + header->chunks;
#if OPQ_HAS_THUMB_TILES
    opq_thumb_tile(input, ending)(&header->start, block, out, chunks);
#else
    const int rows = ending <= OPQ_SHARED_LONG ? 8 : 4, bytes = ending == OPQ_OWN_INT16 ? 2 : 1;
    const uint32_t pitch = block->pitch, stride = block->stride;
    const uint8_t *x = block->panel;
    for (uint32_t left = block->count; left; x += OPQ_SCALAR_PIXELS * pitch) {
        opq_lanes_t sums[OPQ_SCALAR_PIXELS];
        const opq_lanes_t *sum = sums, *const end =
                                           sums + (left < OPQ_SCALAR_PIXELS ? left : OPQ_SCALAR_PIXELS);
        int32_t multipliers[8], lowest = bytes == 1 ? INT8_MIN : INT16_MIN;
        opq_scalar_sums(x, &header->start, chunks, sums, pitch, input);
        left -= (uint32_t)(end - sums);
        OPQ_HIDE(lowest);
        OPQ_UNROLL for (int row = 0; row < rows; row++) { multipliers[row] = header->multipliers[row]; }
        do {
            OPQ_UNROLL for (int index = 0; index < 4; index++)
            {
                const uint32_t high = sum->high[index], both = sum->both[index];
                if (rows == 8) {
                    opq_scalar_store(out, 2 * index + 1, high, multipliers[2 * index + 1], lowest, 1);
                    opq_scalar_store(out, 2 * index, both - (high << 16), multipliers[2 * index], lowest, 1);
                } else {
                    opq_scalar_store(out, index, both, multipliers[index], lowest, bytes);
                }
            }
            out = (uint8_t *)out + stride;
        } while (++sum != end);
    }
#endif
}

#endif
