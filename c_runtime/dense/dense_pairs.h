/* The dense micro-kernel for 32-bit words. A block of codes is four rows by eight columns. */
#ifndef OPQ_DENSE_DENSE_PAIRS_H
#define OPQ_DENSE_DENSE_PAIRS_H

#include "dense/dense.h"
#include "weights/pairs.h"
#include "arch/thumb1/dense.h"

/* Without SIMD: the upper half of (a + 65536 * b) * (y + 65536 * x) is a * x + b * y, two products for one
 * multiply, if all are unsigned and heights have seven bits. With six, two such words can be added first. */
OPQ_INLINE uint32_t opq_crossed_products(uint32_t a, uint32_t even, uint32_t b, uint32_t odd, int bits,
                                         int mode)
{
    if (mode == OPQ_ANY)
        return (a & 0xFFFF) * (even >> 16) + (a >> 16) * (even & 0xFFFF) + (b & 0xFFFF) * (odd >> 16) +
               (b >> 16) * (odd & 0xFFFF);
    return bits == 7 || mode == OPQ_TABLE ? (a * even >> 16) + (b * odd >> 16) : (a * even + b * odd) >> 16;
}

/* Adds four columns of two rows: pairs `first` to `first` + 3. */
OPQ_INLINE void opq_dense_step(const opq_pairs_t *pairs, const uint32_t *block, int first, uint32_t even,
                               uint32_t odd, uint32_t *totals, int bits, int mode, int crossed)
{
    uint32_t found[4];
    if (crossed) {
        OPQ_UNROLL for (int row = 0; row < 2; row++)
        {
            found[0] = opq_pair(pairs, block, first + 2 * row, bits, mode),
            found[1] = opq_pair(pairs, block, first + 2 * row + 1, bits, mode);
            totals[row] += opq_crossed_products(found[0], even, found[1], odd, bits, mode);
            OPQ_HIDE(totals[row]);
        }
        return;
    }
    opq_four_pairs(pairs, block, first, 1, found, bits, mode);
    totals[0] = opq_dot_halves(found[1], odd, opq_dot_halves(found[0], even, totals[0]));
    totals[1] = opq_dot_halves(found[3], odd, opq_dot_halves(found[2], even, totals[1]));
    OPQ_HIDE(totals[0]);
    OPQ_HIDE(totals[1]);
}

/* Adds a word of inputs to all four rows. */
OPQ_INLINE void opq_dense_half(const opq_pairs_t *pairs, const uint32_t *block, int first, uint32_t word,
                               uint32_t *totals, int bits, int mode, int crossed)
{
    const uint32_t even = crossed ? (word ^ 0x80808080u) & 0x00FF00FFu : opq_signed_halves(word, 0);
    const uint32_t odd = crossed ? (word ^ 0x80808080u) >> 8 & 0x00FF00FFu : opq_signed_halves(word, 1);
    opq_dense_step(pairs, block, first, even, odd, totals, bits, mode, crossed);
    opq_dense_step(pairs, block, first + 4, even, odd, totals + 2, bits, mode, crossed);
}

/* Eight bits are too many to cross, but each code is a byte: a word is a row's columns 2, 3, 0 and 1. */
OPQ_INLINE void opq_dense_bytes(const uint32_t *block, const void *x, uint32_t *totals)
{
    OPQ_UNROLL for (int column = 0; column < 8; column++)
    {
        const uint8_t *const codes = (const uint8_t *)(block + column / 4 * 4) + (column % 4 ^ 2);
        const uint32_t value = (uint32_t)(((const int8_t *)x)[column] + 128);
        OPQ_UNROLL for (int row = 0; row < 4; row++)
        {
            totals[row] += codes[4 * row] * value;
            if (OPQ_IS_THUMB1) OPQ_HIDE(totals[row]);
        }
        OPQ_UNROLL for (int row = 0; row < 4; row++) OPQ_HIDE(totals[row]);
    }
}

/* `crossed` kernels add 128 to each input. */
OPQ_INLINE void opq_dense_pairs(const opq_weights_t *weights, uint32_t first, uint32_t count,
                                const void *table, const void *x, uint32_t *sums, int bits, int mode,
                                int crossed)
{
    opq_pairs_t pairs = opq_pairs(weights, first, table, bits, mode);
    const opq_u32_t *const end = (const opq_u32_t *)x + 2 * weights->tile_blocks;
    for (; count; count--, sums += 4) {
        const opq_u32_t *in = x;
        uint32_t totals[4];
        totals[0] = totals[1] = totals[2] = totals[3] = 0; /* an initializer may call memset */
#if OPQ_HAS_THUMB1_DENSE
        if (crossed && mode != OPQ_ANY && bits < 8) {
            opq_thumb1_dense_tile(&pairs, x, end, sums, bits, mode);
            continue;
        }
#endif
        do {
            uint32_t expanded[16];
            const uint32_t *const block = opq_block(&pairs, weights, expanded, mode);
            if (crossed && bits == 8) {
                opq_dense_bytes(block, in, totals);
            } else {
                opq_dense_half(&pairs, block, 0, in[0], totals, bits, mode, crossed);
                opq_dense_half(&pairs, block, 8, in[1], totals, bits, mode, crossed);
            }
            opq_next_block(&pairs, weights, bits, mode);
            in += 2;
            OPQ_HIDE(in);
        } while (in != end);
        OPQ_UNROLL for (int row = 0; row < 4; row++) sums[row] = totals[row];
    }
}

#endif
