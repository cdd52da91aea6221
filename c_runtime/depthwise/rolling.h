/* int8 depthwise convolution with a 3x3 window, straight from the input. The window rolls along a line of
 * outputs: each three inputs are loaded once, and add to the sums of all the windows that hold them. */
#ifndef OPQ_DEPTHWISE_ROLLING_H
#define OPQ_DEPTHWISE_ROLLING_H

#include "depthwise/taps.h"
#include "halves.h"

typedef struct opq_rolling opq_rolling_t;

/* A channel's filter as some lines see it. At an edge the window moves inwards and its weights move outwards.
 */
typedef struct {
    int32_t weights[3][3]; /* [along][across] */
    int32_t bias, multiplier;
    int32_t first, last; /* the products of a row of padding with the first and last weights along */
} opq_rolling_filter_t;

typedef void opq_roll_t(const opq_rolling_t *step, const opq_rolling_filter_t *filter, const int8_t *in,
                        int8_t *out, uint32_t lines);

struct opq_rolling {
    opq_weights_t weights;
    opq_roll_t *roll;
    uint32_t input, output, channels;
    uint32_t in_along, in_across, out_along, out_across; /* bytes to the next pixel */
    uint32_t inner_lines;                                /* whose windows have no padding across */
    uint32_t length;    /* outputs of a line, less one that ends in padding */
    uint32_t last_line; /* bytes to the window of a line with padding after */
    int16_t padding;
    uint8_t stride_across, pads_start, pads_end, pads_first_line, pads_last_line;
};

#if OPQ_HAS_DSP
typedef struct {
    uint32_t pair;
    int32_t single;
} opq_three_t;

OPQ_INLINE opq_three_t opq_three(int32_t a, int32_t b, int32_t c)
{
    opq_three_t three;
    __asm("pkhbt %0, %1, %2, lsl #16" : "=r"(three.pair) : "r"(a), "r"(b));
    three.single = c;
    return three;
}

OPQ_INLINE int32_t opq_dot_three(opq_three_t a, opq_three_t b, int32_t sum)
{
    __asm("smlabb %0, %1, %2, %3" : "=r"(sum) : "r"(a.single), "r"(b.single), "r"(sum));
    return (int32_t)opq_dot_halves(a.pair, b.pair, (uint32_t)sum);
}
#else
typedef struct {
    int32_t a, b, c;
} opq_three_t;

OPQ_INLINE opq_three_t opq_three(int32_t a, int32_t b, int32_t c)
{
    opq_three_t three;
    three.a = a, three.b = b, three.c = c;
    return three;
}

OPQ_INLINE int32_t opq_dot_three(opq_three_t x, opq_three_t y, int32_t sum)
{
    return sum + x.a * y.a + x.b * y.b + x.c * y.c;
}
#endif

OPQ_INLINE opq_three_t opq_load_three(const int8_t *in, size_t across)
{
    return opq_three(in[0], in[across], in[2 * across]);
}

OPQ_INLINE void opq_roll(const opq_rolling_t *step, const opq_rolling_filter_t *filter, const int8_t *in,
                         int8_t *out, uint32_t lines, int stride)
{
    const size_t along = step->in_along, across = step->in_across, out_along = step->out_along;
    const opq_three_t w0 = opq_three(filter->weights[0][0], filter->weights[0][1], filter->weights[0][2]);
    const opq_three_t w1 = opq_three(filter->weights[1][0], filter->weights[1][1], filter->weights[1][2]);
    const opq_three_t w2 = opq_three(filter->weights[2][0], filter->weights[2][1], filter->weights[2][2]);
    const int32_t bias = filter->bias, multiplier = filter->multiplier;
    const uint32_t shift = step->weights.shift;
    for (;; in += across * step->stride_across, out += step->out_across) {
        const int8_t *from = in;
        int8_t *to = out;
        int32_t older, newer = bias + filter->first;
        uint32_t left = step->length;
        opq_three_t x;
        if (!step->pads_start) newer = opq_dot_three(opq_load_three(from, across), w0, bias), from += along;
        x = opq_load_three(from, across);
        older = opq_dot_three(x, w1, newer);
        if (stride == 1) newer = opq_dot_three(x, w0, bias);
        for (;;) {
            x = opq_load_three(from += along, across);
            *to = opq_output(opq_dot_three(x, w2, older), multiplier, shift);
            if (stride == 1) {
                older = opq_dot_three(x, w1, newer), newer = opq_dot_three(x, w0, bias);
                if (!--left) break;
            } else {
                older = opq_dot_three(x, w0, bias);
                if (!--left) break;
                older = opq_dot_three(opq_load_three(from += along, across), w1, older);
            }
            to += out_along;
        }
        if (step->pads_end) {
            if (stride == 2) older = opq_dot_three(opq_load_three(from + along, across), w1, older);
            to[out_along] = opq_output(older + filter->last, multiplier, shift);
        }
        if (!--lines) break;
    }
}

/* `moved` is 1 on a line with padding before it, -1 with padding after, and else 0. */
OPQ_FUNCTION void opq_roll_lines(const opq_rolling_t *step, const opq_i16_t *taps, uint32_t channel,
                                 int moved, const int8_t *in, int8_t *out, uint32_t lines)
{
    opq_rolling_filter_t filter;
    int32_t lost = 0;
    for (int along = 0; along < 3; along++, taps += 3) {
        int32_t *const w = filter.weights[along];
        if (moved > 0)
            lost += taps[0], w[0] = taps[1], w[1] = taps[2], w[2] = 0;
        else if (moved < 0)
            w[0] = 0, w[1] = taps[0], w[2] = taps[1], lost += taps[2];
        else
            w[0] = taps[0], w[1] = taps[1], w[2] = taps[2];
    }
    filter.bias = step->weights.biases[channel] + lost * step->padding;
    filter.multiplier = opq_multiplier(&step->weights, channel);
    filter.first = (filter.weights[0][0] + filter.weights[0][1] + filter.weights[0][2]) * step->padding;
    filter.last = (filter.weights[2][0] + filter.weights[2][1] + filter.weights[2][2]) * step->padding;
    step->roll(step, &filter, in, out, lines);
}

OPQ_FUNCTION void opq_rolling_depthwise(const opq_rolling_t *step, void *arena)
{
    const uint32_t edge = step->pads_first_line;
    for (uint32_t channel = 0; channel < step->channels; channel++) {
        const int8_t *const in = opq_at(arena, step->input + channel);
        int8_t *const out = opq_at(arena, step->output + channel);
        int16_t taps[9];
        opq_decode_taps(&step->weights, 9 * channel, 9, taps);
        if (edge) opq_roll_lines(step, taps, channel, 1, in, out, 1);
        opq_roll_lines(step, taps, channel, 0, in + edge * (step->stride_across - 1u) * step->in_across,
                       out + edge * step->out_across, step->inner_lines);
        if (step->pads_last_line)
            opq_roll_lines(step, taps, channel, -1, in + step->last_line,
                           out + (edge + step->inner_lines) * step->out_across, 1);
    }
}

#endif
