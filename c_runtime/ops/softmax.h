/* Integer softmax and log-softmax, with no table and no 64-bit arithmetic. */
#ifndef OPQ_OPS_SOFTMAX_H
#define OPQ_OPS_SOFTMAX_H

#include "core/scaling.h"

/* A value that is d steps below its row's greatest is (d * multiplier >> shift) / 65536 octaves less likely.
 */
typedef struct {
    uint32_t x, y, rows, columns;
    uint32_t multiplier;
    uint16_t reach; /* a distance that is 32 octaves or more, or the greatest possible */
    uint8_t shift;
    uint8_t headroom; /* bits that the sum of a row needs */
} opq_softmax_rows_t;

/* 2^(31 - headroom) for the greatest value, and less for the others. */
OPQ_FUNCTION uint32_t opq_softmax_weight(const opq_softmax_rows_t *rows, int32_t distance)
{
    const uint32_t octaves = (uint32_t)opq_min(distance, rows->reach) * rows->multiplier >> rows->shift;
    const uint32_t drop = (octaves >> 16) + rows->headroom, fraction = octaves & 0xFFFF;
    uint32_t loss = 6998 - (fraction * 905 >> 16); /* 1 - 2^-fraction by a quartic, in units of 2^-17 */
    loss = 31399 - (fraction * loss >> 16);
    loss = (90842 - (fraction * loss >> 16)) >> 1;
    return drop < 32 ? (0x80000000 - (fraction * loss >> 1)) >> drop : 0;
}

/* The sum of a row's weights, from 2^(31 - headroom) to 2^31. */
OPQ_INLINE uint32_t opq_softmax_total(const opq_softmax_rows_t *rows, const void *x, int32_t *most, int bytes)
{
    uint32_t total = 0;
    *most = INT16_MIN;
    for (uint32_t i = 0; i < rows->columns; i++) {
        *most = opq_max(*most, opq_load(x, i, bytes));
    }
    for (uint32_t i = 0; i < rows->columns; i++) {
        total += opq_softmax_weight(rows, *most - opq_load(x, i, bytes));
    }
    return total;
}

/* For a divisor of 16 bits and a quotient of at most 16. */
OPQ_INLINE uint32_t opq_softmax_divide(uint32_t dividend, uint32_t divisor)
{
#if defined(__arm__) && !defined(__ARM_FEATURE_IDIV) /* far smaller than the compiler's routine */
    for (int bit = 0; bit < 16; bit++) {
        dividend = dividend >= divisor << 15 ? 2 * (dividend - (divisor << 15)) + 1 : 2 * dividend;
    }
    return dividend & 0xFFFF;
#else
    return dividend / divisor;
#endif
}

typedef struct {
    opq_softmax_rows_t rows;
    uint32_t certainty; /* a probability of one is certainty >> shift steps; below 2^31 */
    int16_t zero;
    uint8_t shift;
} opq_softmax_t;

OPQ_INLINE void opq_softmax(const opq_softmax_t *step, void *arena, int x_bytes, int y_bytes)
{
    const uint8_t *x = opq_at(arena, step->rows.x);
    uint8_t *y = opq_at(arena, step->rows.y);
    for (uint32_t row = step->rows.rows; row; row--) {
        int32_t most;
        uint32_t total = opq_softmax_total(&step->rows, x, &most, x_bytes), raised = 0;
        for (; total < 0x80000000; total *= 2) {
            raised++;
        }
        const uint32_t share = opq_softmax_divide(step->certainty, total >> 16);
        for (uint32_t left = step->rows.columns; left; left--, x += x_bytes, y += y_bytes) {
            const uint32_t weight = opq_softmax_weight(&step->rows, most - opq_load(x, 0, x_bytes)) << raised;
            const uint32_t scaled = (weight >> 16) * share + ((weight & 0xFFFF) * share >> 16);
            const int32_t steps = (int32_t)((scaled >> (step->shift - 1)) + 1) >> 1;
            opq_store(y, 0, opq_saturate(steps + step->zero, y_bytes), y_bytes);
        }
    }
}

typedef struct {
    opq_softmax_rows_t rows;
    opq_term_t log_term; /* of log2(total / the greatest weight), with `log_bits` bits below the point */
    int32_t x_multiplier;
    uint8_t log_bits, shift;
} opq_log_softmax_t;

OPQ_INLINE void opq_log_softmax(const opq_log_softmax_t *step, void *arena, int x_bytes, int y_bytes)
{
    const uint8_t *x = opq_at(arena, step->rows.x);
    uint8_t *y = opq_at(arena, step->rows.y);
    for (uint32_t row = step->rows.rows; row; row--) {
        int32_t most, octaves = step->rows.headroom;
        uint32_t total = opq_softmax_total(&step->rows, x, &most, x_bytes);
        for (; total < 0x80000000; total *= 2) {
            octaves--;
        }
        for (int bit = step->log_bits; bit; bit--) { /* each squaring shows one more bit of the logarithm */
            total = (total >> 16) * (total >> 16);
            octaves = 2 * octaves + (int32_t)(total >> 31);
            total <<= 1 - (total >> 31);
        }
        const int32_t offset = opq_term(&step->log_term, octaves) -
                               opq_scale_high(step->x_multiplier, x_bytes == 1 ? most * 256 : most);
        for (uint32_t left = step->rows.columns; left; left--, x += x_bytes, y += y_bytes) {
            const int32_t value = opq_scale_high(step->x_multiplier, opq_load_wide(x, 0, x_bytes)) + offset;
            opq_store(y, 0, opq_saturate(value >> step->shift, y_bytes), y_bytes);
        }
    }
}

#endif
