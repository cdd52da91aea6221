/* Finding a tensor's codes and scales. */
#ifndef OPQ_TENSOR_CODES_H
#define OPQ_TENSOR_CODES_H

#include "base.h"
#include "tensor_type.h"

OPQ_INLINE uint32_t opq_packed_size(uint32_t count, uint32_t bits)
{
    return count / 8 * bits + (count % 8 * bits + 7) / 8;
}

/* Code `index` of a block of eight, which fills `bits` bytes. */
OPQ_INLINE uint32_t opq_block_code(const uint8_t *block, uint32_t index, uint32_t bits)
{
    const uint32_t byte = index * bits / 8, shift = index * bits % 8;
    uint32_t word = block[byte];
    if (8 % bits != 0 && shift + bits > 8) word |= (uint32_t)block[byte + 1] << 8;
    return word >> shift & ((1u << bits) - 1);
}

/* Runs EACH(i, code) for columns `column` to `end` of a row of codes. `i` counts from the last STEP(count).
 * Whole blocks are unrolled, so that every shift is a constant. */
#define OPQ_FOR_CODES(codes, column, end, bits, EACH, STEP)                                                  \
    for (uint32_t at = (column); at < (end);) {                                                              \
        const uint8_t *block = (codes) + at / 8 * (bits);                                                    \
        if (at % 8 == 0 && (end) - at >= 8) {                                                                \
            const uint8_t *const last = (codes) + (end) / 8 * (bits);                                        \
            do {                                                                                             \
                EACH(0, opq_block_code(block, 0, bits));                                                     \
                EACH(1, opq_block_code(block, 1, bits));                                                     \
                EACH(2, opq_block_code(block, 2, bits));                                                     \
                EACH(3, opq_block_code(block, 3, bits));                                                     \
                EACH(4, opq_block_code(block, 4, bits));                                                     \
                EACH(5, opq_block_code(block, 5, bits));                                                     \
                EACH(6, opq_block_code(block, 6, bits));                                                     \
                EACH(7, opq_block_code(block, 7, bits));                                                     \
                STEP(8);                                                                                     \
                block += (bits);                                                                             \
            } while (block != last);                                                                         \
            at = (end) & ~7u;                                                                                \
        } else {                                                                                             \
            EACH(0, opq_block_code(block, at % 8, bits));                                                    \
            STEP(1);                                                                                         \
            at++;                                                                                            \
        }                                                                                                    \
    }

OPQ_INLINE const uint8_t *opq_row_codes(const opq_tensor_t *tensor, uint32_t row, uint32_t bits)
{
    return tensor->codes + (size_t)row * opq_packed_size(tensor->columns, bits);
}

/* The index of a row's first group among the group scales and zeros. */
OPQ_INLINE uint32_t opq_first_group(const opq_tensor_t *tensor, uint32_t row)
{
    if (!tensor->group_scales) return tensor->has_one_scale ? 0 : row;
    return row * ((tensor->columns + tensor->group_size - 1) / tensor->group_size);
}

OPQ_INLINE uint32_t opq_span_end(uint32_t column, uint32_t size, uint32_t columns)
{
    return columns - column < size ? columns : column + size;
}

typedef union {
    float real;
    uint32_t word;
} opq_float_bits_t;

OPQ_INLINE uint32_t opq_bits_of(float real)
{
    opq_float_bits_t both;
    both.real = real;
    return both.word;
}

OPQ_INLINE float opq_float_of(uint32_t word)
{
    opq_float_bits_t both;
    both.word = word;
    return both.real;
}

#endif
