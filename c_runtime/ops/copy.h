/* Strided copies: transposes, slices, concatenation, padding, gathering and state. */
#ifndef OPQ_OPS_COPY_H
#define OPQ_OPS_COPY_H

#include "core/axes.h"
#include "arch/helium/copy_run.h"

#if !OPQ_HAS_HELIUM

OPQ_INLINE uint32_t opq_get_bits(const void *x, int32_t index, int bytes)
{
    if (bytes == 1) {
        return ((const uint8_t *)x)[index];
    }
    return bytes == 2 ? (uint16_t)((const opq_i16_t *)x)[index] : ((const opq_u32_t *)x)[index];
}

OPQ_INLINE void opq_put_bits(void *y, int32_t index, uint32_t bits, int bytes)
{
    if (bytes == 1) {
        ((uint8_t *)y)[index] = (uint8_t)bits;
    } else if (bytes == 2) {
        ((opq_i16_t *)y)[index] = (int16_t)bits;
    } else {
        ((opq_u32_t *)y)[index] = bits;
    }
}

/* Copies count >= 1 elements, first to last. */
OPQ_INLINE void opq_move_run(void *y, int32_t y_step, const void *x, int32_t x_step, int32_t count, int bytes)
{
    /* One to four go first, so that no pointer is ever moved past its last element. */
    for (int32_t left = (count - 1) & 3;; left--) {
        opq_put_bits(y, 0, opq_get_bits(x, 0, bytes), bytes);
        if (!left) {
            break;
        }
        x = (const uint8_t *)x + x_step * bytes;
        y = (uint8_t *)y + y_step * bytes;
    }
    for (int32_t left = (count - 1) >> 2; left; left--) {
        const uint32_t a = opq_get_bits(x, x_step, bytes), b = opq_get_bits(x, 2 * x_step, bytes);
        const uint32_t c = opq_get_bits(x, 3 * x_step, bytes), d = opq_get_bits(x, 4 * x_step, bytes);
        opq_put_bits(y, y_step, a, bytes);
        opq_put_bits(y, 2 * y_step, b, bytes);
        opq_put_bits(y, 3 * y_step, c, bytes);
        opq_put_bits(y, 4 * y_step, d, bytes);
        x = (const uint8_t *)x + 4 * x_step * bytes;
        y = (uint8_t *)y + 4 * y_step * bytes;
    }
}

#endif

typedef struct {
    opq_operand_t x;
    uint32_t y;
    const int32_t *axes;
    int32_t count, x_step, y_step; /* of the inner loop, in elements */
} opq_copy_t;

/* A side that is not strided has a step of one. */
OPQ_INLINE void opq_copy(const opq_copy_t *restrict step, void *arena, int bytes, int x_strided,
                         int y_strided)
{
    const uint8_t *x = opq_operand(&step->x, arena);
    uint8_t *y = opq_at(arena, step->y);
    int32_t left[OPQ_MOST_AXES];
    opq_axes_start(step->axes, left);
    for (;;) {
        opq_move_run(y, y_strided ? step->y_step : 1, x, x_strided ? step->x_step : 1, step->count, bytes);
        const int32_t *axis = opq_axes_next(step->axes, left);
        if (!axis) {
            return;
        }
        x += axis[1] * bytes;
        y += axis[2] * bytes;
    }
}

typedef struct {
    uint32_t x, y;
    const void *indices;
    uint32_t groups, x_rows, y_rows, row_size; /* both tensors are [groups, rows, row_size] */
} opq_take_t;

OPQ_INLINE void opq_take(const opq_take_t *restrict step, void *arena, int bytes, int index_bytes)
{
    const uint32_t row_bytes = step->row_size * (uint32_t)bytes;
    const uint8_t *x = opq_at(arena, step->x);
    uint8_t *y = opq_at(arena, step->y);
    for (uint32_t group = step->groups; group; group--, x += step->x_rows * row_bytes) {
        for (uint32_t i = 0; i < step->y_rows; i++, y += row_bytes) {
            const uint32_t row = index_bytes == 1   ? ((const uint8_t *)step->indices)[i]
                                 : index_bytes == 2 ? ((const uint16_t *)step->indices)[i]
                                                    : ((const uint32_t *)step->indices)[i];
            opq_move_run(y, 1, x + row * row_bytes, 1, (int32_t)step->row_size, bytes);
        }
    }
}

#endif
