/* An integer function of one value as straight pieces of any length, for roots, logarithms and steps. */
#ifndef OPQ_OPS_BENT_CURVE_H
#define OPQ_OPS_BENT_CURVE_H

#include "core/base.h"

typedef struct {
    uint32_t x, y, count, pieces;
    const int16_t *corners; /* where each piece starts, in rising order, and its result there */
    const int32_t *slopes;  /* in units of 2^-22 for an int8 output, or 2^-14 */
} opq_bent_curve_t;

OPQ_INLINE void opq_bent_curve(const opq_bent_curve_t *step, void *arena, int x_bytes, int y_bytes)
{
    const int point = y_bytes == 1 ? 22 : 14;
    const int16_t *const corners = step->corners;
    const void *const x = opq_at(arena, step->x);
    void *const y = opq_at(arena, step->y);
    for (uint32_t i = 0; i < step->count; i++) {
        const int32_t value = opq_load(x, i, x_bytes);
        uint32_t piece = 0;
        for (uint32_t left = step->pieces; left > 1; left -= left / 2) {
            piece += corners[2 * (piece + left / 2)] <= value ? left / 2 : 0;
        }
        const int32_t rise = step->slopes[piece] * (value - corners[2 * piece]) + ((int32_t)1 << (point - 1));
        opq_store(y, i, corners[2 * piece + 1] + (rise >> point), y_bytes);
    }
}

#endif
