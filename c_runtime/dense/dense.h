/* A dense layer on one vector. Each weight is used once, so it goes from its code to the sum undecoded.
 * Inputs meet heights instead of levels, and spare columns have height 0. */
#ifndef OPQ_DENSE_DENSE_H
#define OPQ_DENSE_DENSE_H

#include "core/halves.h"
#include "weights/weights.h"

#if OPQ_HAS_HELIUM
#include <arm_mve.h>
#endif

#define OPQ_DENSE_BATCH 32

/* Sums height * (x + input_offset) for each row of `count` tiles of four. */
typedef void opq_dense_tiles_t(const opq_weights_t *weights, uint32_t first, uint32_t count,
                               const void *table, const void *x, uint32_t *sums);

typedef struct {
    opq_weights_t weights;
    opq_dense_tiles_t *tiles;
    void (*fill_table)(const opq_weights_t *weights, opq_u32_t *table); /* or NULL */
    uint32_t input, output, table, bytes;                               /* offsets in the arena */
    uint32_t columns, rows;
    uint8_t input_offset, output_bytes;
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

OPQ_INLINE void opq_dense_outputs(const opq_weights_t *weights, const uint32_t *sums, uint32_t base,
                                  uint32_t row, uint32_t count, void *out, int bytes)
{
    const int32_t *biases = weights->biases + row;
    const int16_t *gains = weights->gains + row;
    const uint32_t step = (uint32_t)weights->step;
    uint8_t *to = opq_at(out, row * (uint32_t)bytes);
#if OPQ_HAS_HELIUM
    for (; bytes == 1 && count >= 4; count -= 4, sums += 4, biases += 4, gains += 4, to += 4) {
        const int32x4_t four = vldrhq_s32(gains),
                        multipliers = vshlq_s32(vshrq_n_s32(four, 4), 20 - (four & 15));
        int32x4_t values = vmlaq_n_s32(vaddq_n_s32(vldrwq_s32(biases), (int32_t)base),
                                       vldrwq_s32((const int32_t *)sums), (int32_t)step);
        values = vminq_s32(vmaxq_s32(vmulhq_s32(values, multipliers), vdupq_n_s32(-128)), vdupq_n_s32(127));
        vstrbq_s32((int8_t *)to, values);
    }
#endif
    for (const uint32_t *const end = sums + count; sums != end; to += bytes) {
        const uint32_t sum = *sums++, bias = (uint32_t)*biases++;
        const int32_t multiplier = opq_multiplier(*gains++);
        opq_store(to, 0, opq_saturate(opq_scale((int32_t)(sum * step + base + bias), multiplier), bytes),
                  bytes);
    }
}

/* An int16 input is split into its high and low bytes, and each goes through the int8 micro-kernel. */
OPQ_INLINE void opq_dense(const opq_dense_t *step, void *arena, int input_bytes)
{
    const opq_weights_t *const weights = &step->weights;
    const uint32_t columns = step->columns, excess = (128u - step->input_offset) * columns;
    int8_t *const low = opq_at(arena, input_bytes == 1 ? step->input : step->bytes);
    int8_t *const high = input_bytes == 1 ? NULL : low + (columns + 3) / 4 * 4;
    void *const table = opq_at(arena, step->table), *const out = opq_at(arena, step->output);
    uint32_t base = 0;
    if (input_bytes == 2) {
        const opq_i16_t *const x = opq_at(arena, step->input);
        for (uint32_t column = 0; column < columns; column++) {
            const int32_t value = x[column];
            low[column] = (int8_t)((value & 0xFF) - 128), high[column] = (int8_t)(value >> 8);
        }
        base = (opq_unsigned_total(high, columns) - excess) << 8;
    }
    base = (base + opq_unsigned_total(low, columns) - excess) * (uint32_t)weights->lowest;
    if (step->fill_table) step->fill_table(weights, table);
    for (uint32_t row = 0; row < step->rows; row += OPQ_DENSE_BATCH) {
        const uint32_t count = (uint32_t)opq_min(OPQ_DENSE_BATCH, (int32_t)(step->rows - row));
        uint32_t sums[OPQ_DENSE_BATCH];
        step->tiles(weights, row / 4, (count + 3) / 4, table, low, sums);
        if (input_bytes == 2) {
            uint32_t high_sums[OPQ_DENSE_BATCH];
            step->tiles(weights, row / 4, (count + 3) / 4, table, high, high_sums);
            for (uint32_t index = 0; index < count; index++) sums[index] += high_sums[index] << 8;
        }
        if (step->output_bytes == 1)
            opq_dense_outputs(weights, sums, base, row, count, out, 1);
        else
            opq_dense_outputs(weights, sums, base, row, count, out, 2);
    }
}

#endif
