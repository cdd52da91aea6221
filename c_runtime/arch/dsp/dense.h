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
#if OPQ_HAS_DSP
    __asm volatile("smlad %0, %1, %2, %0"
                   : "+r"(*total)
                   : "r"(pair), "r"(x)); /* in order, and in its register */
#else
    *total = opq_dot_halves(pair, x, *total);
#endif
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
    OPQ_UNROLL
    for (int row = 0; row < 2; row++) {
        const uint32_t pair = bits < 8 ? plane >> 8 * row & mask : row ? opq_signed_halves(plane, 1) : plane;
        if (bits < 6) {
            opq_add_pair(totals + row, pair, x);
        } else { /* wider codes need a total to move to the register that has just come free */
            totals[row] = opq_dot_halves(pair, x, totals[row]);
            OPQ_HIDE(totals[row]);
        }
    }
}

/* At 4 bits, a half holds a column of all four rows, and the last row's heights may be signed, less 8. The
 * first row then takes the halves unmasked and the last row their upper bytes, and the caller sorts out the
 * sums. */
OPQ_INLINE void opq_add_nibbles(uint32_t *totals, uint32_t word, uint32_t mask, uint32_t x)
{
    opq_add_pair(totals, word, x);
    opq_add_pair(totals + 1, word >> 8 & mask, x);
    opq_add_pair(totals + 2, word >> 4 & mask, x);
    opq_add_pair(totals + 3, opq_signed_halves(word, 1), x);
}

/* A load that follows no other costs a cycle more, so each group of planes starts with all of its own. */
OPQ_INLINE void opq_dsp_linear_block(const opq_u32_t **codes, const opq_u32_t **in, uint32_t mask,
                                     uint32_t *totals, int bits, int input_bytes, int is_signed)
{
    const int group = bits == 7 ? 2 : bits < 4 && input_bytes == 1 ? 8 : 4; /* the registers hold no more */
    uint32_t words[8], x[4];
    OPQ_UNROLL
    for (int plane = 0; plane < 8; plane += 2) {
        if (plane % group == 0) {
            OPQ_UNROLL
            for (int pair = plane / 2; pair < (plane + group) / 2; pair++) {
                if (input_bytes == 2 || pair % 2 == 0) {
                    x[pair] = opq_take_word(in);
                }
            }
            opq_take_words(codes, words, plane, plane + group, bits);
        }
        const uint32_t values =
            input_bytes == 1 ? opq_signed_halves(x[plane / 4 * 2], plane / 2 % 2) : x[plane / 2];
        if (bits == 4 && is_signed) {
            opq_add_nibbles(totals, words[plane / 2], mask, values);
        } else {
            opq_add_plane(totals, opq_plane(words, plane, bits), mask, values, bits);
            opq_add_plane(totals + 2, opq_plane(words, plane + 1, bits), mask, values, bits);
        }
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

/* From the totals of a tile with signed heights to its sums. `lift` is what the signs took from a row. */
OPQ_INLINE void opq_separate_totals(uint32_t *totals, uint32_t lift, int bits)
{
    if (bits == 8) {
        totals[0] -= 256 * totals[1];
        totals[2] -= 256 * totals[3];
        totals[1] += lift;
        totals[3] += lift;
    } else {
        totals[0] -= 16 * totals[2] + 256 * totals[3];
        totals[3] = lift + (uint32_t)((int32_t)(totals[3] - totals[1]) >> 4);
    }
}

/* The number of blocks is a multiple of `unrolled`. What only the ends of a tile need waits in memory, or
 * compilers would store it there for each tile. */
OPQ_INLINE void opq_dsp_tiles(const opq_matvec_t *matvec, const uint32_t *codes, uint32_t tiles,
                              uint32_t *sums, int bits, int has_table, int input_bytes, int unrolled,
                              int is_signed)
{
    const opq_u32_t *const table = matvec->table, *const volatile x = matvec->x, *from = codes;
    const opq_u32_t *const end = x + 2 * (uint32_t)input_bytes * matvec->blocks;
    uint32_t *volatile next = sums, *const volatile last = sums + 4 * tiles;
    const volatile uint32_t lift = (uint32_t)matvec->total << (bits - 1);
    uint32_t mask = ((1u << bits) - 1) * 0x10001u;
    if (!has_table && bits < 8) {
        OPQ_HIDE(mask); /* in a register, one instruction shifts and masks */
    }
    const uint32_t *stop;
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
                    opq_dsp_linear_block(&from, &in, mask, totals, bits, input_bytes, is_signed);
                }
            }
        } while (in != end);
        const uint32_t taken = is_signed ? lift : 0;
        sums = next;
        stop = last;
        OPQ_IN_ORDER();
        if (is_signed) {
            opq_separate_totals(totals, taken, bits);
        }
        OPQ_UNROLL
        for (int row = 0; row < 4; row++) {
            *sums++ = totals[row];
            OPQ_IN_ORDER(); /* single stores are faster than doubles */
        }
        next = sums;
    } while (sums != stop);
}

#endif
