/* Layer, RMS and L2 normalization of rows, in integers. */
#ifndef OPQ_OPS_NORMALIZE_H
#define OPQ_OPS_NORMALIZE_H

#include "core/halves.h"
#include "core/long_math.h"
#include "arch/helium/wide_lanes.h"

/* A row's spread is columns^2 times its variance, in steps of the widened input. */
typedef struct {
    uint32_t x, y, rows, columns;
    const int16_t *factors;        /* a gain and an offset for each column */
    uint32_t epsilon[2], floor[2]; /* added to the spread, and its least value: low word first */
    int32_t bias;
    int16_t x_zero;
    uint8_t point; /* bits below the point of a normalized value */
    uint8_t offset_shift, shift;
} opq_normalize_t;

/* The sum of a row's stored values, and of their squares. */
OPQ_INLINE uint64_t opq_row_squares(const uint8_t *x, uint32_t count, int32_t *total, int bytes, int in_words)
{
    uint32_t sum = 0, small = 0;
    uint64_t large = 0;
    uint32_t i = 0;
#if OPQ_HAS_HELIUM
    for (; bytes == 1 && i + 16 <= count; i += 16) {
        const int8x16_t values = vldrbq_s8((const int8_t *)x + i);
        sum = (uint32_t)vaddvaq_s8((int32_t)sum, values);
        small = (uint32_t)vmladavaq_s8((int32_t)small, values, values);
    }
#endif
    for (; OPQ_HAS_DSP && bytes == 1 && in_words && i < count; i += 4) {
        const uint32_t word = *(const opq_u32_t *)(const void *)(x + i);
        const uint32_t even = opq_signed_halves(word, 0), odd = opq_signed_halves(word, 1);
        sum = opq_dot_halves(opq_add_halves(even, odd), 0x10001, sum);
        small = opq_dot_halves(even, even, opq_dot_halves(odd, odd, small));
    }
#if OPQ_HAS_DSP
    for (; bytes == 2 && in_words && i < count; i += 4) {
        const opq_u32_t *const words = (const void *)(x + 2 * i);
        const uint32_t first = words[0], second = words[1];
        sum = opq_dot_halves(first, 0x10001, opq_dot_halves(second, 0x10001, sum));
        __asm("smlald %Q0, %R0, %1, %1\n smlald %Q0, %R0, %2, %2" : "+&r"(large) : "r"(first), "r"(second));
    }
#endif
    for (; i < count; i++) {
        const int32_t value = opq_load(x, i, bytes);
        sum += (uint32_t)value;
        if (bytes == 1) {
            small += (uint32_t)(value * value);
        } else {
            large += (uint32_t)(value * value);
        }
    }
    *total = (int32_t)sum;
    return large + small;
}

/* With `in_words`, every row starts on a word. */
OPQ_INLINE void opq_normalize(const opq_normalize_t *restrict step, void *arena, int centres, int x_bytes,
                              int y_bytes, int in_words)
{
    const uint32_t columns = step->columns, offset_shift = step->offset_shift, shift = step->shift;
    const uint8_t *x = opq_at(arena, step->x);
    uint8_t *y = opq_at(arena, step->y);
    for (uint32_t row = step->rows; row; row--) {
        int32_t total;
        uint64_t spread = opq_long_times(opq_row_squares(x, columns, &total, x_bytes, in_words), columns);
        const int32_t centre = centres ? total : step->x_zero * (int32_t)columns;
        const uint32_t away = opq_magnitude(total - centre);
        spread += opq_long_product(away, away) - opq_long_product(opq_magnitude(total), opq_magnitude(total));
        spread <<= x_bytes == 1 ? 16 : 0;
        spread += (uint64_t)step->epsilon[1] << 32 | step->epsilon[0];
        const uint64_t least = (uint64_t)step->floor[1] << 32 | step->floor[0];
        opq_floating_t fours;
        opq_in_fours(spread > least ? spread : least, &fours);
        const uint32_t root = opq_inverse_root(fours.mantissa);
        const int32_t drop = (x_bytes == 1 ? 38 : 46) + fours.exponent - step->point;
        /* A normalized value is stored * slope + start. It fits 32 bits even where these two wrap. */
        const uint32_t slope = opq_word_from(opq_long_product(columns, root), drop);
        const int32_t whole = centres
                                  ? (int32_t)opq_quotient((uint32_t)total + 32768 * columns, columns) - 32768
                                  : step->x_zero;
        const uint32_t rest = (uint32_t)(centre - whole * (int32_t)columns);
        const uint32_t start =
            0 - (uint32_t)whole * slope - opq_word_from(opq_long_product(rest, root), drop);
        const int16_t *factor = step->factors, *const end = factor + 2 * columns;
        const int32_t bias = step->bias;
#if OPQ_HAS_HELIUM
        for (; end - factor >= 8; factor += 8, x += 4 * x_bytes, y += 4 * y_bytes) {
            const int16x8_t pairs = vldrhq_s16(factor);
            const int32x4_t normal =
                vaddq_n_s32(vmulq_n_s32(opq_load4(x, x_bytes), (int32_t)slope), (int32_t)start);
            const int32x4_t scaled = vmulhq_s32(normal, vshllbq_n_s16(pairs, 16));
            const int32x4_t offset = vshlq_r_s32(vmovltq_s16(pairs), (int32_t)offset_shift);
            const int32x4_t sum = vaddq_n_s32(vaddq_s32(scaled, offset), bias);
            opq_saturate_store4(y, vshlq_r_s32(sum, -(int32_t)shift), y_bytes);
        }
#endif
        for (; factor != end; factor += 2, x += x_bytes, y += y_bytes) {
            const int32_t normal = (int32_t)((uint32_t)opq_load(x, 0, x_bytes) * slope + start);
            const int32_t offset = (int32_t)((uint32_t)factor[1] << offset_shift) + bias;
            opq_store(y, 0, opq_saturate((opq_scale_high(normal, factor[0]) + offset) >> shift, y_bytes),
                      y_bytes);
        }
    }
}

#endif
