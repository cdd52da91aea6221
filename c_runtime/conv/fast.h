/* What the int8 convolutions of every instruction set share. */
#ifndef OPQ_CONV_FAST_H
#define OPQ_CONV_FAST_H

#include "conv/driver.h"
#include "weights/weights.h"

typedef struct {
    opq_blocks_t blocks;
    opq_weights_t weights;
    opq_unpack_t *unpack;
    void (*fill_table)(const opq_weights_t *weights, opq_u32_t *table); /* or NULL */
    uint32_t table, bounce;                                             /* offsets in the arena */
} opq_conv_t;

/* Multiplies `count` patches by a decoded tile, and writes all the tile's rows for each, `stride` apart. */
typedef void opq_multiply_t(const opq_conv_t *conv, const void *tile, const void *panel, uint32_t count,
                            int8_t *out, uint32_t stride);

/* A last tile with rows to spare goes through the bounce buffer. */
OPQ_INLINE void opq_sweep(const opq_conv_t *conv, void *arena, uint32_t row, const void *tile, uint32_t pixel,
                          uint32_t count, opq_multiply_t *multiply)
{
    const uint32_t channels = conv->blocks.channels, rows = conv->blocks.tile_rows, left = channels - row;
    int8_t *out = opq_at(arena, conv->blocks.output + pixel * channels + row);
    int8_t *bounce = opq_at(arena, conv->bounce);
    multiply(conv, tile, opq_at(arena, conv->blocks.panel), count, left < rows ? bounce : out,
             left < rows ? rows : channels);
    if (left >= rows) return;
    for (uint32_t channel = 0; channel < left; channel++)
        for (uint32_t index = 0; index < count; index++)
            out[index * channels + channel] = bounce[index * rows + channel];
}

OPQ_INLINE void opq_fast_conv(const opq_conv_t *conv, void *arena, opq_decode_tile_t *decode,
                              opq_sweep_t *sweep)
{
    if (conv->fill_table) conv->fill_table(&conv->weights, opq_at(arena, conv->table));
    opq_convolve(&conv->blocks, arena, decode, sweep);
}

#endif
