/* Any matrix in float arithmetic, a row at a time. */
#ifndef OPQ_WEIGHTS_ROWS_FLOAT_H
#define OPQ_WEIGHTS_ROWS_FLOAT_H

#include "weights/codes.h"
#include "core/floats.h"

typedef struct {
    const void *codes;     /* the float weights themselves, at 32 bits */
    const int16_t *levels; /* NULL where a level is its code less half the number of codes */
    const int16_t *zeros;  /* for each group, or NULL */
    const float *scales;   /* for each group */
    const float *biases;
    uint32_t columns, group_size, groups;
    uint8_t bits;
} opq_float_rows_t;

/* Returns the row's weights: in flash if they are unquantized, else decoded into `scratch`. */
OPQ_FUNCTION const opq_f32_t *opq_decode_float_row(const opq_float_rows_t *rows, uint32_t row,
                                                   opq_f32_t *scratch)
{
    const int16_t *const levels = rows->levels;
    const void *const codes = rows->codes;
    const uint32_t bits = rows->bits;
    uint32_t group = row * rows->groups, start = row * rows->columns * bits;
    opq_f32_t *out = scratch;
    if (bits == 32) {
        return (const opq_f32_t *)codes + row * rows->columns;
    }
    for (uint32_t left = rows->columns; left; group++) {
        uint32_t count = left < rows->group_size ? left : rows->group_size, position = start;
        const int32_t zero = (rows->zeros ? rows->zeros[group] : 0) + (levels ? 0 : 1 << (bits - 1));
        const float scale = rows->scales[group];
        int32_t found[4];
        left -= count;
        start += count * bits;
        for (; count >= 4; count -= 4, position += 4 * bits) {
            opq_four_levels(codes, position, bits, levels, zero, found);
            OPQ_UNROLL
            for (int index = 0; index < 4; index++) {
                *out++ = (float)found[index] * scale;
            }
        }
        for (; count; count--, position += bits) {
            opq_four_levels(codes, position, bits, levels, zero, found);
            *out++ = (float)found[0] * scale;
        }
    }
    return scratch;
}

/* The row's bias, then each product added in order. */
OPQ_FUNCTION float opq_dot_float_row(const opq_float_rows_t *rows, uint32_t row, const opq_f32_t *weights,
                                     const opq_f32_t *values)
{
    float sum = rows->biases[row];
    for (uint32_t left = rows->columns; left; left--) {
        sum += opq_product(*weights++, *values++);
    }
    return sum;
}

#endif
