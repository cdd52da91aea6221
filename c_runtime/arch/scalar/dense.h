/* The dense micro-kernels for cores without SIMD. A block is eight planes, each two pairs of heights. */
#ifndef OPQ_SCALAR_DENSE_H
#define OPQ_SCALAR_DENSE_H

#include "arch/thumb1/dense.h"
#include "arch/thumb1/dense_skipping.h"
#include "dense/matrix.h"
#include "dense/planes.h"

typedef struct {
    const uint32_t *block;
    const opq_u32_t *table;
    uint32_t mask, plane, words[8];
} opq_block_reader_t;

OPQ_INLINE void opq_start_reader(opq_block_reader_t *reader, const opq_matvec_t *matvec,
                                 const uint32_t *codes, int bits, int has_table)
{
    reader->block = codes;
    reader->table = matvec->table;
    reader->mask = ((1u << bits) - 1) * 0x10001u;
    if (!has_table) {
        OPQ_HIDE(reader->mask);
    }
}

/* Planes must be taken in order. Words are loaded a plane early, since a core may stall on a load's result.
 */
OPQ_INLINE void opq_take_plane(opq_block_reader_t *reader, int plane, int bits, int has_table)
{
    const int width = bits << has_table, stored = plane >> has_table;
    if (!has_table || plane % 2 == 0) {
        OPQ_UNROLL
        for (int word = 0; word < bits; word++) {
            if (word >= (stored ? opq_words_before(stored + 1, width) : 0) &&
                word < opq_words_before(stored + 2, width)) {
                reader->words[word] = reader->block[word];
            }
        }
        OPQ_IN_ORDER();
        reader->plane = opq_plane(reader->words, stored, width);
    }
}

/* The heights of the next plane: bytes 0 and 2, then 1 and 3. */
OPQ_INLINE void opq_take_pairs(opq_block_reader_t *reader, int plane, uint32_t *pairs, int bits,
                               int has_table)
{
    opq_take_plane(reader, plane, bits, has_table);
    OPQ_UNROLL
    for (int index = 0; index < 2; index++) {
        pairs[index] =
            has_table ? reader->table[reader->plane >> (plane % 2 * 16 + index * 8) & ((1u << 2 * bits) - 1)]
                      : reader->plane >> 8 * index & reader->mask;
    }
}

OPQ_INLINE void opq_add_to_sum(uint32_t *sum, uint32_t value)
{
    *sum += value;
#if OPQ_HAS_ASSEMBLY
    __asm volatile("" : : "r"(*sum)); /* or the compiler gathers the terms, and runs out of registers */
#endif
}

/* For int8 inputs, to which it adds 128, and heights up to 128. A plane is four columns of a row.
 * The upper half of (a + 65536 b) (y + 65536 x) is a x + b y: two products for one multiply. Each is at most
 * 128 * 255, so nothing carries. With heights below 64, two such words can be added first. */
OPQ_INLINE void opq_crossed_tiles(const opq_matvec_t *matvec, const uint32_t *codes, uint32_t tiles,
                                  uint32_t *sums, int bits, int has_table)
{
    const opq_u32_t *const end = (const opq_u32_t *)matvec->x + 2 * matvec->blocks;
    opq_block_reader_t reader;
    opq_start_reader(&reader, matvec, codes, bits, has_table);
    for (; tiles; tiles--, sums += 4) {
#if OPQ_HAS_THUMB1_DENSE
        opq_thumb1_dense_tile(&reader.block, has_table ? (uintptr_t)reader.table : reader.mask, matvec->x,
                              end, sums, bits, has_table, 0);
#else
        const opq_u32_t *in = matvec->x;
        uint32_t totals[4], pairs[2], even = 0, odd = 0;
        totals[0] = totals[1] = totals[2] = totals[3] = 0; /* an initializer may call memset */
        do {
            const uint32_t words[2] = {in[0], in[1]};
            OPQ_UNROLL
            for (int plane = 0; plane < 8; plane++) {
                if (plane % 4 == 0) {
                    const uint32_t word = words[plane / 4] ^ 0x80808080u;
                    even = word & 0x00FF00FFu;
                    odd = word >> 8 & 0x00FF00FFu;
                }
                opq_take_pairs(&reader, plane, pairs, bits, has_table);
                const uint32_t a = pairs[0] * even, b = pairs[1] * odd;
                opq_add_to_sum(totals + plane % 4,
                               has_table || bits > 6 ? (a >> 16) + (b >> 16) : (a + b) >> 16);
            }
            reader.block += bits;
            in += 2;
            OPQ_HIDE(reader.block);
        } while (in != end);
        OPQ_UNROLL
        for (int row = 0; row < 4; row++) {
            sums[row] = totals[row];
        }
#endif
    }
}

