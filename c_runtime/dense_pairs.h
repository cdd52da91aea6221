/* The dense micro-kernel for 32-bit words. A block of codes is four rows by eight columns. */
#ifndef OPQ_DENSE_PAIRS_H
#define OPQ_DENSE_PAIRS_H

#include "dense.h"
#include "pairs.h"

/* Without SIMD: the upper half of (a + 65536 * b) * (y + 65536 * x) is a * x + b * y: two products for one
 * multiply. With heights up to 64, two such words can be added before their halves overflow. */
OPQ_INLINE uint32_t opq_crossed_products(uint32_t a, uint32_t even, uint32_t b, uint32_t odd, int bits,
                                         int mode)
{
    if (mode == OPQ_ANY || bits == 8)
        return (a & 0xFFFF) * (even >> 16) + (a >> 16) * (even & 0xFFFF) + (b & 0xFFFF) * (odd >> 16) +
               (b >> 16) * (odd & 0xFFFF);
    return bits == 7 || mode == OPQ_TABLE ? (a * even >> 16) + (b * odd >> 16) : (a * even + b * odd) >> 16;
}

OPQ_INLINE void opq_dense_pairs(const opq_weights_t *weights, uint32_t tile, const void *table, const void *x,
                                uint32_t *sums, int bits, int mode, int crossed)
{
    opq_pairs_t pairs = opq_pairs(weights, tile, table, bits, mode);
    const opq_u32_t *in = x, *const end = in + 2 * weights->tile_blocks;
    uint32_t totals[4] = {0};
    do {
        uint32_t expanded[16];
        const uint32_t *const block = opq_next_block(&pairs, weights, expanded, bits, mode);
        OPQ_UNROLL for (int first = 0; first < 16; first += 8)
        {
            const uint32_t word = *in++ ^ 0x80808080u;
            const uint32_t even = word & 0x00FF00FFu, odd = word >> 8 & 0x00FF00FFu;
            OPQ_UNROLL for (int row = 0; row < 4; row++)
            {
                const uint32_t a = opq_pair(&pairs, block, first + 2 * row, bits, mode);
                const uint32_t b = opq_pair(&pairs, block, first + 2 * row + 1, bits, mode);
                if (crossed)
                    totals[row] += opq_crossed_products(a, even, b, odd, bits, mode);
                else
                    totals[row] = opq_dot_halves(b, odd, opq_dot_halves(a, even, totals[row]));
            }
        }
    } while (in != end);
    OPQ_UNROLL for (int row = 0; row < 4; row++) sums[row] = totals[row];
}

#endif
