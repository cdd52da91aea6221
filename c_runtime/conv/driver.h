/* The loops of every convolution: gather a block of patches, then sweep it with each tile of weights. */
#ifndef OPQ_CONV_DRIVER_H
#define OPQ_CONV_DRIVER_H

#include "conv/patches.h"

typedef struct {
    opq_pack_t *pack;
    opq_patches_t patches;
    uint32_t input, output, panel, tiles; /* offsets in the arena */
    uint32_t cleared, cleared_bytes;      /* the panel, if its patches have columns to spare */
    uint32_t pixels, channels;
    uint32_t kept_bytes; /* of a tile, if all stay decoded; 0 if each block decodes them again */
    uint16_t block_pixels, tile_rows;
} opq_blocks_t;

/* Both callbacks get the step, which starts with its opq_blocks_t. */
typedef void opq_decode_tile_t(const void *step, void *arena, uint32_t row, void *tile);
typedef void opq_sweep_t(const void *step, void *arena, uint32_t row, const void *tile, uint32_t pixel,
                         uint32_t count);

/* A block is gathered before any of its outputs is written, so the output may overlap consumed input. */
OPQ_INLINE void opq_convolve(const opq_blocks_t *blocks, void *arena, opq_decode_tile_t *decode,
                             opq_sweep_t *sweep)
{
    opq_cursor_t cursor;
    cursor.y = -(int32_t)blocks->patches.top, cursor.x = -(int32_t)blocks->patches.left;
    opq_fill_run(opq_at(arena, blocks->cleared), 0, blocks->cleared_bytes, 1);
    for (uint32_t pixel = 0; pixel < blocks->pixels; pixel += blocks->block_pixels) {
        const uint32_t count = (uint32_t)opq_min(blocks->block_pixels, (int32_t)(blocks->pixels - pixel));
        uint8_t *tile = opq_at(arena, blocks->tiles);
        blocks->pack(&blocks->patches, opq_at(arena, blocks->input), &cursor, count,
                     opq_at(arena, blocks->panel));
        for (uint32_t row = 0; row < blocks->channels; row += blocks->tile_rows, tile += blocks->kept_bytes) {
            if (!pixel || !blocks->kept_bytes) decode(blocks, arena, row, tile);
            sweep(blocks, arena, row, tile, pixel, count);
        }
    }
}

#endif
