/* Decodes the filters of the int8 depthwise kernels for 32-bit words. */
#ifndef OPQ_DEPTHWISE_TAPS_H
#define OPQ_DEPTHWISE_TAPS_H

#include "weights/codes.h"
#include "weights/weights.h"

/* Decodes a channel's `rows` by `columns` levels to rows `pitch` apart, with a zero after each if there is
 * room. Writes up to four levels past the last. */
OPQ_INLINE void opq_decode_taps(const opq_weights_t *weights, uint32_t channel, uint32_t rows,
                                uint32_t columns, uint32_t pitch, opq_i16_t *out)
{
    const uint8_t *const heights = weights->heights;
    const int32_t lowest = weights->lowest, step = weights->step;
    const void *const codes = weights->codes;
    const uint32_t bits = weights->bits;
    for (uint32_t row = channel * rows * columns * bits; rows; rows--, row += columns * bits, out += pitch) {
        opq_i16_t *to = out;
        for (uint32_t position = row; to < out + columns; position += 4 * bits, to += 4) {
            uint32_t found[4];
            opq_four_heights(codes, position, bits, heights, found);
            OPQ_UNROLL for (int index = 0; index < 4; index++) to[index] =
                (int16_t)(lowest + step * (int32_t)found[index]);
            OPQ_HIDE(position);
        }
        out[columns] = 0;
    }
}

#endif
