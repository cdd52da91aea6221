/* Float pooling. */
#ifndef OPQ_OPS_POOL_FLOAT_H
#define OPQ_OPS_POOL_FLOAT_H

#include "core/float_math.h"
#include "ops/pool_window.h"

typedef struct {
    opq_pool_t pool;
    opq_pool_counted_t counted;
} opq_pool_float_t;

OPQ_INLINE void opq_pool_float(const opq_pool_float_t *restrict step, void *arena, int form, int averages)
{
    const opq_pool_t *pool = &step->pool;
    opq_f32_t *y = opq_at(arena, pool->y);
    opq_pool_cursor_t at;
    opq_pool_start(&at, pool, form);
    do {
        opq_pool_taps_t taps;
        opq_pool_locate(&taps, &at, pool, form);
        int32_t rows = taps.rows, columns = taps.columns;
        if (averages && form == OPQ_POOL_BORDERED) {
            opq_pool_count(&rows, &columns, &at, pool, &step->counted);
        }
        const float share = averages ? 1.0f / (float)opq_max(rows * columns, 1) : 1.0f;
        const opq_f32_t *x = opq_at(arena, pool->x + 4 * (uint32_t)taps.first);
        for (const opq_f32_t *end = y + pool->channels; y != end; x++) {
            float value = averages ? 0.0f : opq_from_bits(0xFF800000);
            OPQ_POOL_EACH_TAP(&taps, form, value = averages ? value + x[tap] : opq_maxf(value, x[tap]));
            *y++ = averages ? value * share : value;
        }
    } while (opq_pool_next(&at, pool, form));
}

#endif
