/* The dense micro-kernel for Helium. A block of codes is four rows by 32 columns. */
#ifndef OPQ_HELIUM_DENSE_H
#define OPQ_HELIUM_DENSE_H

#include "dense.h"
#include "helium/codes.h"

OPQ_INLINE void opq_helium_dense_tile(const opq_weights_t *weights, uint32_t tile, const void *table,
                                      const void *x, uint32_t *sums, int bits, int has_table)
{
    const uint8_t *block = (const uint8_t *)weights->codes + tile * weights->tile_blocks * 16 * weights->bits;
    const uint8_t *const heights = weights->heights, *in = x, *const end = in + 32 * weights->tile_blocks;
    uint32_t totals[4] = {0};
    (void)table;
    do {
        OPQ_UNROLL for (int first = 0; first < 8; first += 4, in += 16)
        {
#if OPQ_HAS_HELIUM
            const uint8x16_t values = vaddq_n_u8(vldrbq_u8(in), 128);
            OPQ_UNROLL for (int row = 0; row < 4; row++) totals[row] = vmladavaq_u8(
                totals[row], opq_helium_heights(block, heights, first + row, bits, has_table), values);
#else
            OPQ_UNROLL for (int row = 0; row < 4; row++)
            {
                for (int lane = 0; lane < 16; lane++)
                    totals[row] += opq_helium_height(block, heights, first + row, lane, bits, has_table) *
                                   (in[lane] ^ 128u);
            }
#endif
        }
        block += 16 * bits;
    } while (in != end);
    OPQ_UNROLL for (int row = 0; row < 4; row++) sums[row] = totals[row];
}

#endif
