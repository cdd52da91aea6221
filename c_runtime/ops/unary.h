/* Integer functions of one value. Those that count words also fill their output's padding. */
#ifndef OPQ_OPS_UNARY_H
#define OPQ_OPS_UNARY_H

#include "core/word_lanes.h"
#include "arch/helium/unary_run.h"

#if !OPQ_HAS_HELIUM

OPQ_INLINE void opq_clamp_run(opq_u32_t *y, const opq_u32_t *x, uint32_t words, uint32_t low, uint32_t high,
                              int bytes, int has_high)
{
    do {
        const uint32_t raised = opq_lanes_max(*x++, low, bytes);
        *y++ = has_high ? opq_lanes_min(raised, high, bytes) : raised;
    } while (--words);
}

OPQ_INLINE void opq_lookup_run(int8_t *y, const uint8_t *x, uint32_t words, const int8_t *table)
{
    const uint8_t *end = x + 4 * words;
    do {
        const int8_t a = table[x[0]], b = table[x[1]], c = table[x[2]], d = table[x[3]];
        y[0] = a;
        y[1] = b;
        y[2] = c;
        y[3] = d;
        x += 4;
        y += 4;
    } while (x != end);
}

#endif

typedef struct {
    uint32_t x, y, words;
    uint32_t low, high; /* repeated in every lane of the word */
} opq_clamp_t;

OPQ_INLINE void opq_clamp(const opq_clamp_t *step, void *arena, int bytes, int has_high)
{
    opq_clamp_run(opq_at(arena, step->y), opq_at(arena, step->x), step->words, step->low, step->high, bytes,
                  has_high);
}

typedef struct {
    uint32_t x, y, words;
    const int8_t *table; /* by the bits of an int8 input */
} opq_lookup_t;

OPQ_INLINE void opq_lookup(const opq_lookup_t *step, void *arena)
{
    opq_lookup_run(opq_at(arena, step->y), opq_at(arena, step->x), step->words, step->table);
}

/* Straight lines between knots that are 2^spacing inputs apart, and flat beyond `low` and `high`. */
typedef struct {
    uint32_t x, y, count;
    const int16_t *knots; /* 64 times an int8 output, or half an int16 one */
    int16_t low, high;
    uint8_t spacing;
} opq_curve_t;

OPQ_INLINE void opq_curve(const opq_curve_t *step, void *arena, int x_bytes, int y_bytes)
{
    const int32_t low = step->low, high = step->high, spacing = step->spacing;
    const int32_t within = ((int32_t)1 << spacing) - 1;
    const int16_t *knots = step->knots;
    const uint8_t *x = opq_at(arena, step->x), *end = x + step->count * (uint32_t)x_bytes;
    uint8_t *y = opq_at(arena, step->y);
    do {
        const int32_t along = opq_max(opq_min(opq_load(x, 0, x_bytes), high) - low, 0);
        const int16_t *knot = knots + (along >> spacing);
        const int32_t value = knot[0] + ((knot[1] - knot[0]) * (along & within) >> spacing);
        opq_store(y, 0, opq_saturate(y_bytes == 1 ? value >> 6 : value * 2, y_bytes), y_bytes);
        x += x_bytes;
        y += y_bytes;
    } while (x != end);
}

#endif
