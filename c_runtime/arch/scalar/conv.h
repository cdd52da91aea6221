/* int8 convolution for cores without SIMD. A block of codes is a tile's rows by 32 / rows columns. A tile has
 * eight rows, two to a word, or four where levels are too large to share one. */
#ifndef OPQ_SCALAR_CONV_H
#define OPQ_SCALAR_CONV_H

#include "conv/fast.h"
#include "weights/pairs.h"
#include "arch/scalar/conv_tile.h"

typedef struct {
    opq_conv_t conv;
    const uint8_t *chunks;
    uint32_t chunks_pitch; /* between the lists of neighbouring tiles */
} opq_scalar_conv_t;

OPQ_INLINE void opq_scalar_unpack(const opq_weights_t *weights, uint32_t tile, const void *table, void *out,
                                  int bits, int mode, int rows)
{
    opq_pairs_t pairs = opq_pairs(weights, tile, table, bits, mode);
    const uint32_t lowest = (uint32_t)weights->lowest * (rows == 8 ? 0x10001u : 1),
                   step = (uint32_t)weights->step;
    opq_u32_t *to = out;
    for (uint32_t left = weights->tile_blocks; left;
         left--, to += 128 / rows, opq_next_block(&pairs, weights, bits, mode)) {
        uint32_t expanded[16];
        const uint32_t *const block = opq_block(&pairs, weights, expanded, mode);
        OPQ_UNROLL for (int index = 0; index < 16; index++)
        {
            const uint32_t pair = opq_pair(&pairs, block, index, bits, mode) * (mode == OPQ_TABLE ? 1 : step);
            if (rows == 8)
                to[index] = pair + lowest;
            else
                to[2 * index] = (pair & 0xFFFF) + lowest, to[2 * index + 1] = (pair >> 16) + lowest;
        }
    }
}

OPQ_FUNCTION void opq_scalar_decode(const void *step, void *arena, uint32_t row, void *tile)
{
    const opq_scalar_conv_t *const scalar = step;
    const opq_conv_t *const conv = &scalar->conv;
    const int32_t *const biases = conv->weights.biases + row;
    const uint32_t rows = conv->blocks.tile_rows, number = rows == 8 ? row / 8 : row / 4;
    opq_scalar_header_t *const header = tile;
    uint32_t offset = 0;
    conv->unpack(&conv->weights, number, opq_at(arena, conv->table), header + 1);
    header->chunks = number * scalar->chunks_pitch;
    for (const uint8_t *chunk = scalar->chunks + header->chunks; *chunk; chunk++) offset += 0x8000;
    for (uint32_t index = 0; index < rows; index++)
        header->multipliers[index] = opq_multiplier(conv->weights.gains[row + index]);
    for (uint32_t index = 0; index < 4; index++) {
        const int32_t low = biases[rows == 8 ? 2 * index : index],
                      high = rows == 8 ? biases[2 * index + 1] : 0;
        header->start.both[index] = (uint32_t)low + ((uint32_t)high << 16) - offset;
        header->start.high[index] = high;
    }
}

OPQ_FUNCTION void opq_scalar_multiply(const opq_conv_t *conv, const void *tile, const void *panel,
                                      uint32_t count, int8_t *out, uint32_t stride)
{
    const opq_scalar_header_t *const header = tile;
    const uint8_t *const chunks = ((const opq_scalar_conv_t *)(const void *)conv)->chunks + header->chunks;
    const uint32_t pitch = conv->blocks.patches.pitch;
    const int8_t *x = panel;
    for (; count; x += OPQ_SCALAR_PIXELS * pitch) {
        opq_lanes_t sums[OPQ_SCALAR_PIXELS];
        const uint32_t pixels = count < OPQ_SCALAR_PIXELS ? count : OPQ_SCALAR_PIXELS;
        opq_scalar_tile(x, &header->start, chunks, sums, pitch);
        count -= pixels;
        for (const opq_lanes_t *sum = sums; sum != sums + pixels; sum++, out += stride) {
            if (conv->blocks.tile_rows == 8) {
                OPQ_UNROLL for (int index = 0; index < 4; index++)
                {
                    const int32_t high = sum->high[index],
                                  low = (int32_t)(sum->both[index] - ((uint32_t)high << 16));
                    out[2 * index] = opq_output(low, header->multipliers[2 * index]);
                    out[2 * index + 1] = opq_output(high, header->multipliers[2 * index + 1]);
                }
            } else {
                for (int index = 0; index < 4; index++)
                    out[index] = opq_output((int32_t)sum->both[index], header->multipliers[index]);
            }
        }
    }
}

OPQ_FUNCTION void opq_scalar_sweep(const void *step, void *arena, uint32_t row, const void *tile,
                                   uint32_t pixel, uint32_t count)
{
    opq_sweep(step, arena, row, tile, pixel, count, opq_scalar_multiply);
}

OPQ_FUNCTION void opq_scalar_conv(const opq_scalar_conv_t *step, void *arena)
{
    opq_fast_conv(&step->conv, arena, opq_scalar_decode, opq_scalar_sweep);
}

#endif
