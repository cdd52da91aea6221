/* Integer pooling. Channels go in groups; where they do not divide evenly, the last two groups overlap. */
#ifndef OPQ_OPS_POOL_H
#define OPQ_OPS_POOL_H

#include "ops/pool_window.h"
#include "core/scaling.h"
#include "core/word_lanes.h"
#include "arch/helium/pool_lanes.h"

#if OPQ_HAS_DSP
typedef uint32_t OPQ_ALIASING __attribute__((aligned(1))) opq_pool_word_t;
#else
typedef opq_u32_t opq_pool_word_t;
#endif

OPQ_INLINE uint32_t opq_pool_word(const void *x) { return *(const opq_pool_word_t *)x; }

OPQ_INLINE void opq_max_of_word(void *y, const uint8_t *x, const opq_pool_taps_t *taps, int form, int bytes)
{
    uint32_t most = form == OPQ_POOL_QUAD ? opq_pool_word(x) : opq_lanes_signs(bytes);
    if (form == OPQ_POOL_QUAD) {
        const uint8_t *below = x + taps->row_step * bytes;
        const uint32_t b = opq_pool_word(x + taps->column_step * bytes), c = opq_pool_word(below);
        const uint32_t d = opq_pool_word(below + taps->column_step * bytes);
        most = opq_lanes_max(opq_lanes_max(opq_lanes_max(most, b, bytes), c, bytes), d, bytes);
    } else {
        OPQ_POOL_EACH_TAP(taps, form, most = opq_lanes_max(most, opq_pool_word(x + tap * bytes), bytes));
    }
    *(opq_pool_word_t *)y = most;
}

#if !OPQ_HAS_HELIUM
OPQ_INLINE void opq_raise_four_words(uint32_t *most, const uint8_t *x, int bytes)
{
    uint32_t words[4];
    OPQ_UNROLL
    for (int index = 0; index < 4; index++) {
        words[index] = opq_pool_word(x + 4 * index);
    }
    OPQ_IN_ORDER(); /* neighbouring loads overlap */
    OPQ_UNROLL
    for (int index = 0; index < 4; index++) {
        most[index] = opq_lanes_max(most[index], words[index], bytes);
    }
}

/* Four words share the loop over the taps. */
OPQ_INLINE void opq_max_of_vector(void *y, const uint8_t *x, const opq_pool_taps_t *taps, int form, int bytes)
{
    uint32_t most[4];
    most[0] = most[1] = most[2] = most[3] = opq_lanes_signs(bytes);
    OPQ_POOL_EACH_TAP(taps, form, opq_raise_four_words(most, x + tap * bytes, bytes));
    OPQ_UNROLL
    for (int index = 0; index < 4; index++) {
        ((opq_pool_word_t *)y)[index] = most[index];
    }
}
#endif

OPQ_INLINE void opq_max_of_one(void *y, const void *x, const opq_pool_taps_t *taps, int form, int bytes)
{
    int32_t most = bytes == 1 ? INT8_MIN : INT16_MIN;
    OPQ_POOL_EACH_TAP(taps, form, most = opq_max(most, opq_load(x, (uint32_t)tap, bytes)));
    opq_store(y, 0, most, bytes);
}

/* A pixel has at least `group` bytes: 16, 4 or one element's. If `ragged`, not a whole number of groups. */
OPQ_INLINE void opq_max_pool(const opq_pool_t *restrict step, void *arena, int form, int bytes, int group,
                             int ragged)
{
    if (group == 16 && !OPQ_HAS_HELIUM && !OPQ_HAS_DSP) {
        group = 4;
    }
    if (ragged && !OPQ_HAS_DSP) {
        group = bytes;
        ragged = 0;
    }
    uint8_t *y = opq_at(arena, step->y);
    opq_pool_cursor_t at;
    opq_pool_start(&at, step, form);
    do {
        opq_pool_taps_t taps;
        opq_pool_locate(&taps, &at, step, form);
        const uint8_t *x = opq_at(arena, step->x + (uint32_t)(taps.first * bytes));
        uint8_t *end = y + step->channels * bytes;
        do {
            if (ragged && end - y < group) {
                x -= group - (end - y);
                y = end - group;
            }
            if (group == bytes) {
                opq_max_of_one(y, x, &taps, form, bytes);
            }
            if (group == 4) {
                opq_max_of_word(y, x, &taps, form, bytes);
            }
            if (group == 16) {
                opq_max_of_vector(y, x, &taps, form, bytes);
            }
            x += group;
            y += group;
            OPQ_POOL_HIDE(y); /* or a window with no taps becomes memset */
        } while (y != end);
    } while (opq_pool_next(&at, step, form));
}

