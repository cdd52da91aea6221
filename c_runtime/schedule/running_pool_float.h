/* Float pooling over a whole image, which comes a band at a time. */
#ifndef OPQ_SCHEDULE_RUNNING_POOL_FLOAT_H
#define OPQ_SCHEDULE_RUNNING_POOL_FLOAT_H

#include "core/float_math.h"

typedef struct {
    uint32_t x, totals, y;
    uint32_t channels, count; /* `count` elements of x */
    float share;              /* of each pixel in an average */
    uint8_t starts, finishes;
} opq_running_pool_float_t;

OPQ_INLINE void opq_running_pool_float(const opq_running_pool_float_t *restrict step, void *arena,
                                       int averages)
{
    const opq_f32_t *const x = opq_at(arena, step->x);
    opq_f32_t *const totals = opq_at(arena, step->totals), *const y = opq_at(arena, step->y);
    for (uint32_t channel = 0; channel < step->channels; channel++) {
        float total = !step->starts ? totals[channel] : averages ? 0.0f : opq_from_bits(0xFF800000);
        for (uint32_t at = channel; at < step->count; at += step->channels) {
            total = averages ? total + x[at] : opq_maxf(total, x[at]);
            OPQ_HIDE(at); /* or the rounds are counted with a division */
        }
        totals[channel] = total;
        if (step->finishes) {
            y[channel] = averages ? total * step->share : total;
        }
    }
}

#endif
