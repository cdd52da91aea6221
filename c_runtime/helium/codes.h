/* Decodes 16 codes at a time. A block is eight vectors of codes in `bits` vectors: each byte lane is a
 * stream. */
#ifndef OPQ_HELIUM_CODES_H
#define OPQ_HELIUM_CODES_H

#include "weights.h"

#if OPQ_HAS_HELIUM
#include <arm_mve.h>

OPQ_INLINE uint8x16_t opq_helium_heights(const uint8_t *block, const uint8_t *heights, int index, int bits,
                                         int has_table)
{
    const int vector = bits * index / 8, shift = bits * index % 8;
    uint8x16_t codes = vldrbq_u8(block + 16 * vector) >> shift;
    if (shift + bits > 8) codes |= vldrbq_u8(block + 16 * vector + 16) << (8 - shift) % 8;
    if (shift + bits != 8) codes &= vdupq_n_u8((uint8_t)((1 << bits) - 1));
    return has_table ? vldrbq_gather_offset_u8(heights, codes) : codes;
}
#else
OPQ_INLINE uint32_t opq_helium_height(const uint8_t *block, const uint8_t *heights, int index, int lane,
                                      int bits, int has_table)
{
    const int vector = bits * index / 8, shift = bits * index % 8;
    uint32_t code = (uint32_t)block[16 * vector + lane] >> shift;
    if (shift + bits > 8) code |= (uint32_t)block[16 * vector + 16 + lane] << (8 - shift);
    code &= (1u << bits) - 1;
    return has_table ? heights[code] : code;
}
#endif

/* Decodes a tile to int8 levels. */
OPQ_INLINE void opq_helium_unpack(const opq_weights_t *weights, uint32_t tile, const void *table, void *out,
                                  int bits, int has_table)
{
    const uint8_t *block = (const uint8_t *)weights->codes + tile * weights->tile_blocks * 16 * weights->bits;
    const uint8_t *const heights = weights->heights;
    const uint8_t lowest = (uint8_t)weights->lowest, step = has_table ? 1 : (uint8_t)weights->step;
    uint8_t *to = out;
    (void)table;
    for (uint32_t left = weights->tile_blocks; left; left--, block += 16 * bits, to += 128) {
        OPQ_UNROLL for (int row = 0; row < 8; row++)
        {
#if OPQ_HAS_HELIUM
            const uint8x16_t found = opq_helium_heights(block, heights, row, bits, has_table);
            vstrbq_u8(to + 16 * row, vaddq_n_u8(has_table ? found : vmulq_n_u8(found, step), lowest));
#else
            for (int lane = 0; lane < 16; lane++)
                to[16 * row + lane] =
                    (uint8_t)(opq_helium_height(block, heights, row, lane, bits, has_table) * step + lowest);
#endif
        }
    }
}

#endif
