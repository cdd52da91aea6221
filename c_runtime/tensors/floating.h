/* Dequantizing and multiplying tensors in floating point. Each function is one driver over micro-kernels,
 * which have `bits` and `affine` as compile-time constants and take at least one block. */
#ifndef OPQ_TENSORS_FLOATING_H
#define OPQ_TENSORS_FLOATING_H

#include "arch/helium/floats.h"
#include "core/floats.h"
#include "tensors/codes.h"

OPQ_INLINE float opq_group_scale(const opq_tensor_t *tensor, uint32_t group)
{
    uint32_t half;
    if (!tensor->group_scales) {
        return tensor->scales[group];
    }
    half = tensor->group_scales[group];
    if (half == 0) {
        return 0.0f;
    }
    return opq_float_of((half >> 15 << 31) + (half << 17 >> 4) + (112u << 23)) * tensor->scales[0];
}

/* Scaling every level once pays for groups this many times longer than the table. */
#if defined(__SOFTFP__) || (defined(__riscv) && !defined(__riscv_flen))
#define OPQ_TABLE_PAYS 1u
#else
#define OPQ_TABLE_PAYS 4u
#endif

typedef void opq_scale_floats_t(const uint8_t *block, uint32_t blocks, const int16_t *levels, int32_t zero,
                                float scale, float *out);

OPQ_INLINE void opq_scale_floats(const uint8_t *block, uint32_t blocks, const int16_t *levels, int32_t zero,
                                 float scale, float *restrict out, uint32_t bits, int affine)
{
    const uint8_t *const end = block + blocks * bits;
    do {
        int32_t steps[8];
        OPQ_UNROLL
        for (uint32_t i = 0; i < 8; i++) {
            const uint32_t code = opq_block_code(block, i, bits);
            steps[i] = affine ? (int32_t)code - zero : levels[code];
        }
        OPQ_UNROLL
        for (uint32_t i = 0; i < 8; i++) {
            out[i] = (float)steps[i] * scale;
        }
        out += 8;
    } while ((block += bits) != end);
}

/* `table` has room for a float for each code. */
OPQ_INLINE void opq_unpack_row(const opq_tensor_t *tensor, uint32_t row, float *out, float *table,
                               opq_look_up_t *look_up, opq_scale_floats_t *scale_blocks)
{
    const uint8_t *const codes = opq_row_codes(tensor, row);
    const uint32_t columns = tensor->columns, bits = tensor->bits;
    for (uint32_t column = 0, group = opq_first_group(tensor, row); column < columns; group++) {
        const uint32_t end = opq_span_end(column, tensor->group_size, columns);
        const float scale = opq_group_scale(tensor, group);
        const int32_t zero = tensor->zeros ? tensor->zeros[group] : 0;
        const int has_table = end - column > OPQ_TABLE_PAYS << bits;
        for (uint32_t code = 0; has_table && code < 1u << bits; code++) {
            table[code] = (float)opq_level(tensor, code, zero) * scale;
        }
        do {
            const uint32_t blocks = opq_whole_blocks(column, end);
            if (!blocks) {
                out[column] = (float)opq_level(tensor, opq_code_at(codes, column, bits), zero) * scale;
            } else if (has_table) {
                look_up(codes + column / 8 * bits, blocks, table, out + column);
            } else {
                scale_blocks(codes + column / 8 * bits, blocks, tensor->levels, zero, scale, out + column);
            }
            column += blocks ? 8 * blocks : 1;
        } while (column < end);
    }
}

typedef float opq_dot_t(const uint8_t *block, uint32_t blocks, const float *levels, int32_t zero,
                        const float *x, float sum);

OPQ_INLINE float opq_dot(const uint8_t *block, uint32_t blocks, const float *levels, int32_t zero,
                         const float *x, float sum, uint32_t bits, int affine)
{
    const uint8_t *const end = block + blocks * bits;
    do {
        OPQ_UNROLL
        for (uint32_t i = 0; i < 8; i++) {
            const uint32_t code = opq_block_code(block, i, bits);
            sum += opq_product(affine ? (float)((int32_t)code - zero) : levels[code], x[i]);
        }
        x += 8;
    } while ((block += bits) != end);
    return sum;
}

#if OPQ_HAS_HELIUM_FLOATS
/* A function of its own, so that the loop has the registers to itself. */
OPQ_FUNCTION float32x4_t opq_add_windows(float32x4_t sums, const uint8_t *codes, uint32_t stride, uint32_t at,
                                         uint32_t bits, uint32_t together, uint32_t windows,
                                         const float *table, const float *x)
{
    const float *const end = x + windows * together;
    do {
        sums = opq_add_window(sums, codes + at / 8, stride, at % 8, bits, together, table, x);
        at += together * bits;
    } while ((x += together) != end);
    return sums;
}

