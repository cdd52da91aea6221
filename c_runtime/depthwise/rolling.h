/* int8 depthwise convolution with a 3x3 window, for cores with many registers and no SIMD, where a plane
 * would save nothing. The window rolls along a line of outputs: each three inputs are loaded once, and add to
 * the sums of all the windows that hold them. */
#ifndef OPQ_DEPTHWISE_ROLLING_H
#define OPQ_DEPTHWISE_ROLLING_H

#include "depthwise/levels.h"

/* Distances are in bytes. */
typedef struct {
    opq_weights_t weights; /* in groups of four channels; a window's rows run across the line */
    void (*roll)(const void *step, void *arena, uint32_t channel, const opq_u32_t *taps);
    uint32_t input, output, channels;
    uint32_t middle;                   /* from the input's start to the first line's middle pixels */
    uint32_t along, across, out_along; /* to the next pixel */
    uint32_t in_line, out_line, lines;
    uint32_t line_bytes;               /* of the outputs that do not end in padding */
    uint32_t first_inside, end_inside; /* the lines before the one and from the other on meet padding */
    uint8_t pads_start, pads_end;
    int8_t padding;
} opq_rolling_t;

typedef struct {
    const int8_t *at[3];
    uint32_t steps[3]; /* 0 in padding */
    int32_t x[3];
} opq_rolling_inputs_t;

OPQ_INLINE void opq_roll_on(opq_rolling_inputs_t *inputs, int moves)
{
    OPQ_UNROLL
    for (int index = 0; index < 3; index++) {
        inputs->at[index] += moves ? inputs->steps[index] : 0;
        OPQ_HIDE(inputs->at[index]);
    }
    OPQ_UNROLL
    for (int index = 0; index < 3; index++) {
        inputs->x[index] = *inputs->at[index];
    }
}

OPQ_INLINE int32_t opq_rolled_sum(const int32_t *w, const opq_rolling_inputs_t *inputs, int32_t sum)
{
    OPQ_UNROLL
    for (int index = 0; index < 3; index++) {
        sum += w[index] * inputs->x[index];
        OPQ_HIDE(sum);
    }
    return sum;
}

/* What changes only from line to line waits in memory, which leaves the registers to the inner loop. */
OPQ_INLINE void opq_roll(const void *step, void *arena, uint32_t channel, const opq_u32_t *taps, int stride)
{
    const opq_rolling_t *volatile const layer_at = step;
    const opq_rolling_t *layer = step;
    const int32_t bias = opq_bias(&layer->weights, channel),
                  multiplier = opq_multiplier(layer->weights.gains[channel]);
    const uint32_t along = layer->along;
    const volatile uint32_t out_along = layer->out_along;
    int32_t w[3][3];
    OPQ_UNROLL
    for (int tap = 0; tap < 9; tap++) {
        w[tap / 3][tap % 3] = opq_load(taps + tap, 0, 2);
    }
    const volatile int32_t first = bias + (w[0][0] + w[0][1] + w[0][2]) * layer->padding;
    const volatile int32_t last = (w[2][0] + w[2][1] + w[2][2]) * layer->padding;
    volatile uintptr_t next_in = (uintptr_t)opq_at(arena, layer->input + layer->middle + channel);
    volatile uintptr_t next_out = (uintptr_t)opq_at(arena, layer->output + channel);
    volatile uint32_t lines_done = 0;
    do {
        const int8_t *const middle = (const int8_t *)next_in;
        uintptr_t to = next_out;
        const uintptr_t end = to + layer->line_bytes;
        const uint32_t line = lines_done;
        opq_rolling_inputs_t inputs;
        next_in = (uintptr_t)middle + layer->in_line;
        next_out = to + layer->out_line;
        lines_done = line + 1;
        inputs.at[0] = inputs.at[2] = &layer->padding;
        inputs.steps[0] = inputs.steps[2] = 0;
        inputs.at[1] = middle;
        inputs.steps[1] = along;
        if (line >= layer->first_inside) {
            inputs.at[0] = middle - layer->across;
            inputs.steps[0] = along;
        }
        if (line < layer->end_inside) {
            inputs.at[2] = middle + layer->across;
            inputs.steps[2] = along;
        }
        int32_t sum = first;
        opq_roll_on(&inputs, 0);
        if (!layer->pads_start) {
            sum = opq_rolled_sum(w[0], &inputs, bias);
            opq_roll_on(&inputs, 1);
        }
        for (;;) {
            sum = opq_rolled_sum(w[1], &inputs, sum);
            const int32_t next = stride == 1 ? opq_rolled_sum(w[0], &inputs, bias) : 0;
            opq_roll_on(&inputs, 1);
            sum = opq_rolled_sum(w[2], &inputs, sum);
            const uint32_t onward = out_along; /* loaded early, so that nothing waits for it */
            *(int8_t *)to = opq_output(sum, multiplier);
            sum = stride == 1 ? next : opq_rolled_sum(w[0], &inputs, bias);
            if ((to += onward) == end) {
                break;
            }
            if (stride == 2) {
                opq_roll_on(&inputs, 1);
            }
        }
        layer = layer_at;
        if (layer->pads_end) {
            if (stride == 2) {
                opq_roll_on(&inputs, 1);
            }
            *(int8_t *)to = opq_output(opq_rolled_sum(w[1], &inputs, sum + last), multiplier);
        }
    } while (lines_done != layer->lines);
}

OPQ_FUNCTION void opq_rolling_depthwise(const opq_rolling_t *step, void *arena)
{
    opq_u32_t taps[4 * 9];
    for (uint32_t channel = 0; channel < step->channels; channel++) {
        if (channel % 4 == 0) {
            opq_decode_taps(&step->weights, 9 * channel, taps, taps + 4 * 9);
        }
        step->roll(step, arena, channel, taps + channel % 4 * 9);
    }
}

#endif
