/* The dense micro-kernel for Arm DSP. A block is four rows by eight columns. Each SMLAD takes two columns of
 * a row, and a plane holds those two columns for two rows. */
#ifndef OPQ_DSP_DENSE_H
#define OPQ_DSP_DENSE_H

#include "dense/matrix.h"
#include "dense/planes.h"

/* Neighbouring loads overlap, and compilers would part them. These stay where they are written. */
OPQ_INLINE uint32_t opq_take_word(const opq_u32_t **at)
{
#if OPQ_HAS_DSP
    uint32_t word;
    __asm volatile("ldr %0, [%1], #4" : "=r"(word), "+r"(*at) : : "memory");
    return word;
#else
    return *(*at)++;
#endif
}

OPQ_INLINE void opq_add_pair(uint32_t *total, uint32_t pair, uint32_t x)
{
    *total = opq_dot_halves(pair, x, *total);
    OPQ_HIDE(*total);
}

/* The four bytes of the next word, as words. */
OPQ_INLINE void opq_take_bytes(const opq_u32_t **at, uint32_t *bytes)
{
#if OPQ_HAS_DSP
    __asm volatile("ldrb %1, [%4, #1]\n ldrb %2, [%4, #2]\n ldrb %3, [%4, #3]\n ldrb %0, [%4], #4"
                   : "=&r"(bytes[0]), "=&r"(bytes[1]), "=&r"(bytes[2]), "=&r"(bytes[3]), "+r"(*at)
                   :
                   : "memory");
#else
    OPQ_UNROLL
    for (int index = 0; index < 4; index++) {
        bytes[index] = **at >> 8 * index & 255;
    }
    ++*at;
#endif
}

/* Replaces four indices with their pairs of heights. */
OPQ_INLINE void opq_look_up_pairs(const opq_u32_t *table, uint32_t *pairs)
{
#if OPQ_HAS_DSP
    __asm volatile("ldr %1, [%4, %1, lsl #2]\n ldr %2, [%4, %2, lsl #2]\n"
                   "ldr %3, [%4, %3, lsl #2]\n ldr %0, [%4, %0, lsl #2]"
                   : "+&r"(pairs[0]), "+&r"(pairs[1]), "+&r"(pairs[2]), "+&r"(pairs[3])
                   : "r"(table)
                   : "memory");
#else
    OPQ_UNROLL
    for (int index = 0; index < 4; index++) {
        pairs[index] = table[pairs[index]];
    }
#endif
}

/* The words that planes `first` to `last` - 1 add to those before. */
OPQ_INLINE void opq_take_words(const opq_u32_t **codes, uint32_t *words, int first, int last, int bits)
{
    OPQ_UNROLL
    for (int word = 0; word < 8; word++) {
        if (word >= opq_words_before(first, bits) && word < opq_words_before(last, bits)) {
            words[word] = opq_take_word(codes);
        }
    }
}

/* At 8 bits an odd row's heights are signed, less 128. The even row takes the halves unmasked, and the caller
 * subtracts what the odd row added to it. */
OPQ_INLINE void opq_add_plane(uint32_t *totals, uint32_t plane, uint32_t mask, uint32_t x, int bits)
{
    opq_add_pair(totals, bits == 8 ? plane : plane & mask, x);
    opq_add_pair(totals + 1, bits == 8 ? opq_signed_halves(plane, 1) : plane >> 8 & mask, x);
}

/* A load that follows no other costs a cycle more, so each half of the block starts with all of its own. */
OPQ_INLINE void opq_dsp_linear_block(const opq_u32_t **codes, const opq_u32_t **in, uint32_t mask,
                                     uint32_t *totals, int bits, int input_bytes)
{
    const int group = bits == 7 ? 2 : 4; /* the registers hold no more */
    uint32_t words[8], x[2];
    OPQ_UNROLL
    for (int plane = 0; plane < 8; plane += 2) {
        const int second = plane / 2 % 2;
        if (plane % group == 0) {
            if (input_bytes == 2 || !second) {
                x[second] = opq_take_word(in);
            }
            if (input_bytes == 2 && group == 4) {
                x[1] = opq_take_word(in);
            }
            opq_take_words(codes, words, plane, plane + group, bits);
        }
        const uint32_t values = input_bytes == 1 ? opq_signed_halves(x[0], second) : x[second];
        opq_add_plane(totals, opq_plane(words, plane, bits), mask, values, bits);
        opq_add_plane(totals + 2, opq_plane(words, plane + 1, bits), mask, values, bits);
    }
}

/* Other loads stand beside the look-ups, for the same reason. */
OPQ_INLINE void opq_dsp_table_block(const opq_u32_t **codes, const opq_u32_t **in, const opq_u32_t *table,
                                    uint32_t *totals, int bits, int input_bytes)
{
    uint32_t pairs[4], word = 0, spare = 0, x = 0;
    OPQ_UNROLL
    for (int plane = 0; plane < 4; plane++) {
        if (bits == 4) {
            opq_take_bytes(codes, pairs);
        } else {
            /* As opq_plane, but with one word alive. */
            if (bits == 2 ? plane % 2 == 0 : plane < 3) {
                word = opq_take_word(codes);
                spare += word << 2 * plane;
            }
            if (bits == 3) {
                OPQ_HIDE(spare);
            }
            const uint32_t indices = bits == 2 ? word >> plane % 2 * 4 : plane < 3 ? word >> 2 : spare;
            OPQ_UNROLL
            for (int row = 0; row < 4; row++) {
                pairs[row] = indices >> 8 * row & ((1u << 2 * bits) - 1);
                OPQ_HIDE(pairs[row]);
            }
        }
        if (input_bytes == 2 || plane % 2 == 0) {
            x = opq_take_word(in);
        }
        opq_look_up_pairs(table, pairs);
        const uint32_t values = input_bytes == 1 ? opq_signed_halves(x, plane % 2) : x;
        OPQ_UNROLL
        for (int row = 0; row < 4; row++) {
            opq_add_pair(totals + row, pairs[row], values);
        }
    }
}

/* The number of blocks is a multiple of `unrolled`. */
OPQ_INLINE void opq_dsp_tiles(const opq_matvec_t *matvec, const uint32_t *codes, uint32_t tiles,
                              uint32_t *sums, int bits, int has_table, int input_bytes, int unrolled)
{
    const opq_u32_t *const table = matvec->table, *const x = matvec->x, *from = codes;
    const opq_u32_t *const end = x + 2 * (uint32_t)input_bytes * matvec->blocks;
    const uint32_t *const last = sums + 4 * tiles, lift = 128 * (uint32_t)matvec->total;
    uint32_t mask = ((1u << bits) - 1) * 0x10001u;
    if (!has_table && bits < 8) {
        OPQ_HIDE(mask); /* in a register, one instruction shifts and masks */
    }
    do {
        const opq_u32_t *in = x;
        uint32_t totals[4];
        totals[0] = totals[1] = totals[2] = totals[3] = 0; /* an initializer may call memset */
        do {
            OPQ_UNROLL
            for (int block = 0; block < unrolled; block++) {
                if (has_table) {
                    opq_dsp_table_block(&from, &in, table, totals, bits, input_bytes);
                } else {
                    opq_dsp_linear_block(&from, &in, mask, totals, bits, input_bytes);
                }
            }
        } while (in != end);
        OPQ_UNROLL
        for (int row = 0; row < 4; row++) {
            *sums++ = totals[row] + (bits < 8 ? 0 : row % 2 ? lift : 0 - 256 * totals[row + 1]);
            OPQ_IN_ORDER(); /* single stores are faster than doubles */
        }
    } while (sums != last);
}

#endif
