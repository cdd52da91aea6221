/* Integer pooling over a whole image, which comes a band at a time. */
#ifndef OPQ_SCHEDULE_RUNNING_POOL_H
#define OPQ_SCHEDULE_RUNNING_POOL_H

#include "core/scaling.h"

typedef struct {
    uint32_t x, totals, y;
    uint32_t channels, count; /* `count` elements of x */
    int32_t start, gain;      /* of an average, as in opq_average_pool */
    opq_factor_t factor;
    uint8_t starts, finishes;
} opq_running_pool_t;

OPQ_INLINE int32_t opq_pool_in(int32_t total, int32_t x, int averages)
{
    return averages ? total + x : opq_max(total, x);
}

OPQ_INLINE void opq_running_pool(const opq_running_pool_t *restrict step, void *arena, int averages,
                                 int x_bytes, int y_bytes, int in_fours)
{
    const uint32_t channels = step->channels, pitch = channels * (uint32_t)x_bytes;
    const uint32_t bytes = step->count * (uint32_t)x_bytes;
    const int lanes = in_fours ? 4 : 1;
    opq_i32_t *const totals = opq_at(arena, step->totals);
    for (uint32_t channel = 0; step->starts && channel < channels; channel++) {
        totals[channel] = averages ? step->start : INT16_MIN;
        OPQ_HIDE(channel);
    }
    for (uint32_t channel = 0; channel < channels; channel += (uint32_t)lanes) {
        const uint8_t *const x = opq_at(arena, step->x + channel * (uint32_t)x_bytes);
        opq_i32_t *const total = totals + channel;
        int32_t held[4];
        OPQ_UNROLL
        for (int lane = 0; lane < lanes; lane++) {
            held[lane] = total[lane];
        }
        for (uint32_t at = 0; at < bytes; at += pitch) {
            OPQ_UNROLL
            for (int lane = 0; lane < lanes; lane++) {
                held[lane] = opq_pool_in(held[lane], opq_load(x + at, (uint32_t)lane, x_bytes), averages);
            }
            OPQ_HIDE(at); /* or the rounds are counted with a division */
        }
        OPQ_UNROLL
        for (int lane = 0; lane < lanes; lane++) {
            total[lane] = held[lane];
        }
    }
    for (uint32_t channel = 0; step->finishes && channel < channels; channel++) {
        const opq_factor_t *const factor = &step->factor;
        int32_t y = totals[channel];
        if (averages) {
            y = opq_factor(y * step->gain, factor->multiplier, factor->shift, factor->zero);
        }
        opq_store(opq_at(arena, step->y), channel, opq_saturate(y, y_bytes), y_bytes);
    }
}

#endif
