/* Decodes 16 codes at a time. A block is eight vectors of codes, packed into `bits` vectors: each lane of
 * those is a stream of bits. */
#ifndef OPQ_HELIUM_CODES_H
#define OPQ_HELIUM_CODES_H

#include "weights/weights.h"

enum {
    OPQ_GATHER_PAIRS, /* up to 4 bits: 16-bit lanes of two codes, which index a table; half the lanes to
                         gather */
    OPQ_GATHER_NONE,  /* byte lanes of codes that are heights */
    OPQ_GATHER_BYTES  /* byte lanes of codes that index the heights */
};

#if OPQ_HAS_HELIUM
#include <arm_mve.h>

/* Unlike the intrinsics' loads and stores, plain ones get immediate offsets, and are not repeated. */
typedef uint8x16_t OPQ_ALIASING __attribute__((aligned(4))) opq_vector_t;

OPQ_INLINE uint8x16_t opq_vector(const uint8_t *at) { return *(const opq_vector_t *)(const void *)at; }

/* Writes up to 8 bytes past the table. */
OPQ_FUNCTION void opq_fill_byte_pair_table(const opq_weights_t *weights, opq_u32_t *table)
{
    const uint8_t *const heights = weights->heights;
    const uint32_t count = 1u << weights->bits;
    for (uint32_t first = 0; first < count; first += 8) {
        const uint16x8_t low = vldrbq_z_u16(heights + first, vctp16q(count));
        for (uint32_t high = 0; high < count; high++) {
            vstrhq_u16((uint16_t *)table + high * count + first,
                       vaddq_n_u16(low, (uint16_t)(heights[high] << 8)));
        }
    }
}

/* In assembly, because compilers would load a vector again, and keep a pointer for each. */
OPQ_INLINE uint8x16_t opq_take_vector(const uint8_t **at)
{
    uint8x16_t vector;
    __asm volatile("vldrb.8 %q0, [%1], #16" : "=w"(vector), "+r"(*at) : : "memory");
    return vector;
}

/* A block's vectors must be taken in order. `held` is the last one loaded. */
OPQ_INLINE uint8x16_t opq_helium_heights(const uint8_t **at, uint8x16_t *held, const void *table, int index,
                                         int bits, int gather)
{
    const int shift = bits * index % 8;
    if (!shift) {
        *held = opq_take_vector(at);
    }
    const uint8x16_t first = *held;
    if (shift + bits > 8) {
        *held = opq_take_vector(at);
    }
    if (gather == OPQ_GATHER_PAIRS) {
        uint16x8_t pairs = vreinterpretq_u16_u8(first) >> 2 * shift;
        if (shift + bits > 8) {
            pairs = vmlaq_n_u16(pairs, vreinterpretq_u16_u8(*held), (uint16_t)(1 << (16 - 2 * shift)));
        }
        if (shift + bits != 8) {
            pairs &= vdupq_n_u16((uint16_t)((1 << 2 * bits) - 1));
        }
        return vreinterpretq_u8_u16(vldrhq_gather_shifted_offset_u16(table, pairs));
    }
    uint8x16_t codes = first >> shift;
    if (shift + bits > 8) {
        codes = vmlaq_n_u8(codes, *held, (uint8_t)(1 << (8 - shift)));
    }
    if (shift + bits != 8) {
        codes &= vdupq_n_u8((uint8_t)((1 << bits) - 1));
    }
    return gather == OPQ_GATHER_BYTES ? vldrbq_gather_offset_u8(table, codes) : codes;
}
#else
OPQ_FUNCTION void opq_fill_byte_pair_table(const opq_weights_t *weights, opq_u32_t *table)
{
    const uint32_t bits = weights->bits;
    for (uint32_t pair = 0; pair < 1u << 2 * bits; pair++) {
        ((uint8_t *)table)[2 * pair] = weights->heights[pair & ((1u << bits) - 1)];
        ((uint8_t *)table)[2 * pair + 1] = weights->heights[pair >> bits];
    }
}

OPQ_INLINE uint32_t opq_helium_height(const uint8_t *block, const void *table, int index, int lane, int bits,
                                      int gather)
{
    const int size = gather == OPQ_GATHER_PAIRS ? 2 : 1, shift = size * (bits * index % 8);
    const uint8_t *const at = block + 16 * (bits * index / 8) + lane / size * size;
    uint32_t code = at[0] | (uint32_t)at[size - 1] << 8 * (size - 1);
    if (shift + size * bits > 8 * size) {
        code |= (at[16] | (uint32_t)at[15 + size] << 8 * (size - 1)) << 8 * size;
    }
    code = code >> shift & ((1u << size * bits) - 1);
    return gather == OPQ_GATHER_NONE ? code : ((const uint8_t *)table)[(int)code * size + lane % size];
}
#endif

/* Decodes a tile to int8 levels. */
OPQ_INLINE void opq_helium_unpack(const opq_weights_t *weights, uint32_t tile, const void *table, void *out,
                                  int bits, int gather)
{
    const uint8_t *block = (const uint8_t *)weights->codes + tile * weights->tile_blocks * 16 * weights->bits;
    const uint8_t lowest = (uint8_t)weights->lowest,
                  step = gather == OPQ_GATHER_NONE ? (uint8_t)weights->step : 1;
    uint8_t *to = out;
    if (gather == OPQ_GATHER_BYTES) {
        table = weights->heights;
    }
    uint32_t left = weights->tile_blocks;
#if OPQ_HAS_HELIUM
    const uint8x16_t steps = vdupq_n_u8(step);
    uint8x16_t held = steps;
    do {
        OPQ_UNROLL
        for (int row = 0; row < 8; row++) {
            const uint8x16_t found = opq_helium_heights(&block, &held, table, row, bits, gather);
            const uint8x16_t levels =
                gather == OPQ_GATHER_NONE ? vmlasq_n_u8(found, steps, lowest) : vaddq_n_u8(found, lowest);
            __asm volatile("vstrb.8 %q1, [%0], #16" : "+r"(to) : "w"(levels) : "memory");
        }
    } while (--left);
#else
    for (; left; left--, block += 16 * bits, to += 128) {
        OPQ_UNROLL
        for (int row = 0; row < 8; row++) {
            for (int lane = 0; lane < 16; lane++) {
                to[16 * row + lane] =
                    (uint8_t)(opq_helium_height(block, table, row, lane, bits, gather) * step + lowest);
            }
        }
    }
#endif
}

#endif
