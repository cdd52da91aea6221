/* The dense micro-kernel for Helium. A block of codes is four rows by 32 columns. */
#ifndef OPQ_HELIUM_DENSE_H
#define OPQ_HELIUM_DENSE_H

#include "dense/dense.h"
#include "arch/helium/codes.h"

/* Adds 128 to each input. */
OPQ_INLINE void opq_helium_dense(const opq_weights_t *weights, uint32_t first, uint32_t count,
                                 const void *table, const void *x, uint32_t *sums, int bits, int gather)
{
    const uint8_t *block =
        (const uint8_t *)weights->codes + first * weights->tile_blocks * 16 * weights->bits;
    const uint8_t *const end = (const uint8_t *)x + 32 * weights->tile_blocks;
    if (gather == OPQ_GATHER_BYTES) table = weights->heights;
    for (; count; count--, sums += 4) {
        const uint8_t *in = x;
        uint32_t totals[4];
        totals[0] = totals[1] = totals[2] = totals[3] = 0; /* an initializer may call memset */
        do {
            OPQ_UNROLL for (int half = 0; half < 2; half++)
            {
#if OPQ_HAS_HELIUM
                const uint8x16_t values = vaddq_n_u8(opq_vector(in + 16 * half), 128);
                OPQ_UNROLL for (int row = 0; row < 4; row++)
                {
                    totals[row] = vmladavaq_u8(
                        totals[row], opq_helium_heights(block, table, 4 * half + row, bits, gather), values);
                    if (row % 2) __asm volatile("" : "+Te"(totals[row - 1]), "+Te"(totals[row]) : : "memory");
                }
#else
                OPQ_UNROLL for (int row = 0; row < 4; row++)
                {
                    for (int lane = 0; lane < 16; lane++)
                        totals[row] += opq_helium_height(block, table, 4 * half + row, lane, bits, gather) *
                                       (in[16 * half + lane] ^ 128u);
                }
#endif
            }
            block += 16 * bits, in += 32;
            OPQ_HIDE(block);
            OPQ_HIDE(in);
        } while (in != end);
        OPQ_UNROLL for (int row = 0; row < 4; row++) sums[row] = totals[row];
    }
}

#endif
