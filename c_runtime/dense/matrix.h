/* A matrix that multiplies one vector, for dense and recurrent layers. Each weight is used once, so it goes
 * from its code to the sum undecoded. Inputs meet heights instead of levels, and spare columns have height 0.
 * Sums wrap: only a row's whole sum has to fit 32 bits. */
#ifndef OPQ_DENSE_MATRIX_H
#define OPQ_DENSE_MATRIX_H

#include "core/halves.h"
#include "dense/outputs.h"
#include "weights/codes.h"

typedef struct opq_matrix opq_matrix_t;

typedef struct {
    const opq_matrix_t *matrix;
    void *table;
    const void *x;
    uint32_t blocks; /* of codes, for each tile */
    int32_t total;   /* of the values of x */
} opq_matvec_t;

/* A micro-kernel: sums height * x for each row of at least one tile of four rows. */
typedef void opq_tiles_t(const opq_matvec_t *matvec, const uint32_t *codes, uint32_t tiles, uint32_t *sums);

struct opq_matrix {
    opq_weights_t weights;
    opq_tiles_t *batch, *rest; /* for OPQ_BATCH_ROWS rows, and for fewer */
    void (*fill_table)(const opq_weights_t *weights, opq_u32_t *table); /* or NULL */
    uint32_t table;                                                     /* in the arena */
    uint32_t columns, tile_words;
    int32_t most_inputs; /* 65535 over the greatest height */
};

/* The total, plus the eight unsigned bytes of two words. */
OPQ_INLINE uint32_t opq_add_bytes(uint32_t a, uint32_t b, uint32_t total)
{
#if OPQ_HAS_DSP
    __asm("usada8 %0, %1, %3, %0\n usada8 %0, %2, %3, %0" : "+&r"(total) : "r"(a), "r"(b), "r"(0));
    return total;
#else
    const uint32_t mask = 0x00FF00FFu;
    return total + (((a & mask) + (a >> 8 & mask) + (b & mask) + (b >> 8 & mask)) * 0x10001u >> 16);
#endif
}

/* Of at least one word-aligned value. */
OPQ_INLINE int32_t opq_total(const void *x, uint32_t count, int bytes)
{
    uint32_t total = 0;
#if OPQ_HAS_HELIUM
    if (bytes == 1) {
        __asm("dlstp.8 lr, %2\n 1: vldrb.8 q0, [%1], #16\n vaddva.s8 %0, q0\n letp lr, 1b"
              : "+Te"(total), "+r"(x)
              : "r"(count)
              : "lr", "q0", "memory");
    } else {
        __asm("dlstp.16 lr, %2\n 1: vldrh.16 q0, [%1], #16\n vaddva.s16 %0, q0\n letp lr, 1b"
              : "+Te"(total), "+r"(x)
              : "r"(count)
              : "lr", "q0", "memory");
    }
#else
    uint32_t column = 0;
    for (const opq_u32_t *word = x; (bytes == 1 || OPQ_HAS_DSP) && count - column >= 8 / (uint32_t)bytes;
         column += 8 / (uint32_t)bytes, word += 2) {
        const uint32_t a = word[0], b = word[1];
        total = bytes == 1 ? opq_add_bytes(a ^ 0x80808080u, b ^ 0x80808080u, total)
                           : opq_dot_halves(a, 0x10001u, opq_dot_halves(b, 0x10001u, total));
    }
    total -= bytes == 1 ? 128 * column : 0;
    for (; column != count; column++) {
        total += (uint32_t)opq_load(x, column, bytes);
    }
#endif
    return (int32_t)total;
}

OPQ_INLINE void opq_start_matvec(opq_matvec_t *matvec, const opq_matrix_t *matrix, void *arena)
{
    void *const table = opq_at(arena, matrix->table);
    matvec->matrix = matrix;
    matvec->table = table;
    matvec->blocks = matrix->weights.tile_blocks;
    if (matrix->fill_table) {
        matrix->fill_table(&matrix->weights, table);
    }
}

OPQ_INLINE const uint32_t *opq_tile_codes(const opq_matrix_t *matrix, uint32_t row)
{
    return (const uint32_t *)matrix->weights.codes + row / 4 * matrix->tile_words;
}

/* Up to a batch of rows, from a multiple of four. A row's sum of levels is then sum * step + total * lowest.
 */
OPQ_INLINE void opq_sum_rows(const opq_matvec_t *matvec, uint32_t row, uint32_t count, uint32_t *sums)
{
    const opq_matrix_t *const matrix = matvec->matrix;
    (count == OPQ_BATCH_ROWS ? matrix->batch : matrix->rest)(matvec, opq_tile_codes(matrix, row),
                                                             (count + 3) / 4, sums);
}

/* The smallest micro-kernel, for any width and any heights. Codes run column by column, eight to a block. */
OPQ_INLINE void opq_any_tiles(const opq_matvec_t *matvec, const uint32_t *codes, uint32_t tiles,
                              uint32_t *sums, int input_bytes)
{
    const uint8_t *const heights = matvec->matrix->weights.heights;
    const uint32_t bits = matvec->matrix->weights.bits, columns = 8 * matvec->blocks;
    for (uint32_t position = 0; tiles; tiles--, sums += 4) {
        uint32_t totals[4], found[4];
        totals[0] = totals[1] = totals[2] = totals[3] = 0; /* an initializer may call memset */
        uint32_t column = 0;
        do {
            const uint32_t x = (uint32_t)opq_load(matvec->x, column, input_bytes);
            opq_four_heights(codes, position, bits, heights, found);
            OPQ_UNROLL
            for (int row = 0; row < 4; row++) {
                totals[row] += found[row] * x;
            }
            position += 4 * bits;
        } while (++column != columns);
        OPQ_UNROLL
        for (int row = 0; row < 4; row++) {
            sums[row] = totals[row];
        }
    }
}

#endif
