/* Any quantized matrix in fixed point, a row at a time: group scales, zero points and 16-bit levels. */
#ifndef OPQ_WEIGHTS_ROWS_H
#define OPQ_WEIGHTS_ROWS_H

#include "weights/codes.h"
#include "core/halves.h"

typedef struct {
    const uint32_t *codes;
    const int16_t *levels;  /* NULL where a level is its code less half the number of codes */
    const int16_t *zeros;   /* for each group, or NULL */
    const int16_t *factors; /* each group's scale relative to its row's: 16 * mantissa + exponent; or NULL */
    const int16_t *multipliers; /* these three for each row */
    const uint8_t *shifts;
    const int32_t *biases;
    uint32_t columns, group_size, groups;
    uint32_t chunk; /* an even number of products whose sum provably fits 32 bits */
    uint8_t bits, bias_shift;
} opq_rows_t;

/* Writes an even number of weights to the word-aligned `out`; a spare last one is zero. */
OPQ_FUNCTION void opq_decode_row(const opq_rows_t *rows, uint32_t row, opq_i16_t *out)
{
    const int16_t *const levels = rows->levels;
    const uint32_t bits = rows->bits, *const codes = rows->codes;
    uint32_t group = row * rows->groups, start = row * rows->columns * bits;
    for (uint32_t left = rows->columns; left; group++) {
        uint32_t count = left < rows->group_size ? left : rows->group_size, position = start;
        const int32_t zero = (rows->zeros ? rows->zeros[group] : 0) + (levels ? 0 : 1 << (bits - 1));
        const int32_t factor =
            rows->factors ? (rows->factors[group] >> 4) * (1 << (rows->factors[group] & 15)) : 4096;
        int32_t found[4];
        left -= count;
        start += count * bits;
        for (; count >= 4; count -= 4, position += 4 * bits) {
            opq_four_levels(codes, position, bits, levels, zero, found);
            OPQ_UNROLL
            for (int index = 0; index < 4; index++) {
                *out++ = (int16_t)((found[index] * factor + 2048) >> 12);
            }
        }
        for (; count; count--, position += bits) {
            opq_four_levels(codes, position, bits, levels, zero, found);
            *out++ = (int16_t)((found[0] * factor + 2048) >> 12);
        }
    }
    if (rows->columns % 2) {
        *out = 0;
    }
}

/* A decoded row times word-aligned values. Reads, and ignores, one more value after an odd number. */
OPQ_FUNCTION int64_t opq_dot_row(const opq_rows_t *rows, const opq_i16_t *weights, const opq_i16_t *values)
{
    const opq_u32_t *w = (const void *)weights, *x = (const void *)values;
    int64_t total = 0;
    for (uint32_t left = (rows->columns + 1) / 2; left;) {
        uint32_t count = left < rows->chunk / 2 ? left : rows->chunk / 2, sum = 0;
        left -= count;
        do {
            sum = opq_dot_halves(*w++, *x++, sum);
        } while (--count);
        total += (int32_t)sum;
    }
    return total;
}

/* Scales a row's sum and adds its bias and the output's zero point. The result stays within 2^30. */
OPQ_FUNCTION int32_t opq_rescale_row(const opq_rows_t *rows, uint32_t row, int64_t sum)
{
    const int64_t limit = 1 << 30;
    const int64_t value =
        ((sum * rows->multipliers[row] >> rows->shifts[row]) + rows->biases[row]) >> rows->bias_shift;
    return (int32_t)(value < -limit ? -limit : value > limit ? limit : value);
}

#endif