OPQ_INLINE void opq_average_store(uint8_t *y, int32_t sum, const int16_t *factor, int bytes)
{
    opq_store(y, 0, opq_saturate(opq_factor(sum, factor[0], factor[1], factor[2]), bytes), bytes);
}

#if !OPQ_HAS_HELIUM

OPQ_INLINE void opq_add_four(int32_t *sums, const void *x, int bytes)
{
#if OPQ_HAS_DSP
    if (bytes == 1) {
        opq_lanes_accumulate(sums, opq_pool_word(x));
        return;
    }
#endif
    const int32_t a = opq_load(x, 0, bytes), b = opq_load(x, 1, bytes);
    const int32_t c = opq_load(x, 2, bytes), d = opq_load(x, 3, bytes);
    sums[0] += a;
    sums[1] += b;
    sums[2] += c;
    sums[3] += d;
}

OPQ_INLINE void opq_average_of_four(uint8_t *y, const uint8_t *x, const opq_pool_taps_t *taps, int32_t start,
                                    int32_t gain, const int16_t *factor, int form, int x_bytes, int y_bytes)
{
    int32_t sums[4] = {start, start, start, start};
#if OPQ_HAS_DSP
    if (form == OPQ_POOL_WHOLE && x_bytes == 1) { /* two taps to a turn, whose loads overlap */
        const int32_t step = taps->column_step;
        if (taps->columns % 2) {
            opq_add_four(sums, x + (taps->columns - 1) * step, 1);
        }
        for (const uint8_t *const end = x + (taps->columns & ~1) * step; x != end; x += 2 * step) {
            const uint32_t first = opq_pool_word(x), second = opq_pool_word(x + step);
            OPQ_IN_ORDER();
            opq_lanes_accumulate(sums, first);
            opq_lanes_accumulate(sums, second);
        }
    } else
#endif
    {
        OPQ_POOL_EACH_TAP(taps, form, opq_add_four(sums, x + tap * x_bytes, x_bytes));
    }
    if (form == OPQ_POOL_QUAD) { /* with so few taps, scaling is most of the work */
        const int16_t held[3] = {factor[0], factor[1], factor[2]};
        OPQ_UNROLL
        for (int i = 0; i < 4; i++) {
            opq_average_store(y + i * y_bytes, sums[i] * gain, held, y_bytes);
        }
    } else {
        const int32_t totals[4] = {sums[0], sums[1], sums[2], sums[3]};
        for (int i = 0; i < 4; i++) {
            opq_average_store(y + i * y_bytes, totals[i] * gain, factor, y_bytes);
        }
    }
}

#endif

typedef struct {
    opq_pool_t pool;
    opq_pool_counted_t counted;
    /* The members of an opq_factor_t for each divisor, by the rows and then the columns that it lacks. */
    const int16_t *factors;
    int32_t gain; /* a power of two that fills the sums' 32 bits */
    int32_t x_zero, factor_columns;
} opq_average_pool_t;

/* There are at least `group` channels: 4 or 1. If `ragged`, not a whole number of groups. */
OPQ_INLINE void opq_average_pool(const opq_average_pool_t *restrict step, void *arena, int form, int x_bytes,
                                 int y_bytes, int group, int ragged)
{
    const opq_pool_t *pool = &step->pool;
    uint8_t *y = opq_at(arena, pool->y);
    opq_pool_cursor_t at;
    opq_pool_start(&at, pool, form);
    do {
        opq_pool_taps_t taps;
        opq_pool_locate(&taps, &at, pool, form);
        const int16_t *factor = step->factors;
        if (form == OPQ_POOL_BORDERED) {
            int32_t rows, columns;
            opq_pool_count(&rows, &columns, &at, pool, &step->counted);
            factor += 3 * ((pool->down.taps - rows) * step->factor_columns + pool->across.taps - columns);
        }
        const int32_t start = -taps.rows * taps.columns * step->x_zero;
        const uint8_t *x = opq_at(arena, pool->x + (uint32_t)(taps.first * x_bytes));
        for (int32_t left = pool->channels; left; left -= group, x += group * x_bytes, y += group * y_bytes) {
            if (ragged && left < group) {
                x -= (group - left) * x_bytes;
                y -= (group - left) * y_bytes;
                left = group;
            }
            if (group == 4) {
                opq_average_of_four(y, x, &taps, start, step->gain, factor, form, x_bytes, y_bytes);
            } else {
                int32_t sum = start;
                OPQ_POOL_EACH_TAP(&taps, form, sum += opq_load(x, (uint32_t)tap, x_bytes));
                opq_average_store(y, sum * step->gain, factor, y_bytes);
            }
        }
    } while (opq_pool_next(&at, pool, form));
}

#endif
