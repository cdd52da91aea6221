/* The position of each row's greatest value. Floats are compared by their bits, so it needs no FPU. */
#ifndef OPQ_OPS_ARGMAX_H
#define OPQ_OPS_ARGMAX_H

#include "core/base.h"

typedef struct {
    uint32_t x, y, rows, columns;
    const void *labels; /* the stored output for each position; NULL for an integer that is the position */
} opq_argmax_t;

/* Both zeros are equal, and NaN is the greatest. */
OPQ_INLINE int32_t opq_argmax_key(const void *x, uint32_t index, int bytes)
{
    if (bytes != 4) {
        return opq_load(x, index, bytes);
    }
    const int32_t bits = ((const opq_i32_t *)x)[index], magnitude = bits & INT32_MAX;
    return magnitude > 0x7F800000 ? INT32_MAX : bits < 0 ? -magnitude : magnitude;
}

/* Each row gives its best position, or with a `count` that many, from the best down. */
OPQ_INLINE void opq_argmax(const opq_argmax_t *step, void *arena, int x_bytes, int y_bytes, int last,
                           int count)
{
    const uint8_t *x = opq_at(arena, step->x);
    void *y = opq_at(arena, step->y);
    uint32_t at = 0;
    for (uint32_t row = 0; row < step->rows; row++, x += step->columns * (uint32_t)x_bytes) {
        int32_t most = 0;
        uint32_t best = 0;
        for (int place = 0; place == 0 || place < count; place++, at++) {
            const int32_t above = most;
            const uint32_t taken = best;
            most = INT32_MIN;
            for (uint32_t i = 0; i < step->columns; i++) {
                const int32_t key = opq_argmax_key(x, i, x_bytes);
                if ((last ? key >= most : key > most) &&
                    (place == 0 || key < above || (key == above && (last ? i < taken : i > taken)))) {
                    most = key;
                    best = i;
                }
            }
            if (y_bytes == 4) {
                ((opq_u32_t *)y)[at] = ((const opq_u32_t *)step->labels)[best];
            } else {
                opq_store(y, at, step->labels ? opq_load(step->labels, best, y_bytes) : (int32_t)best,
                          y_bytes);
            }
        }
    }
}

#endif