/* For any inputs and heights. A plane is a column of four rows. Each row takes the heights from its own
 * upwards unmasked, and at the end loses what the rows above it added. */
OPQ_INLINE void opq_plain_tiles(const opq_matvec_t *matvec, const uint32_t *codes, uint32_t tiles,
                                uint32_t *sums, int bits, int has_table, int input_bytes)
{
    const uint8_t *const end = (const uint8_t *)matvec->x + 8 * (uint32_t)input_bytes * matvec->blocks;
    opq_block_reader_t reader;
    opq_start_reader(&reader, matvec, codes, bits, has_table);
    reader.mask = bits == 8 ? UINT32_MAX : reader.mask * 0x101;
    for (; tiles; tiles--, sums += 4) {
        uint32_t totals[4];
#if OPQ_HAS_THUMB1_DENSE
        opq_thumb1_dense_tile(&reader.block, has_table ? (uintptr_t)reader.table : reader.mask, matvec->x,
                              end, totals, bits, has_table, input_bytes);
#else
        const uint8_t *in = matvec->x;
        totals[0] = totals[1] = totals[2] = totals[3] = 0; /* an initializer may call memset */
        do {
            OPQ_UNROLL
            for (int plane = 0; plane < 8; plane++) {
                const uint32_t x = (uint32_t)opq_load(in, (uint32_t)plane, input_bytes);
                uint32_t pairs[2];
                if (has_table) {
                    opq_take_pairs(&reader, plane, pairs, bits, has_table);
                } else {
                    opq_take_plane(&reader, plane, bits, has_table);
                    pairs[0] = reader.plane & reader.mask;
                    pairs[1] = pairs[0] >> 8;
                }
                OPQ_UNROLL
                for (int row = 0; row < 2; row++) {
                    opq_add_to_sum(totals + row + 2, (pairs[row] >> 16) * x);
                    opq_add_to_sum(totals + row, pairs[row] * x);
                }
            }
            reader.block += bits;
            in += 8 * input_bytes;
            OPQ_HIDE(reader.block);
        } while (in != end);
#endif
        OPQ_UNROLL
        for (int row = 0; row < 4; row++) {
            const int above = has_table ? 2 : 1;
            sums[row] = totals[row] - (row + above < 4 ? totals[(row + above) % 4] << 8 * above : 0);
        }
    }
}

/* For a whole batch of rows and int8 inputs, to which it adds 128. A block is
 * one column, so the zeros of a rectified input cost no products. A register sums two rows in its halves.
 * Their sums are at most the greatest height times the inputs' total, and they are emptied before that passes
 * 65535. */
OPQ_INLINE void opq_skipping_tiles(const opq_matvec_t *matvec, const uint32_t *codes, uint32_t tiles,
                                   uint32_t *sums, int bits, int has_table)
{
    const uint8_t *in = matvec->x, *const end = in + matvec->matrix->columns;
    const int32_t most = matvec->matrix->most_inputs;
    opq_block_reader_t reader;
    (void)tiles;
    opq_start_reader(&reader, matvec, codes, bits, has_table);
    OPQ_UNROLL
    for (int row = 0; row < 16; row++) {
        sums[2 * row] = sums[2 * row + 1] = 0;
        OPQ_IN_ORDER(); /* or this becomes memset */
    }
#if OPQ_HAS_THUMB1_DENSE
    opq_thumb1_skipping_tiles(codes, has_table ? (uintptr_t)reader.table : reader.mask, in, end, most, sums,
                              bits, has_table);
#else
    do {
        int32_t room = most;
        uint32_t halves[16], pairs[2];
        OPQ_UNROLL
        for (int pair = 0; pair < 16; pair++) {
            halves[pair] = 0;
        }
        do {
            const uint32_t x = *in ^ 128u;
            if (x) {
                if ((room -= (int32_t)x) < 0) {
                    break;
                }
                OPQ_UNROLL
                for (int plane = 0; plane < 8; plane++) {
                    opq_take_pairs(&reader, plane, pairs, bits, has_table);
                    opq_add_to_sum(halves + 2 * plane, pairs[0] * x);
                    opq_add_to_sum(halves + 2 * plane + 1, pairs[1] * x);
                }
            }
            reader.block += bits;
        } while (++in != end);
        OPQ_UNROLL
        for (int pair = 0; pair < 16; pair++) {
            uint32_t *const sum = sums + pair / 2 * 4 + pair % 2;
            sum[0] += halves[pair] & 0xFFFF;
            sum[2] += halves[pair] >> 16;
            OPQ_IN_ORDER();
        }
    } while (in != end);
#endif
}

#endif
