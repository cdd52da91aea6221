/* Dequantizing and multiplying tensors in integers. Each function is one driver over micro-kernels.
 *
 * A scale becomes the integer trunc(scale * 2^(shift - exponent)). Sums are exact in 64 bits and rounded
 * once. The tensor's exponent and shift were chosen from its weights, so that no input can overflow anything.
 */
#ifndef OPQ_TENSORS_INTEGER_H
#define OPQ_TENSORS_INTEGER_H

#include "tensors/codes.h"

/* Levels of 16 bits times inputs of 8 bits: this many blocks fit a 32-bit sum. */
#define OPQ_MOST_BLOCKS 32u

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
        for (uint32_t code = 0; has_table && code < 1u << bits; code++)
            table[code] = opq_round_total((int64_t)opq_level(tensor, code, zero) * multiplier, shift);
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

#if OPQ_HAS_DSP && defined(__ARM_FEATURE_UNALIGNED)
/* Four products. Compilers keep the loads apart, and only neighbouring loads overlap. */
OPQ_INLINE int32_t opq_add_four(int32_t sum, const int16_t *levels, const int8_t **x, uint32_t a, uint32_t b,
                                uint32_t c, uint32_t d)
{
    uint32_t even, odd;
    __asm("ldr %[odd], [%[x]], #4\n\t"
          "ldrh %[a], [%[levels], %[a], lsl #1]\n\t"
          "ldrh %[b], [%[levels], %[b], lsl #1]\n\t"
          "ldrh %[c], [%[levels], %[c], lsl #1]\n\t"
          "ldrh %[d], [%[levels], %[d], lsl #1]\n\t"
          "sxtb16 %[even], %[odd]\n\t"
          "sxtb16 %[odd], %[odd], ror #8\n\t"
          "smlabb %[sum], %[a], %[even], %[sum]\n\t"
          "smlabb %[sum], %[b], %[odd], %[sum]\n\t"
          "smlabt %[sum], %[c], %[even], %[sum]\n\t"
          "smlabt %[sum], %[d], %[odd], %[sum]"
          : [sum] "+&r"(sum), [x] "+&r"(*x), [a] "+&r"(a), [b] "+&r"(b), [c] "+&r"(c), [d] "+&r"(d),
            [even] "=&r"(even), [odd] "=&r"(odd)
          : [levels] "r"(levels)
          : "memory");
    return sum;
}
#endif

typedef int32_t opq_dot_int_t(const uint8_t *block, uint32_t blocks, const int16_t *levels, const int8_t *x,
                              int32_t zero);

/* `bits` and `affine` are compile-time constants, and there is at least one block. */
OPQ_INLINE int32_t opq_dot_int(const uint8_t *block, uint32_t blocks, const int16_t *levels, const int8_t *x,
                               int32_t zero, uint32_t bits, int affine)
{
    const uint8_t *const end = block + blocks * bits;
    int32_t sum = 0;
    do {
#if OPQ_HAS_DSP && defined(__ARM_FEATURE_UNALIGNED)
        if (!affine) {
            OPQ_UNROLL
            for (uint32_t i = 0; i < 8; i += 4)
                sum = opq_add_four(sum, levels, &x, opq_block_code(block, i, bits),
                                   opq_block_code(block, i + 1, bits), opq_block_code(block, i + 2, bits),
                                   opq_block_code(block, i + 3, bits));
            continue;
        }
#endif
        OPQ_UNROLL
        for (uint32_t i = 0; i < 8; i++) {
            const uint32_t code = opq_block_code(block, i, bits);
            sum += (affine ? (int32_t)code - zero : levels[code]) * x[i];
        }
        x += 8;
    } while ((block += bits) != end);
    return sum;
}

OPQ_INLINE void opq_multiply_int(const opq_tensor_t *tensor, const int8_t *x, int32_t *y, opq_dot_int_t *dot)
{
    const uint32_t columns = tensor->columns, bits = tensor->bits;
    for (uint32_t row = 0; row < tensor->rows; row++) {
        const uint8_t *const codes = opq_row_codes(tensor, row);
        int64_t total = 0;
        for (uint32_t column = 0, group = opq_first_group(tensor, row); column < columns; group++) {
            const uint32_t end = opq_span_end(column, tensor->group_size, columns);
            const int32_t multiplier = opq_group_multiplier(tensor, group);
            const int32_t zero = tensor->zeros ? tensor->zeros[group] : 0;
            do {
                uint32_t blocks = opq_whole_blocks(column, end);
                int32_t sum = 0;
                if (blocks) {
                    if (blocks > OPQ_MOST_BLOCKS) blocks = OPQ_MOST_BLOCKS;
                    sum = dot(codes + column / 8 * bits, blocks, tensor->levels, x + column, zero);
                    column += 8 * blocks;
                } else {
                    do sum += opq_level(tensor, opq_code_at(codes, column, bits), zero) * x[column];
                    while (++column % 8 && column < end);
                }
                total += (int64_t)sum * multiplier;
            } while (column < end);
        }
        y[row] = opq_round_total(total, tensor->shift);
        OPQ_HIDE(row); /* or, for rows with no columns, this becomes memset */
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
        OPQ_HIDE(row); /* or, for rows with no columns, this becomes memset */
    }
}

#endif
