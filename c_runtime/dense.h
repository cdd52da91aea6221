/* A dense layer on one int8 vector. Each weight is used once, so it goes from its code to the sum undecoded.
 * Inputs are made unsigned, by adding 128, and meet heights instead of levels. Spare columns have height 0.
 */
#ifndef OPQ_DENSE_H
#define OPQ_DENSE_H

#include "halves.h"
#include "weights.h"

/* Sums height * (x + 128) for each of a tile's four rows. */
typedef void opq_dense_tile_t(const opq_weights_t *weights, uint32_t tile, const void *table, const void *x,
                              uint32_t *sums);

typedef struct {
    opq_weights_t weights;
    opq_dense_tile_t *tile;
    void (*fill_table)(const opq_weights_t *weights, opq_u32_t *table); /* or NULL */
    uint32_t input, output, table;                                      /* offsets in the arena */
    uint32_t columns, rows;
    uint8_t output_bytes;
} opq_dense_t;

OPQ_INLINE uint32_t opq_unsigned_total(const int8_t *x, uint32_t count)
{
    const int8_t *const end = x + count;
    uint32_t total = 0;
    for (uint32_t left = count / 4; left; left--, x += 4) {
        const uint32_t word = *(const opq_u32_t *)(const void *)x ^ 0x80808080u;
#if OPQ_HAS_DSP
        __asm("usada8 %0, %1, %2, %0" : "+r"(total) : "r"(word), "r"(0));
#else
        total += ((word & 0x00FF00FFu) + (word >> 8 & 0x00FF00FFu)) * 0x10001u >> 16;
#endif
    }
    while (x != end) total += (uint32_t)(*x++ + 128);
    return total;
}

OPQ_FUNCTION void opq_dense(const opq_dense_t *step, void *arena)
{
    const opq_weights_t *const weights = &step->weights;
    const int8_t *const x = opq_at(arena, step->input);
    const uint32_t base = (uint32_t)weights->lowest * opq_unsigned_total(x, step->columns), rows = step->rows;
    void *const table = opq_at(arena, step->table), *const out = opq_at(arena, step->output);
    if (step->fill_table) step->fill_table(weights, table);
    for (uint32_t row = 0; row < rows;) {
        uint32_t sums[4];
        step->tile(weights, row / 4, table, x, sums);
        do {
            const uint32_t sum =
                sums[row % 4] * (uint32_t)weights->step + base + (uint32_t)weights->biases[row];
            const int32_t value = opq_scale((int32_t)sum, opq_multiplier(weights, row));
            if (step->output_bytes == 1)
                opq_store(out, row, opq_saturate(value, 1), 1);
            else
                opq_store(out, row, opq_saturate(value, 2), 2);
        } while (++row % 4 && row < rows);
    }
}

#endif
