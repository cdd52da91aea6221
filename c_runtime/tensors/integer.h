/* Dequantizing tensors in integers, and the scaling that products share.
 *
 * A scale becomes the integer trunc(scale * 2^(shift - exponent)). Sums are exact in 64 bits and rounded
 * once. The tensor's exponent and shift were chosen from its weights, so that no input can overflow anything.
 */
#ifndef OPQ_TENSORS_INTEGER_H
#define OPQ_TENSORS_INTEGER_H

#include "tensors/codes.h"

/* A multiplier is below 2^31, so a mantissa that fills the word is never shifted left. */
OPQ_INLINE int32_t opq_signed_shift(uint32_t magnitude, int32_t right, uint32_t negative)
{
    const uint32_t shifted = (uint32_t)right < 32 ? magnitude >> right : 0;
    return (int32_t)(negative ? 0 - shifted : shifted);
}

/* The bits of a float, read with no floating-point instruction. */
OPQ_INLINE uint32_t opq_word_at(const float *real) { return *(const opq_u32_t *)(const void *)real; }

OPQ_INLINE int32_t opq_float_multiplier(const opq_tensor_t *tensor, const float *real)
{
    const uint32_t word = opq_word_at(real);
    const int32_t biased = (int32_t)(word >> 23 & 0xff);
    const int32_t right = 158 - tensor->shift + tensor->exponent - biased;
    if (biased) {
        return opq_signed_shift(word << 8 | 0x80000000u, right, word >> 31);
    }
    return opq_signed_shift(right < 0 ? word << 9 << (-right & 31) : word << 9, opq_max(right, 0),
                            word >> 31);
}

OPQ_INLINE int32_t opq_group_multiplier(const opq_tensor_t *tensor, uint32_t group)
{
    uint32_t half;
    int32_t power;
    if (!tensor->group_scales) {
        return opq_float_multiplier(tensor, tensor->scales + group);
    }
    half = tensor->group_scales[group];
    power = (int32_t)((opq_word_at(tensor->scales) >> 23) + (half >> 10 & 31)) - 127 - 46;
    return opq_signed_shift(half ? half << 21 | 0x80000000u : 0, tensor->exponent - tensor->shift - power,
                            half >> 15);
}

/* To nearest, ties upwards. */
OPQ_INLINE int32_t opq_round_total(int64_t total, uint32_t shift)
{
    const uint64_t biased = (uint64_t)total + (1u << shift >> 1);
    return (int32_t)((uint32_t)biased >> shift | (uint32_t)(biased >> 32) << 1 << (31 - shift));
}

/* `table` has room for a word for each code. */
OPQ_INLINE void opq_unpack_row_int(const opq_tensor_t *tensor, uint32_t row, int32_t *out, int32_t *table,
                                   opq_look_up_t *look_up)
{
    const uint8_t *const codes = opq_row_codes(tensor, row);
    const uint32_t columns = tensor->columns, bits = tensor->bits, shift = tensor->shift;
    for (uint32_t column = 0, group = opq_first_group(tensor, row); column < columns; group++) {
        const uint32_t end = opq_span_end(column, tensor->group_size, columns);
        const int32_t multiplier = opq_group_multiplier(tensor, group);
        const int32_t zero = tensor->zeros ? tensor->zeros[group] : 0;
        const int has_table = end - column >= 1u << bits;
        for (uint32_t code = 0; has_table && code < 1u << bits; code++) {
            table[code] = opq_round_total((int64_t)opq_level(tensor, code, zero) * multiplier, shift);
        }
        do {
            const uint32_t blocks = has_table ? opq_whole_blocks(column, end) : 0;
            if (blocks) {
                look_up(codes + column / 8 * bits, blocks, table, out + column);
            } else {
                const int32_t level = opq_level(tensor, opq_code_at(codes, column, bits), zero);
                out[column] = opq_round_total((int64_t)level * multiplier, shift);
            }
            column += blocks ? 8 * blocks : 1;
        } while (column < end);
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
        for (uint32_t column = 0; column < tensor->columns; column++) {
            total += (int64_t)opq_float_multiplier(tensor, weight++) * x[column];
        }
        y[row] = opq_round_total(total, tensor->shift);
        OPQ_HIDE(row); /* or, for rows with no columns, this becomes memset */
    }
}

#endif
