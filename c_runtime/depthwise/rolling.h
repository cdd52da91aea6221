/* int8 depthwise convolution with a 3x3 window, straight from the input. The window rolls along a line of
 * outputs: each three inputs are loaded once, and add to the sums of all the windows that hold them. */
#ifndef OPQ_DEPTHWISE_ROLLING_H
#define OPQ_DEPTHWISE_ROLLING_H

#include "depthwise/lines.h"
#include "depthwise/taps.h"
#include "arch/dsp/roll.h"
#include "arch/thumb1/roll.h"

typedef struct {
    opq_weights_t weights;
    opq_line_shape_t shape;
    void (*roll)(const opq_line_shape_t *shape, opq_lines_t *lines);
    uint32_t input, output, channels;
    /* The lines with padding before them, with none, and with padding after. */
    struct {
        uint32_t input;
        uint16_t count;
    } sides[3];
    int16_t padding;
} opq_rolling_t;

OPQ_INLINE int32_t opq_row_sum(const int32_t *w, const int32_t *x, int32_t sum)
{
    return sum + w[0] * x[0] + w[1] * x[1] + w[2] * x[2];
}

OPQ_INLINE const int8_t *opq_load_row(const int8_t *in, size_t across, int32_t *x)
{
    x[0] = in[0], x[1] = in[across], x[2] = in[2 * across];
    return in;
}

OPQ_INLINE void opq_roll(const opq_line_shape_t *shape, opq_lines_t *lines, int stride)
{
#if OPQ_HAS_DSP || OPQ_IS_THUMB1
    (stride == 1 ? opq_roll_by_one : opq_roll_by_two)(shape, lines);
#else
    const size_t along = shape->along, across = shape->across, out_along = shape->out_along;
    const int32_t bias = lines->bias, multiplier = lines->multiplier;
    int32_t w[3][3], x[3];
    OPQ_UNROLL for (int tap = 0; tap < 9; tap++) w[tap / 3][tap % 3] = lines->weights[tap + tap / 3];
    for (;; lines->in += shape->in_line, lines->out += shape->out_line) {
        const int8_t *from = lines->in;
        int8_t *to = lines->out, *const last = to + (shape->length - 1) * out_along;
        int32_t older = bias + lines->first, newer;
        if (!shape->pads_start)
            from = opq_load_row(from, across, x) + along, older = opq_row_sum(w[0], x, bias);
        opq_load_row(from, across, x);
        older = opq_row_sum(w[1], x, older), newer = opq_row_sum(w[0], x, bias);
        for (;; to += out_along) {
            from = opq_load_row(from + along, across, x);
            *to = opq_output(opq_row_sum(w[2], x, older), multiplier);
            if (stride == 1) older = opq_row_sum(w[1], x, newer);
            newer = opq_row_sum(w[0], x, bias);
            if (to == last && (stride == 1 || !shape->pads_end)) break;
            if (stride == 2)
                from = opq_load_row(from + along, across, x), older = opq_row_sum(w[1], x, newer);
            if (to == last) break;
        }
        if (shape->pads_end) to[out_along] = opq_output(older + lines->last, multiplier);
        if (!--lines->count) break;
    }
#endif
}

/* At a side the window moves inwards by a pixel, and its weights move outwards: the zeros between the rows of
 * `taps` come in, and the column that goes out meets only padding. */
OPQ_FUNCTION void opq_rolling_depthwise(const opq_rolling_t *step, void *arena)
{
    const int32_t padding = step->padding;
    int16_t taps[14];
    taps[0] = 0;
    for (uint32_t channel = 0; channel < step->channels; channel++) {
        uint32_t output = step->output + channel;
        opq_lines_t lines;
        opq_decode_taps(&step->weights, channel, 3, 3, 4, taps + 1);
        lines.multiplier = opq_multiplier(step->weights.gains[channel]);
        OPQ_UNROLL for (int side = 0; side < 3; side++)
        {
            const int16_t *const w = taps + 2 - side, *const lost = taps + 1 + side;
            if (!(lines.count = step->sides[side].count)) continue;
            lines.in = opq_at(arena, step->input + step->sides[side].input + channel);
            lines.out = opq_at(arena, output), output += lines.count * step->shape.out_line;
            lines.weights = w;
            lines.bias =
                step->weights.biases[channel] + (side == 1 ? 0 : (lost[0] + lost[4] + lost[8]) * padding);
            lines.first = (w[0] + w[1] + w[2]) * padding, lines.last = (w[8] + w[9] + w[10]) * padding;
            step->roll(&step->shape, &lines);
        }
    }
}

#endif
