/* Convolution with small integer levels, on any of the micro-kernels. */
#ifndef OPQ_CONV_FAST_H
#define OPQ_CONV_FAST_H

#include "conv/driver.h"
#include "weights/weights.h"

typedef struct opq_conv opq_conv_t;

/* A block of patches. Assembly knows the order of these members. */
typedef struct {
    const void *panel;
    uint32_t stride; /* bytes from one pixel's outputs to the next one's */
    uint32_t span;   /* and from the first pixel's to the last one's */
    uint32_t pitch;  /* bytes of a patch */
    const opq_conv_t *conv;
    uint32_t count;
    uint32_t overlap; /* bytes that a patch shares with the next; the DSP kernels take none */
} opq_block_t;

/* Decodes a tile of rows, with their biases and gains, into the order that a micro-kernel reads. */
typedef void opq_decode_t(const opq_conv_t *conv, uint32_t number, const void *table, void *tile);
/* The micro-kernel, which writes all the tile's rows for each patch. */
typedef void opq_multiply_t(const void *tile, const opq_block_t *block, void *out);

struct opq_conv {
    opq_blocks_t blocks;
    opq_weights_t weights;
    opq_decode_t *decode;
    opq_multiply_t *multiply;
    opq_multiply_t *multiply_strip;                                     /* see conv/strips.h */
    void (*fill_table)(const opq_weights_t *weights, opq_u32_t *table); /* or NULL */
    const uint8_t *chunks;                                              /* see arch/scalar/conv_tile.h */
    uint32_t table, bounce;                                             /* offsets in the arena */
    uint32_t chunks_pitch;
    uint8_t output_bytes;
    uint8_t shift;          /* see arch/helium/conv.h */
    uint8_t places_outputs; /* whether the panel says where each patch's outputs go */
    uint8_t reads_bytes;    /* see arch/dsp/conv_tile.h */
};

/* The last tile ends on the last channel, so it may repeat rows of the one before. */
OPQ_INLINE void opq_sweep_tiles(const opq_conv_t *conv, void *arena, const opq_block_t *block, uint8_t *out,
                                int decodes)
{
    const uint32_t tile_bytes = (uint32_t)conv->blocks.tile_rows * conv->output_bytes;
    uint8_t *tile = opq_at(arena, conv->blocks.tiles), *const last = out + block->stride - tile_bytes;
    opq_decode_t *const decode = decodes ? conv->decode : NULL;
    const uint32_t kept_bytes = conv->blocks.kept_bytes;
    for (uint32_t number = 0;; tile += kept_bytes) {
        if (decode) {
            decode(conv, number++, opq_at(arena, conv->table), tile);
        }
        conv->multiply(tile, block, out);
        if ((out += tile_bytes) > last) {
            if (out == last + tile_bytes) {
                break;
            }
            out = last;
        }
    }
}

/* A layer with fewer channels than a tile has rows goes through the bounce buffer. */
OPQ_FUNCTION void opq_fast_conv(const opq_conv_t *step, void *arena)
{
    const opq_blocks_t *const blocks = &step->blocks;
    const uint32_t pixel_bytes = blocks->channels * step->output_bytes;
    const int bounces = blocks->channels < blocks->tile_rows;
    opq_cursor_t cursor;
    opq_block_t block;
    block.panel = opq_at(arena, blocks->panel);
    block.stride = bounces ? (uint32_t)blocks->tile_rows * step->output_bytes : pixel_bytes;
    block.pitch = blocks->patches.pitch;
    block.conv = step;
    block.overlap = 0;
    if (step->fill_table) {
        step->fill_table(&step->weights, opq_at(arena, step->table));
    }
    opq_start_blocks(blocks, arena, &cursor);
    for (uint32_t pixel = 0; pixel < blocks->pixels; pixel += block.count) {
        uint8_t *const out = opq_at(arena, blocks->output + (step->places_outputs ? 0 : pixel * pixel_bytes));
        uint8_t *const bounce = opq_at(arena, step->bounce);
        block.count = opq_gather_block(blocks, arena, &cursor, pixel);
        block.span = (block.count - 1) * block.stride;
        opq_sweep_tiles(step, arena, &block, bounces ? bounce : out, !pixel || !blocks->kept_bytes);
        for (uint32_t byte = 0; bounces && byte < pixel_bytes; byte++) {
            for (uint32_t index = 0, count = block.count, stride = block.stride; index < count; index++) {
                out[index * pixel_bytes + byte] = bounce[index * stride + byte];
            }
        }
    }
}

#endif
