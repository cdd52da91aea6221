/* Bilinear resizing. A place among the input's pixels has 15 bits below the point. */
#ifndef OPQ_OPS_INTERPOLATE_H
#define OPQ_OPS_INTERPOLATE_H

#include "core/base.h"

typedef struct {
    uint32_t x, y;
    const uint32_t *down, *across; /* the place of each output row and column */
    uint32_t batch, x_height, x_width, y_height, y_width, channels;
} opq_interpolate_t;

/* The four pixels around a place, and how far it lies from the first. */
typedef struct {
    const uint8_t *corners[4];
    int32_t below, right;
} opq_square_t;

OPQ_INLINE void opq_square(opq_square_t *square, const uint8_t *image, uint32_t down, uint32_t across,
                           uint32_t row_bytes, uint32_t pixel_bytes)
{
    square->below = (int32_t)(down & 0x7FFF);
    square->right = (int32_t)(across & 0x7FFF);
    square->corners[0] = image + (down >> 15) * row_bytes + (across >> 15) * pixel_bytes;
    square->corners[1] = square->corners[0] + (square->right ? pixel_bytes : 0);
    square->corners[2] = square->corners[0] + (square->below ? row_bytes : 0);
    square->corners[3] = square->corners[1] + (square->below ? row_bytes : 0);
}

/* Four int8 channels at a time, with two unsigned sums in each word. The shares must be whole 256ths. */
OPQ_INLINE void opq_blend_words(const opq_square_t *square, const int32_t *shares, void *y, uint32_t words)
{
    for (uint32_t word = 0; word < words; word++) {
        uint32_t even = 0x00800080, odd = 0x00800080;
        OPQ_UNROLL
        for (int corner = 0; corner < 4; corner++) {
            const uint32_t values =
                ((const opq_u32_t *)(const void *)square->corners[corner])[word] ^ 0x80808080;
            even += (values & 0x00FF00FF) * (uint32_t)(shares[corner] >> 7);
            odd += (values >> 8 & 0x00FF00FF) * (uint32_t)(shares[corner] >> 7);
        }
        ((opq_u32_t *)y)[word] = ((even >> 8 & 0x00FF00FF) | (odd & 0xFF00FF00)) ^ 0x80808080;
    }
}

OPQ_INLINE void opq_blend_values(const opq_square_t *square, const int32_t *shares, void *y, uint32_t count,
                                 int bytes)
{
    for (uint32_t index = 0; index < count; index++) {
        int32_t total = 1 << 14;
        OPQ_UNROLL
        for (int corner = 0; corner < 4; corner++) {
            total += opq_load(square->corners[corner], index, bytes) * shares[corner];
        }
        opq_store(y, index, total >> 15, bytes);
    }
}

OPQ_INLINE void opq_interpolate(const opq_interpolate_t *restrict step, void *arena, int bytes, int by_words)
{
    const uint32_t pixel_bytes = step->channels * (uint32_t)bytes, row_bytes = step->x_width * pixel_bytes;
    const uint8_t *image = opq_at(arena, step->x);
    uint8_t *y = opq_at(arena, step->y);
    for (uint32_t item = 0; item < step->batch; item++, image += step->x_height * row_bytes) {
        for (uint32_t row = 0; row < step->y_height; row++) {
            for (uint32_t column = 0; column < step->y_width; column++, y += pixel_bytes) {
                opq_square_t square;
                opq_square(&square, image, step->down[row], step->across[column], row_bytes, pixel_bytes);
                const int32_t both = (square.below * square.right + (1 << 14)) >> 15;
                const int32_t shares[4] = {32768 - square.below - square.right + both, square.right - both,
                                           square.below - both, both};
                if (by_words) {
                    opq_blend_words(&square, shares, y, step->channels / 4);
                } else {
                    opq_blend_values(&square, shares, y, step->channels, bytes);
                }
            }
        }
    }
}

#endif
