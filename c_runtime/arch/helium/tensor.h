/* Tensors times int16 values with Helium: a gather gives the levels of a block. */
#ifndef OPQ_HELIUM_TENSOR_H
#define OPQ_HELIUM_TENSOR_H

#include "tensors/codes.h"

#if OPQ_HAS_HELIUM
#include <arm_mve.h>

/* Up to 4 bits, from the table of pairs; or at 8 bits. */
OPQ_INLINE int16x8_t opq_block_levels(const uint8_t *block, const int16_t *levels, const opq_u32_t *table,
                                      uint32_t bits, int affine)
{
    uint32x4_t pairs;
    if (bits == 8) {
        const uint16x8_t codes = vldrbq_u16(block);
        return affine ? (int16x8_t)codes : vldrhq_gather_shifted_offset_s16(levels, codes);
    }
    if (bits == 4) {
        pairs = vldrbq_u32(block);
    } else {
        const int32x4_t shifts = (int32x4_t){0, -2, -4, -6} * (int32_t)bits;
        const uint32_t word = block[0] | (uint32_t)block[1] << 8 | (bits == 3 ? (uint32_t)block[2] << 16 : 0);
        pairs = vshlq_u32(vdupq_n_u32(word), shifts) & ((1u << 2 * bits % 32) - 1);
    }
    return (int16x8_t)vldrwq_gather_shifted_offset_u32((const uint32_t *)table, pairs);
}

/* An opq_dot_int_t. Rows past the last repeat the first. */
OPQ_INLINE void opq_helium_dot(const uint8_t *block, uint32_t blocks, uint32_t stride, uint32_t rows,
                               const int16_t *levels, const opq_u32_t *table, int32_t *sums, uint32_t bits,
                               int affine)
{
    const opq_u32_t *in = table - 4 * blocks;
    const uint8_t *codes[4];
    int32_t totals[4];
    OPQ_UNROLL
    for (uint32_t row = 0; row < 4; row++) {
        codes[row] = block + (row < rows ? row : 0) * stride;
        totals[row] = 0;
    }
    do {
        const int16x8_t x = vldrhq_s16((const int16_t *)in);
        OPQ_UNROLL
        for (int row = 0; row < 4; row++) {
            totals[row] =
                vmladavaq_s16(totals[row], opq_block_levels(codes[row], levels, table, bits, affine), x);
            codes[row] += bits;
            __asm volatile("" : "+Te"(totals[row]), "+l"(codes[row]));
        }
    } while ((in += 4) != table);
    OPQ_UNROLL
    for (int row = 0; row < 4; row++) {
        sums[row] = totals[row];
    }
}
#endif

#endif
