/* Between a float port and integers, with a scale and an offset for each channel. The floats are taken apart
 * and put together by hand, so fixed arithmetic needs no floating point even here. */
#ifndef OPQ_OPS_RESCALE_H
#define OPQ_OPS_RESCALE_H

#include "core/base.h"

/* A channel has five words. Its floats count in units of 2^(EXPONENT - 150), as a mantissa does. */
enum { OPQ_RESCALE_EXPONENT, OPQ_RESCALE_FROM, OPQ_RESCALE_MULTIPLIER, OPQ_RESCALE_SHIFT, OPQ_RESCALE_TO };

typedef struct {
    const int32_t *lines;
    uint32_t x, y, rows, channels;
} opq_rescale_t;

/* Both `x` and the line's FROM are below 2^30, so their difference fits. */
OPQ_INLINE int64_t opq_along_line(const int32_t *line, int32_t x)
{
    const int64_t product = (int64_t)(x - line[OPQ_RESCALE_FROM]) * line[OPQ_RESCALE_MULTIPLIER];
    return (((product >> line[OPQ_RESCALE_SHIFT]) + 1) >> 1) + line[OPQ_RESCALE_TO];
}

/* Rounds towards zero, and saturates below 2^30. Infinity and NaN saturate, and subnormals are zero. */
OPQ_INLINE int32_t opq_float_to_units(uint32_t bits, int32_t unit_exponent)
{
    const int32_t exponent = (int32_t)(bits >> 23 & 0xFFu), excess = exponent - unit_exponent;
    int32_t size = 0x3FFFFFFF;
    if (exponent == 0 || excess < -24) {
        size = 0;
    } else if (excess <= 6) {
        size = (int32_t)((bits & 0x7FFFFFu) | 0x800000u) << 6 >> (6 - excess);
    }
    return bits >> 31 ? -size : size;
}

/* Rounds to nearest, halves away from zero. */
OPQ_INLINE uint32_t opq_units_to_float(int32_t units, int32_t unit_exponent)
{
    uint32_t size = (uint32_t)(units < 0 ? -units : units);
    int32_t exponent = unit_exponent + 7;
    if (size == 0) {
        return 0;
    }
    for (; size >> 30 == 0; size <<= 1) {
        exponent--;
    }
    /* The mantissa's leading one, and any carry out of it, add to the exponent. */
    return ((uint32_t)units & 0x80000000u) | (((uint32_t)(exponent - 1) << 23) + ((size + 64) >> 7));
}

/* One of the two sizes is 4, for the float side. */
OPQ_INLINE void opq_rescale(const opq_rescale_t *step, void *arena, int x_bytes, int y_bytes)
{
    const void *const x = opq_at(arena, step->x);
    void *const y = opq_at(arena, step->y);
    uint32_t index = 0;
    for (uint32_t row = 0; row < step->rows; row++) {
        const int32_t *line = step->lines;
        for (uint32_t channel = 0; channel < step->channels; channel++, index++, line += 5) {
            if (x_bytes == 4) {
                const uint32_t bits = ((const opq_u32_t *)x)[index];
                const int64_t wide =
                    opq_along_line(line, opq_float_to_units(bits, line[OPQ_RESCALE_EXPONENT]));
                const int32_t value = wide > INT16_MAX   ? INT16_MAX
                                      : wide < INT16_MIN ? INT16_MIN
                                                         : (int32_t)wide;
                opq_store(y, index, opq_saturate(value, y_bytes), y_bytes);
            } else {
                const int32_t units = (int32_t)opq_along_line(line, opq_load(x, index, x_bytes));
                ((opq_u32_t *)y)[index] = opq_units_to_float(units, line[OPQ_RESCALE_EXPONENT]);
            }
        }
    }
}

#endif
