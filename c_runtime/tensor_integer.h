/* Dequantizing and multiplying tensors in integers. `bits` and `affine` are compile-time constants.
 *
 * A scale becomes the integer trunc(scale * 2^(shift - exponent)). Sums are exact in 64 bits and rounded
 * once. The tensor's exponent and shift were chosen from its weights, so that no input can overflow anything.
 */
#ifndef OPQ_TENSOR_INTEGER_H
#define OPQ_TENSOR_INTEGER_H

#include "tensor_codes.h"

/* Levels of 16 bits times inputs of 8 bits: this many fit a 32-bit sum. */
#define OPQ_LONGEST_SUM 256u

OPQ_INLINE int32_t opq_signed_shift(uint32_t magnitude, int32_t left, uint32_t negative)
{
    const uint32_t shifted = left >= 0 ? magnitude << (left & 31) : left > -32 ? magnitude >> -left : 0;
    return (int32_t)(negative ? 0 - shifted : shifted);
}

/* The bits of a float, read with no floating-point instruction. */
OPQ_INLINE uint32_t opq_word_at(const float *real) { return *(const opq_u32_t *)(const void *)real; }

OPQ_INLINE int32_t opq_float_multiplier(const opq_tensor_t *tensor, const float *real)
{
    const uint32_t word = opq_word_at(real);
    const int32_t biased = (int32_t)(word >> 23 & 0xff);
    const uint32_t mantissa = (word & 0x7fffff) | (biased ? 0x800000 : 0);
    return opq_signed_shift(mantissa, opq_max(biased, 1) - 150 + tensor->shift - tensor->exponent,
                            word >> 31);
}

OPQ_INLINE int32_t opq_group_multiplier(const opq_tensor_t *tensor, uint32_t group)
{
    uint32_t half;
    int32_t power;
    if (!tensor->group_scales) return opq_float_multiplier(tensor, tensor->scales + group);
    half = tensor->group_scales[group];
    power = (int32_t)((opq_word_at(tensor->scales) >> 23) + (half >> 10 & 31)) - 127 - 25;
    return half ? opq_signed_shift((half & 0x3ff) | 0x400, power + tensor->shift - tensor->exponent,
                                   half >> 15)
                : 0;
}

/* To nearest, ties upwards. */
OPQ_INLINE int32_t opq_round_total(int64_t total, uint32_t shift)
{
    const uint64_t biased = (uint64_t)total + (1u << shift >> 1);
    return (int32_t)((uint32_t)biased >> shift | (uint32_t)(biased >> 32) << 1 << (31 - shift));
}

OPQ_INLINE void opq_unpack_row_int(const opq_tensor_t *tensor, uint32_t row, int32_t *restrict out,
                                   uint32_t bits, int affine)
{
    const uint8_t *const codes = opq_row_codes(tensor, row, bits);
    const int16_t *const levels = tensor->levels;
    const uint32_t columns = tensor->columns, shift = tensor->shift;
    uint32_t group = opq_first_group(tensor, row);
    for (uint32_t column = 0; column < columns; group++) {
        const uint32_t end = opq_span_end(column, tensor->group_size, columns);
        const int32_t multiplier = opq_group_multiplier(tensor, group);
        const int32_t zero = affine ? tensor->zeros[group] : 0;
        for (; column < end; column++) {
            const uint32_t code = opq_block_code(codes + column / 8 * bits, column % 8, bits);
            out[column] =
                opq_round_total((int64_t)(affine ? (int32_t)code - zero : levels[code]) * multiplier, shift);
        }
    }
}

OPQ_INLINE void opq_multiply_int(const opq_tensor_t *tensor, const int8_t *x, int32_t *y, uint32_t bits,
                                 int affine)
{
    const int16_t *const levels = tensor->levels;
    const uint32_t columns = tensor->columns;
    for (uint32_t row = 0; row < tensor->rows; row++) {
        const uint8_t *const codes = opq_row_codes(tensor, row, bits);
        const int8_t *input = x;
        uint32_t group = opq_first_group(tensor, row);
        int64_t total = 0;
        for (uint32_t column = 0; column < columns; group++) {
            const uint32_t group_end = opq_span_end(column, tensor->group_size, columns);
            const int32_t multiplier = opq_group_multiplier(tensor, group);
            const int32_t zero = affine ? tensor->zeros[group] : 0;
            do {
                const uint32_t end = opq_span_end(column, OPQ_LONGEST_SUM, group_end);
                int32_t sum = 0;
#define OPQ_ADD(i, code) sum += (affine ? (int32_t)(code) - zero : levels[code]) * input[i]
#define OPQ_ADVANCE(count) input += count
                OPQ_FOR_CODES(codes, column, end, bits, OPQ_ADD, OPQ_ADVANCE)
#undef OPQ_ADD
#undef OPQ_ADVANCE
                total += (int64_t)sum * multiplier;
                column = end;
            } while (column < group_end);
        }
        y[row] = opq_round_total(total, tensor->shift);
    }
}

/* An unquantized weight is its own scale. */
OPQ_INLINE void opq_copy_row_int(const opq_tensor_t *tensor, uint32_t row, int32_t *out)
{
    for (uint32_t column = 0; column < tensor->columns; column++) {
        const float *const weight = tensor->values + (size_t)row * tensor->columns + column;
        out[column] = opq_round_total(opq_float_multiplier(tensor, weight), tensor->shift);
    }
}

OPQ_INLINE void opq_multiply_values_int(const opq_tensor_t *tensor, const int8_t *x, int32_t *y)
{
    const float *weight = tensor->values;
    for (uint32_t row = 0; row < tensor->rows; row++) {
        int64_t total = 0;
        for (uint32_t column = 0; column < tensor->columns; column++)
            total += (int64_t)opq_float_multiplier(tensor, weight++) * x[column];
        y[row] = opq_round_total(total, tensor->shift);
    }
}

#endif
