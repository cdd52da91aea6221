/* A row of a recurrent matrix times the state. Both ways give the same sum. */
#ifndef OPQ_RECURRENT_DOT_H
#define OPQ_RECURRENT_DOT_H

#include "core/bytes.h"
#include "weights/rows.h"

/* The state is followed by zeros up to a multiple of eight values. */
typedef void opq_state_dot_t(const opq_rows_t *rows, uint32_t row, const opq_i16_t *state, opq_i16_t *scratch,
                             int64_t *sum);

/* For any matrix. */
OPQ_FUNCTION void opq_dot_decoded(const opq_rows_t *rows, uint32_t row, const opq_i16_t *state,
                                  opq_i16_t *scratch, int64_t *sum)
{
    opq_decode_row(rows, row, scratch);
    *sum = opq_dot_row(rows, scratch, state);
}

/* At least the first `count` bits from `bytes`, of at most 32. */
OPQ_INLINE uint32_t opq_leading_bits(const uint8_t *bytes, int count)
{
#if OPQ_HAS_UNALIGNED
    (void)count;
    return ((const opq_unaligned_t *)bytes)->value;
#else
    uint32_t word = bytes[0] | (uint32_t)bytes[1] << 8;
    if (count > 16) word |= (uint32_t)bytes[2] << 16;
    return count > 24 ? word | (uint32_t)bytes[3] << 24 : word;
#endif
}

/* Straight from the codes, for a matrix with no groups or zero points. Unless `is_long`, its sums fit 32
 * bits. It reads up to 12 bytes past the last code. */
OPQ_INLINE void opq_dot_codes(const opq_rows_t *rows, uint32_t row, const opq_i16_t *state,
                              opq_i16_t *scratch, int64_t *sum, int bits, int has_levels, int is_long)
{
    const uint32_t position = row * rows->columns * (uint32_t)bits, skipped = position % 8;
    const int together = bits == 7 ? 2 : bits <= 3 ? 8 : 4;
    const int most_skipped = bits % 2 ? 7 : bits == 4 ? 4 : bits == 8 ? 0 : 6;
    const int16_t *const levels = rows->levels;
    const uint8_t *codes = (const uint8_t *)rows->codes + position / 8;
    const opq_i16_t *const end = state + ((rows->columns + 7) & ~7u);
    int32_t total = 0;
    int64_t long_total = 0;
    (void)scratch;
    do {
        uint32_t window = 0;
        OPQ_UNROLL for (int i = 0; i < 8; i++)
        {
            if (i % together == 0 && bits != 8) {
                window =
                    opq_leading_bits(codes + i * bits / 8, most_skipped + i * bits % 8 + together * bits);
                window >>= skipped + (uint32_t)(i * bits % 8);
            }
            const uint32_t code = bits == 8 ? codes[i] : window >> (i % together * bits) & ((1u << bits) - 1);
            const int32_t product =
                (has_levels ? levels[code] : (int32_t)code - (1 << (bits - 1))) * state[i];
            if (is_long)
                long_total += product;
            else
                total += product;
        }
        codes += bits, state += 8;
    } while (state != end);
    *sum = long_total + total;
}

#endif
