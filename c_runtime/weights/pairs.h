/* Decodes two codes at a time, to their heights in the halves of a word. A block is 16 pairs in `bits` words.
 */
#ifndef OPQ_WEIGHTS_PAIRS_H
#define OPQ_WEIGHTS_PAIRS_H

#include "core/bytes.h"
#include "weights/codes.h"
#include "weights/weights.h"

enum {
    OPQ_TABLE,  /* up to 4 bits: two neighbouring codes index a table of pairs */
    OPQ_LINEAR, /* codes are heights, in two streams: one through the low halves and one through the high */
    OPQ_ANY     /* the order of OPQ_TABLE at any width, code by code: slow, small, and needs no table */
};

OPQ_INLINE void opq_fill_pairs(const opq_weights_t *weights, opq_u32_t *table, uint32_t added)
{
    const uint8_t *const heights = weights->heights, *const end = heights + (1u << weights->bits);
    const uint32_t count = 1u << weights->bits;
    for (const uint8_t *low = heights; low != end; low += 4, table += 4) {
        const uint32_t a = low[0] + added, b = low[1] + added, c = low[2] + added, d = low[3] + added;
        opq_u32_t *to = table;
        for (const uint8_t *high = heights;; to += count) {
            const uint32_t upper = (uint32_t)*high << 16;
            to[0] = upper + a;
            to[1] = upper + b;
            to[2] = upper + c;
            to[3] = upper + d;
            if (++high == end) {
                break;
            }
        }
    }
}

OPQ_FUNCTION void opq_fill_pair_table(const opq_weights_t *weights, opq_u32_t *table)
{
    opq_fill_pairs(weights, table, 0);
}

/* Each word is a level plus 65536 times the next, for weights whose step is 1. */
OPQ_FUNCTION void opq_fill_level_table(const opq_weights_t *weights, opq_u32_t *table)
{
    opq_fill_pairs(weights, table, (uint32_t)weights->lowest * 0x10001u);
}

/* An even `count` of pairs from bit `position` on, in the way of OPQ_ANY. */
OPQ_FUNCTION void opq_expand_pairs(const opq_weights_t *weights, const void *block, uint32_t position,
                                   uint32_t count, uint32_t *pairs)
{
    const uint8_t *const heights = weights->heights;
    const uint32_t bits = weights->bits;
    for (const uint32_t *const end = pairs + count; pairs != end; position += 4 * bits, pairs += 2) {
        uint32_t found[4];
        opq_four_heights(block, position, bits, heights, found);
        pairs[0] = found[0] | found[1] << 16;
        pairs[1] = found[2] | found[3] << 16;
    }
}

typedef struct {
    const uint32_t *block;
    const opq_u32_t *table;
    uint32_t mask;
} opq_pairs_t;

OPQ_INLINE opq_pairs_t opq_pairs(const opq_weights_t *weights, uint32_t tile, const void *table, int bits,
                                 int mode)
{
    opq_pairs_t pairs;
    pairs.block = (const uint32_t *)weights->codes + tile * weights->tile_blocks * weights->bits;
    pairs.table = table;
    pairs.mask = ((1u << bits) - 1) * 0x10001u;
    if (mode == OPQ_LINEAR) {
        OPQ_HIDE(pairs.mask); /* in a register, Arm shifts and masks in one instruction */
    }
    return pairs;
}

OPQ_INLINE void opq_next_block(opq_pairs_t *pairs, int bits)
{
    pairs->block += bits;
    OPQ_HIDE(pairs->block);
}

OPQ_INLINE uint32_t opq_pair_index(const uint32_t *block, int index, int bits)
{
    const int word = 2 * bits * index / 32, shift = 2 * bits * index % 32;
    uint32_t codes;
    if (bits == 4) {
        return ((const uint8_t *)block)[index];
    }
    codes = block[word] >> shift;
    if (shift + 2 * bits > 32) {
        codes |= block[word + 1] << (32 - shift) % 32;
    }
    return codes & ((1u << 2 * bits) - 1);
}

OPQ_INLINE uint32_t opq_pair(const opq_pairs_t *pairs, int index, int bits, int mode)
{
    const uint32_t *const block = pairs->block;
    if (mode == OPQ_TABLE) {
        return pairs->table[opq_pair_index(block, index, bits)];
    }
    const int word = bits * index / 16, shift = bits * index % 16;
    if (shift + bits <= 16) {
        return block[word] >> shift & pairs->mask;
    }
    /* The bits that cross from one half to the other cancel: they were XORed into the codes beforehand. */
    return (block[word] >> shift ^ block[word + 1] << (16 - shift)) & pairs->mask;
}

/* Pairs from `first` on. On Arm, neighbouring loads overlap, so the look-ups stay together. */
OPQ_INLINE void opq_four_pairs(const opq_pairs_t *pairs, int first, uint32_t *found, int bits, int mode)
{
#if OPQ_HAS_DSP
    if (mode == OPQ_TABLE) {
        OPQ_UNROLL
        for (int index = 0; index < 4; index++) {
            found[index] = opq_pair_index(pairs->block, first + index, bits);
        }
        __asm volatile("ldr %0, [%4, %0, lsl #2]\n ldr %1, [%4, %1, lsl #2]\n"
                       "ldr %2, [%4, %2, lsl #2]\n ldr %3, [%4, %3, lsl #2]"
                       : "+&r"(found[0]), "+&r"(found[1]), "+&r"(found[2]), "+&r"(found[3])
                       : "r"(pairs->table), "m"(*(const uint32_t (*)[256])pairs->table));
        return;
    }
#endif
    OPQ_UNROLL
    for (int index = 0; index < 4; index++) {
        found[index] = opq_pair(pairs, first + index, bits, mode);
    }
}

#endif
