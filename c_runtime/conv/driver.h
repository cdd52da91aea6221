/* The loops of every convolution: gather a block of patches, then sweep it with each tile of weights. */
#ifndef OPQ_CONV_DRIVER_H
#define OPQ_CONV_DRIVER_H

#include "conv/patches.h"

typedef struct {
    opq_pack_t *pack;
    opq_patches_t patches;
    uint32_t input, output, panel, tiles; /* offsets in the arena */
    uint32_t cleared_bytes;               /* of the panel, if its patches have columns to spare */
    uint32_t pixels, channels;
    uint32_t kept_bytes; /* of a tile, if all stay decoded; 0 if each block decodes them again */
    uint16_t block_pixels, tile_rows;
} opq_blocks_t;

OPQ_INLINE void opq_start_blocks(const opq_blocks_t *blocks, void *arena, opq_cursor_t *cursor)
{
    cursor->y = -(int32_t)blocks->patches.top;
    cursor->x = -(int32_t)blocks->patches.left;
    opq_fill_run(opq_at(arena, blocks->panel), 0, blocks->cleared_bytes, 1);
}

/* Fills the panel with the block that starts at `pixel`, and returns its pixels. That is done before any of
 * the block's outputs is written, so the output may overlap consumed input. */
OPQ_INLINE uint32_t opq_gather_block(const opq_blocks_t *blocks, void *arena, opq_cursor_t *cursor,
                                     uint32_t pixel)
{
    const uint32_t count = (uint32_t)opq_min(blocks->block_pixels, (int32_t)(blocks->pixels - pixel));
    blocks->pack(&blocks->patches, opq_at(arena, blocks->input), cursor, count, opq_at(arena, blocks->panel));
    return count;
}

/* Both callbacks get the step, which starts with its opq_blocks_t. */
typedef void opq_decode_tile_t(const void *step, void *arena, uint32_t row, void *tile);
typedef void opq_sweep_t(const void *step, void *arena, uint32_t row, const void *tile, uint32_t pixel,
                         uint32_t count);

OPQ_INLINE void opq_convolve(const opq_blocks_t *blocks, void *arena, opq_decode_tile_t *decode,
                             opq_sweep_t *sweep)
{
    opq_cursor_t cursor;
    opq_start_blocks(blocks, arena, &cursor);
    for (uint32_t pixel = 0; pixel < blocks->pixels; pixel += blocks->block_pixels) {
        const uint32_t count = opq_gather_block(blocks, arena, &cursor, pixel);
        uint8_t *tile = opq_at(arena, blocks->tiles);
        for (uint32_t row = 0; row < blocks->channels; row += blocks->tile_rows, tile += blocks->kept_bytes) {
            if (!pixel || !blocks->kept_bytes) {
                decode(blocks, arena, row, tile);
            }
            sweep(blocks, arena, row, tile, pixel, count);
        }
    }
}

#endif