/* The sums of level * x of four rows, from `column` to `end`. A row has at least four bytes. */
OPQ_INLINE float32x4_t opq_dot_lanes(const uint8_t *codes, uint32_t stride, uint32_t bits, const float *table,
                                     const float *x, uint32_t column, uint32_t end)
{
    /* So many codes lie within a word that starts at a byte. */
    const uint32_t together = bits == 2 ? 16 : bits <= 4 ? 8 : 4, last = stride - 4;
    const uint32_t whole = (uint32_t)opq_min((int32_t)end, (int32_t)(8 * last / bits + together));
    float32x4_t sums = vdupq_n_f32(0);
    while (column < end) {
        if (!(column & (together - 1)) && column + together <= whole) {
            const uint32_t windows = (whole - column) / together;
            sums = opq_add_windows(sums, codes, stride, column * bits, bits, together, windows, table,
                                   x + column);
            column += windows * together;
        }
        if (column < end) { /* from a word that does not pass the row's end */
            const uint32_t byte = column * bits / 8 < last ? column * bits / 8 : last;
            const uint32_t count = opq_span_end(column, together - (column & (together - 1)), end) - column;
            sums = opq_add_window(sums, codes + byte, stride, column * bits - 8 * byte, bits, count, table,
                                  x + column);
            column += count;
        }
    }
    return sums;
}

/* Returns 0 for the tensors and inputs that it does not take. */
OPQ_INLINE int opq_multiply_lanes(const opq_tensor_t *tensor, const float *x, float *y, const float *table)
{
    const uint32_t columns = tensor->columns, stride = opq_packed_size(columns, tensor->bits);
    if (tensor->zeros || tensor->rows < 4 || stride < 4 || !opq_is_coarse(x, columns)) {
        return 0;
    }
    const uint32_t groups = opq_first_group(tensor, 1);
    for (uint32_t start = 0; start < tensor->rows; start += 4) {
        const uint32_t first = tensor->rows - start < 4 ? tensor->rows - 4 : start;
        float totals[4];
        totals[0] = totals[1] = totals[2] = totals[3] = 0;
        for (uint32_t column = 0, group = first * groups; column < columns; group++) {
            const uint32_t end = opq_span_end(column, tensor->group_size, columns);
            const float32x4_t sums =
                opq_dot_lanes(opq_row_codes(tensor, first), stride, tensor->bits, table, x, column, end);
            OPQ_UNROLL
            for (uint32_t row = 0; row < 4; row++) {
                totals[row] += opq_product(sums[row], opq_group_scale(tensor, group + row * groups));
            }
            column = end;
        }
        OPQ_UNROLL
        for (uint32_t row = 0; row < 4; row++) {
            y[first + row] = totals[row];
        }
    }
    return 1;
}
#endif

/* Each group's level * x are added in order, and then the groups' sum * scale. `table` is as above. */
OPQ_INLINE void opq_multiply(const opq_tensor_t *tensor, const float *x, float *y, float *table,
                             opq_dot_t *dot)
{
    const uint32_t columns = tensor->columns, bits = tensor->bits;
    for (uint32_t code = 0; !tensor->zeros && code < 1u << bits; code++) {
        table[code] = (float)tensor->levels[code];
    }
#if OPQ_HAS_HELIUM_FLOATS
    if (opq_multiply_lanes(tensor, x, y, table)) {
        return;
    }
#endif
    for (uint32_t row = 0; row < tensor->rows; row++) {
        const uint8_t *const codes = opq_row_codes(tensor, row);
        float total = 0.0f;
        for (uint32_t column = 0, group = opq_first_group(tensor, row); column < columns; group++) {
            const uint32_t end = opq_span_end(column, tensor->group_size, columns);
            const int32_t zero = tensor->zeros ? tensor->zeros[group] : 0;
            float sum = 0.0f;
            do {
                const uint32_t blocks = opq_whole_blocks(column, end);
                if (blocks) {
                    sum = dot(codes + column / 8 * bits, blocks, table, zero, x + column, sum);
                } else {
                    sum += opq_product((float)opq_level(tensor, opq_code_at(codes, column, bits), zero),
                                       x[column]);
                }
                column += blocks ? 8 * blocks : 1;
            } while (column < end);
            total += opq_product(sum, opq_group_scale(tensor, group));
        }
        y[row] = total;
        OPQ_HIDE(row); /* or, for rows with no columns, this becomes memset */
    }
}

OPQ_INLINE void opq_copy_row(const opq_tensor_t *tensor, uint32_t row, float *out)
{
    /* Through a volatile pointer, or the compiler would call memcpy. */
    volatile float *const target = out;
    for (uint32_t column = 0; column < tensor->columns; column++) {
        target[column] = tensor->values[(size_t)row * tensor->columns + column];
    }
}

OPQ_INLINE void opq_multiply_values(const opq_tensor_t *tensor, const float *x, float *y)
{
    const float *weight = tensor->values;
    for (uint32_t row = 0; row < tensor->rows; row++) {
        float sum = 0.0f;
        for (uint32_t column = 0; column < tensor->columns; column++) {
            sum += opq_product(*weight++, x[column]);
        }
        y[row] = sum;
        OPQ_HIDE(row); /* or, for rows with no columns, this becomes memset */
    }
}

#endif
