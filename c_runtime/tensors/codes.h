/* Finding a tensor's codes and scales. */
#ifndef OPQ_TENSORS_CODES_H
#define OPQ_TENSORS_CODES_H

#include "core/base.h"
#include "tensors/type.h"

OPQ_INLINE uint32_t opq_packed_size(uint32_t count, uint32_t bits)
{
    return count / 8 * bits + (count % 8 * bits + 7) / 8;
}

OPQ_INLINE uint32_t opq_code_at(const uint8_t *codes, uint32_t column, uint32_t bits)
{
    const uint32_t byte = column / 8 * bits + column % 8 * bits / 8, shift = column % 8 * bits % 8;
    uint32_t word = codes[byte];
    if (shift + bits > 8) {
        word |= (uint32_t)codes[byte + 1] << 8;
    }
    return word >> shift & ((1u << bits) - 1);
}

/* `count` neighbouring codes of a block, which is eight codes in `bits` bytes. They are in one half of it,
 * and have at most 8 bits in all. Only `block` is not a compile-time constant. */
OPQ_INLINE uint32_t opq_block_codes(const uint8_t *block, uint32_t index, uint32_t count, uint32_t bits)
{
#if defined(__ARM_FEATURE_UNALIGNED) && defined(__GNUC__)
    typedef uint16_t OPQ_ALIASING __attribute__((aligned(1))) loose16_t;
    typedef uint32_t OPQ_ALIASING __attribute__((aligned(1))) loose32_t;
    if (bits < 8) { /* two loads, from the block's two ends, hold all its codes */
        const uint32_t byte = index < 4 ? 0 : bits - (bits < 4 ? 2 : 4);
        const void *const start = block + byte;
        const uint32_t word = bits < 4 ? *(const loose16_t *)start : *(const loose32_t *)start;
        return word >> (index * bits - 8 * byte) & ((1u << count * bits) - 1);
    }
#endif
    return opq_code_at(block, index / count, count * bits);
}

OPQ_INLINE uint32_t opq_block_code(const uint8_t *block, uint32_t index, uint32_t bits)
{
    return opq_block_codes(block, index, 1, bits);
}

/* How many whole blocks start at `column`. Micro-kernels take those, and the codes around them go singly. */
OPQ_INLINE uint32_t opq_whole_blocks(uint32_t column, uint32_t end)
{
    return column % 8 ? 0 : (end - column) / 8;
}

OPQ_INLINE const uint8_t *opq_row_codes(const opq_tensor_t *tensor, uint32_t row)
{
    return tensor->codes + (size_t)row * opq_packed_size(tensor->columns, tensor->bits);
}

/* A weight before it is scaled. */
OPQ_INLINE int32_t opq_level(const opq_tensor_t *tensor, uint32_t code, int32_t zero)
{
    return tensor->zeros ? (int32_t)code - zero : tensor->levels[code];
}

/* out = table[code] for at least one block. The words may be floats or integers. */
typedef void opq_look_up_t(const uint8_t *block, uint32_t blocks, const void *table, void *out);

OPQ_INLINE void opq_look_up(const uint8_t *block, uint32_t blocks, const void *table, void *out,
                            uint32_t bits)
{
    opq_u32_t *target = out;
    const uint8_t *const end = block + blocks * bits;
    do {
        uint32_t words[8];
        OPQ_UNROLL
        for (uint32_t i = 0; i < 8; i++) {
            words[i] = ((const opq_u32_t *)table)[opq_block_code(block, i, bits)];
        }
        OPQ_UNROLL
        for (uint32_t i = 0; i < 8; i++) {
            target[i] = words[i];
        }
        target += 8;
    } while ((block += bits) != end);
}

/* The index of a row's first group among the group scales and zeros. */
OPQ_INLINE uint32_t opq_first_group(const opq_tensor_t *tensor, uint32_t row)
{
    if (!tensor->group_scales) {
        return tensor->has_one_scale ? 0 : row;
    }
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
