/* Decodes the filters of the int8 depthwise kernels. */
#ifndef OPQ_DEPTHWISE_TAPS_H
#define OPQ_DEPTHWISE_TAPS_H

#include "codes.h"
#include "weights.h"

/* Decodes `count` levels, from code number `first` on. Each fits 16 bits. */
OPQ_FUNCTION void opq_decode_taps(const opq_weights_t *weights, uint32_t first, uint32_t count,
                                  opq_i16_t *out)
{
    const uint8_t *const heights = weights->heights;
    const int32_t lowest = weights->lowest, step = weights->step;
    opq_reader_t reader = opq_reader(weights->codes, first, weights->bits);
    opq_i16_t *const end = out + count;
    do {
        const uint32_t code = opq_next_code(&reader);
        *out++ = (int16_t)(lowest + step * (int32_t)(heights ? heights[code] : code));
    } while (out != end);
}

#endif
