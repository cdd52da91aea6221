/* Dequantizing and multiplying tensors in floating point. Each function is one driver over micro-kernels,
 * which have `bits` and `affine` as compile-time constants and take at least one block. */
#ifndef OPQ_TENSORS_FLOATING_H
#define OPQ_TENSORS_FLOATING_H

#include "core/floats.h"
#include "tensors/codes.h"

OPQ_INLINE float opq_group_scale(const opq_tensor_t *tensor, uint32_t group)
{
    uint32_t half;
    if (!tensor->group_scales) return tensor->scales[group];
    half = tensor->group_scales[group];
    if (half == 0) return 0.0f;
    return opq_float_of((half >> 15 << 31) + (half << 17 >> 4) + (112u << 23)) * tensor->scales[0];
}

/* Scaling every level once pays for groups this many times longer than the table. */
#if defined(__SOFTFP__) || (defined(__riscv) && !defined(__riscv_flen))
#define OPQ_TABLE_PAYS 1u
#else
#define OPQ_TABLE_PAYS 4u
#endif

typedef void opq_scale_t(const uint8_t *block, uint32_t blocks, const int16_t *levels, int32_t zero,
                         float scale, float *out);

OPQ_INLINE void opq_scale(const uint8_t *block, uint32_t blocks, const int16_t *levels, int32_t zero,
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
        for (uint32_t i = 0; i < 8; i++) out[i] = (float)steps[i] * scale;
        out += 8;
    } while ((block += bits) != end);
}

/* `table` has room for a float for each code. */
OPQ_INLINE void opq_unpack_row(const opq_tensor_t *tensor, uint32_t row, float *out, float *table,
                               opq_look_up_t *look_up, opq_scale_t *scale_blocks)
{
    const uint8_t *const codes = opq_row_codes(tensor, row);
    const uint32_t columns = tensor->columns, bits = tensor->bits;
    for (uint32_t column = 0, group = opq_first_group(tensor, row); column < columns; group++) {
        const uint32_t end = opq_span_end(column, tensor->group_size, columns);
        const float scale = opq_group_scale(tensor, group);
        const int32_t zero = tensor->zeros ? tensor->zeros[group] : 0;
        const int has_table = end - column > OPQ_TABLE_PAYS << bits;
        for (uint32_t code = 0; has_table && code < 1u << bits; code++)
            table[code] = (float)opq_level(tensor, code, zero) * scale;
        do {
            const uint32_t blocks = opq_whole_blocks(column, end);
            if (!blocks)
                out[column] = (float)opq_level(tensor, opq_code_at(codes, column, bits), zero) * scale;
            else if (has_table)
                look_up(codes + column / 8 * bits, blocks, table, out + column);
            else
                scale_blocks(codes + column / 8 * bits, blocks, tensor->levels, zero, scale, out + column);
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

/* Each group's level * x are added in order, and then the groups' sum * scale. `table` is as above. */
OPQ_INLINE void opq_multiply(const opq_tensor_t *tensor, const float *x, float *y, float *table,
                             opq_dot_t *dot)
{
    const uint32_t columns = tensor->columns, bits = tensor->bits;
    for (uint32_t code = 0; !tensor->zeros && code < 1u << bits; code++)
        table[code] = (float)tensor->levels[code];
    for (uint32_t row = 0; row < tensor->rows; row++) {
        const uint8_t *const codes = opq_row_codes(tensor, row);
        float total = 0.0f;
        for (uint32_t column = 0, group = opq_first_group(tensor, row); column < columns; group++) {
            const uint32_t end = opq_span_end(column, tensor->group_size, columns);
            const int32_t zero = tensor->zeros ? tensor->zeros[group] : 0;
            float sum = 0.0f;
            do {
                const uint32_t blocks = opq_whole_blocks(column, end);
                if (blocks)
                    sum = dot(codes + column / 8 * bits, blocks, table, zero, x + column, sum);
                else
                    sum += opq_product((float)opq_level(tensor, opq_code_at(codes, column, bits), zero),
                                       x[column]);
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
    for (uint32_t column = 0; column < tensor->columns; column++)
        target[column] = tensor->values[(size_t)row * tensor->columns + column];
}

OPQ_INLINE void opq_multiply_values(const opq_tensor_t *tensor, const float *x, float *y)
{
    const float *weight = tensor->values;
    for (uint32_t row = 0; row < tensor->rows; row++) {
        float sum = 0.0f;
        for (uint32_t column = 0; column < tensor->columns; column++)
            sum += opq_product(*weight++, x[column]);
        y[row] = sum;
        OPQ_HIDE(row); /* or, for rows with no columns, this becomes memset */
    }
}

#endif
