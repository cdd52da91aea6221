/* Dequantizing and multiplying tensors in floating point. `bits` and `affine` are compile-time constants. */
#ifndef OPQ_TENSOR_FLOAT_H
#define OPQ_TENSOR_FLOAT_H

#include "floats.h"
#include "tensor_codes.h"

OPQ_INLINE float opq_group_scale(const opq_tensor_t *tensor, uint32_t group)
{
    uint32_t half;
    if (!tensor->group_scales) return tensor->scales[group];
    half = tensor->group_scales[group];
    if (half == 0) return 0.0f;
    return opq_float_of((half >> 15 << 31) + (half << 17 >> 4) + (112u << 23)) * tensor->scales[0];
}

/* `table` has room for a float for each code. */
OPQ_INLINE void opq_unpack_row(const opq_tensor_t *tensor, uint32_t row, float *restrict out,
                               float *restrict table, uint32_t bits, int affine)
{
    const uint8_t *const codes = opq_row_codes(tensor, row, bits);
    const int16_t *const levels = tensor->levels;
    const uint32_t columns = tensor->columns;
    uint32_t group = opq_first_group(tensor, row);
    for (uint32_t column = 0, end; column < columns; column = end, group++) {
        const float scale = opq_group_scale(tensor, group);
        const int32_t zero = affine ? tensor->zeros[group] : 0;
        end = opq_span_end(column, tensor->group_size, columns);
#define OPQ_WEIGHT(code) ((float)(affine ? (int32_t)(code) - zero : levels[code]) * scale)
#define OPQ_COMPUTE(i, code) out[i] = OPQ_WEIGHT(code)
#define OPQ_LOOK_UP(i, code) out[i] = table[code]
#define OPQ_ADVANCE(count) out += count
        if (end - column >= 2u << bits) {
            for (uint32_t code = 0; code < 1u << bits; code++) table[code] = OPQ_WEIGHT(code);
            OPQ_FOR_CODES(codes, column, end, bits, OPQ_LOOK_UP, OPQ_ADVANCE)
        } else {
            OPQ_FOR_CODES(codes, column, end, bits, OPQ_COMPUTE, OPQ_ADVANCE)
        }
#undef OPQ_WEIGHT
#undef OPQ_COMPUTE
#undef OPQ_LOOK_UP
#undef OPQ_ADVANCE
    }
}

/* Each group's level * x are added in order, and then the groups' sum * scale. `table` is as above. */
OPQ_INLINE void opq_multiply(const opq_tensor_t *tensor, const float *x, float *y, float *restrict table,
                             uint32_t bits, int affine)
{
    const uint32_t columns = tensor->columns;
    if (!affine)
        for (uint32_t code = 0; code < 1u << bits; code++) table[code] = (float)tensor->levels[code];
    for (uint32_t row = 0; row < tensor->rows; row++) {
        const uint8_t *const codes = opq_row_codes(tensor, row, bits);
        const float *input = x;
        uint32_t group = opq_first_group(tensor, row);
        float total = 0.0f;
        for (uint32_t column = 0, end; column < columns; column = end, group++) {
            const int32_t zero = affine ? tensor->zeros[group] : 0;
            float sum = 0.0f;
            end = opq_span_end(column, tensor->group_size, columns);
#define OPQ_ADD(i, code) sum += opq_product(affine ? (float)((int32_t)(code) - zero) : table[code], input[i])
#define OPQ_ADVANCE(count) input += count
            OPQ_FOR_CODES(codes, column, end, bits, OPQ_ADD, OPQ_ADVANCE)
#undef OPQ_ADD
#undef OPQ_ADVANCE
            total += opq_product(sum, opq_group_scale(tensor, group));
        }
        y[row] = total;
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
    }
}

#endif
