/* Bilinear resizing of floats. */
#ifndef OPQ_OPS_INTERPOLATE_FLOAT_H
#define OPQ_OPS_INTERPOLATE_FLOAT_H

#include "core/floats.h"
#include "ops/interpolate.h"

OPQ_INLINE float opq_between(float first, float second, float share)
{
    return first + opq_product(second - first, share);
}

OPQ_INLINE void opq_interpolate_float(const opq_interpolate_t *restrict step, void *arena)
{
    const uint32_t pixel_bytes = 4 * step->channels, row_bytes = step->x_width * pixel_bytes;
    const uint8_t *image = opq_at(arena, step->x);
    opq_f32_t *y = opq_at(arena, step->y);
    for (uint32_t item = 0; item < step->batch; item++, image += step->x_height * row_bytes) {
        for (uint32_t row = 0; row < step->y_height; row++) {
            for (uint32_t column = 0; column < step->y_width; column++) {
                opq_square_t square;
                opq_square(&square, image, step->down[row], step->across[column], row_bytes, pixel_bytes);
                const float below = (float)square.below * (1.0f / 32768),
                            right = (float)square.right * (1.0f / 32768);
                const opq_f32_t *a = (const void *)square.corners[0], *b = (const void *)square.corners[1];
                const opq_f32_t *c = (const void *)square.corners[2], *d = (const void *)square.corners[3];
                for (uint32_t i = 0; i < step->channels; i++) {
                    *y++ = opq_between(opq_between(a[i], b[i], right), opq_between(c[i], d[i], right), below);
                }
            }
        }
    }
}

#endif
