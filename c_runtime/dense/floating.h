/* A float dense layer on one vector, four rows at a time. Levels meet the inputs as they are, and a row's
 * scale multiplies its sum. The codes come column by column within a tile. */
#ifndef OPQ_DENSE_FLOATING_H
#define OPQ_DENSE_FLOATING_H

#include "weights/codes.h"
#include "core/floats.h"

typedef struct {
    const void *codes;
    const int16_t *levels; /* NULL where a level is its code less half the number of codes */
    const float *scales, *biases;
    uint32_t input, output, columns, rows;
    float low, high;
} opq_float_dense_t;

OPQ_INLINE void opq_float_dense(const opq_float_dense_t *step, void *arena, int bits, int has_levels)
{
    const opq_f32_t *const input = opq_at(arena, step->input), *const end = input + step->columns;
    const uint8_t *bytes = step->codes;
    const int16_t *const levels = step->levels;
    opq_f32_t *const out = opq_at(arena, step->output);
    uint32_t position = 0;
    for (uint32_t row = 0; row < step->rows; row += 4) {
        float sums[4];
        sums[0] = sums[1] = sums[2] = sums[3] = 0; /* an initializer may call memset */
        for (const opq_f32_t *x = input; x != end; x++) {
            uint32_t codes[4];
            float products[4];
            if (8 % bits) {
                opq_four_codes(bytes, position, (uint32_t)bits, codes), position += 4 * (uint32_t)bits;
            } else {
                OPQ_UNROLL for (int index = 0; index < 4; index++) codes[index] =
                    (uint32_t)bytes[index * bits / 8] >> index * bits % 8 & ((1u << bits) - 1);
                bytes += bits / 2;
            }
            OPQ_UNROLL for (int index = 0; index < 4; index++) products[index] =
                (float)(has_levels ? levels[codes[index]] : (int32_t)codes[index] - (1 << (bits - 1)));
            OPQ_UNROLL for (int index = 0; index < 4; index++) products[index] =
                opq_product(products[index], *x);
            OPQ_UNROLL for (int index = 0; index < 4; index++) sums[index] += products[index];
        }
        for (uint32_t at = row; at < row + 4 && at < step->rows; at++) {
            out[at] =
                opq_clampf(opq_product(sums[0], step->scales[at]) + step->biases[at], step->low, step->high);
            sums[0] = sums[1], sums[1] = sums[2], sums[2] = sums[3];
        }
    }
}

#endif
