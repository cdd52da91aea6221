/* int8 depthwise convolution with a 3x3 window, for cores with many registers and no SIMD, where a plane
 * would save nothing. The window rolls along a line of outputs: each three inputs are loaded once, and add to
 * the sums of all the windows that hold them.
 *
 * If neighbouring lines overlap by two, a line `keeps` its middle inputs for the next one, so that its
 * outputs may replace them. */
#ifndef OPQ_DEPTHWISE_ROLLING_H
#define OPQ_DEPTHWISE_ROLLING_H

#include "depthwise/levels.h"

/* Distances are in bytes. */
typedef struct {
    opq_weights_t weights; /* in groups of four channels; a window's rows run across the line */
    uint32_t input, output, kept, channels;
    uint32_t middle;                   /* from the input's start to the first line's middle pixels */
    uint32_t along, across, out_along; /* to the next pixel */
    uint32_t in_line, out_line, lines;
    uint32_t line_bytes, kept_bytes; /* the former is of the outputs that do not end in padding */
    uint8_t pads_first, pads_last;   /* lines */
    uint8_t pads_start, pads_end;    /* of each line */
    int8_t padding;
} opq_rolling_t;

typedef struct {
    int8_t *at[3];
    uint32_t steps[3]; /* 0 in padding */
    int32_t x[3];
} opq_rolling_inputs_t;

OPQ_INLINE void opq_roll_on(opq_rolling_inputs_t *inputs, int moves, int keeps)
{
    OPQ_UNROLL
    for (int index = 0; index < 3; index++) {
        inputs->at[index] += !moves ? 0 : keeps && !index ? 1 : inputs->steps[index];
        OPQ_HIDE(inputs->at[index]);
    }
    OPQ_UNROLL
    for (int index = 0; index < 3; index++) {
        inputs->x[index] = *inputs->at[index];
    }
    if (keeps) {
        *inputs->at[0] = (int8_t)inputs->x[1];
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

/* What the first line needs from before its middle. */
OPQ_INLINE void opq_keep_first_line(const opq_rolling_t *layer, int8_t *kept, const int8_t *middle)
{
    if (layer->pads_first) {
        opq_fill_run((uint8_t *)kept, (uint8_t)layer->padding * 0x01010101u, layer->kept_bytes, 1);
    } else {
        const uint32_t along = layer->along;
        const int8_t *const end = kept + layer->kept_bytes;
        uintptr_t from = (uintptr_t)(middle - layer->across);
        do {
            const int8_t x = *(const int8_t *)from;
            from += along;
            OPQ_HIDE(from);
            *kept = x;
        } while (++kept != end);
    }
}

/* What changes only from line to line waits in memory, which leaves the registers to the inner loop. */
OPQ_INLINE void opq_roll(const opq_rolling_t *layer, void *arena, uint32_t channel, const opq_u32_t *taps,
                         int stride, int keeps)
{
    const opq_rolling_t *volatile const layer_at = layer;
    const int32_t bias = opq_bias(&layer->weights, channel),
                  multiplier = opq_multiplier(layer->weights.gains[channel]);
    const uint32_t along = layer->along;
    int8_t *const start = opq_at(arena, layer->input + layer->middle + channel), padding[1];
    int8_t *volatile before = keeps ? opq_at(arena, layer->kept) : NULL;
    int32_t w[9];
    padding[0] = layer->padding;
    if (keeps) {
        opq_keep_first_line(layer, before, start);
    }
    OPQ_UNROLL
    for (int tap = 0; tap < 9; tap++) {
        w[tap] = opq_load(taps + tap, 0, 2);
    }
    const volatile int32_t first = bias + (w[0] + w[1] + w[2]) * layer->padding;
    const volatile int32_t last = (w[6] + w[7] + w[8]) * layer->padding;
    volatile uintptr_t next_in = (uintptr_t)start,
                       next_out = (uintptr_t)opq_at(arena, layer->output + channel);
    volatile uint32_t lines_left = layer->lines;
    do {
        int8_t *const middle = (int8_t *)next_in;
        uintptr_t to = next_out;
        const uintptr_t end = to + layer->line_bytes;
        const uint32_t left = lines_left;
        opq_rolling_inputs_t inputs;
        next_in = (uintptr_t)middle + layer->in_line;
        next_out = to + layer->out_line;
        lines_left = left - 1;
        inputs.at[0] = keeps ? before : padding;
        inputs.at[1] = middle;
        inputs.at[2] = padding;
        inputs.steps[0] = inputs.steps[2] = 0;
        inputs.steps[1] = along;
        if (!keeps && left + layer->pads_first <= layer->lines) {
            inputs.at[0] = middle - layer->across;
            inputs.steps[0] = along;
        }
        if (left != layer->pads_last) {
            inputs.at[2] = middle + layer->across;
            inputs.steps[2] = along;
        }
        int32_t sum = first;
        opq_roll_on(&inputs, 0, keeps);
        if (!layer->pads_start) {
            sum = opq_rolled_sum(w, &inputs, bias);
            opq_roll_on(&inputs, 1, keeps);
        }
        const uint32_t onward = layer->out_along;
        for (;;) {
            sum = opq_rolled_sum(w + 3, &inputs, sum);
            const int32_t next = stride == 1 ? opq_rolled_sum(w, &inputs, bias) : 0;
            opq_roll_on(&inputs, 1, keeps);
            opq_store_saturated((void *)to, 0, opq_scale(opq_rolled_sum(w + 6, &inputs, sum), multiplier), 1);
            sum = stride == 1 ? next : opq_rolled_sum(w, &inputs, bias);
            if ((to += onward) == end) {
                break;
            }
            if (stride == 2) {
                opq_roll_on(&inputs, 1, keeps);
            }
        }
        layer = layer_at;
        if (layer->pads_end) {
            if (stride == 2) {
                opq_roll_on(&inputs, 1, keeps);
            }
            sum = opq_rolled_sum(w + 3, &inputs, sum + last);
            opq_store_saturated((void *)to, 0, opq_scale(sum, multiplier), 1);
        }
    } while (lines_left);
}

/* `stride` is along the lines. */
OPQ_INLINE void opq_rolling_depthwise(const opq_rolling_t *step, void *arena, int stride, int keeps)
{
    const opq_rolling_t *volatile const layer = step;
    void *volatile const base = arena;
    opq_u32_t taps[4 * 9];
    for (volatile uint32_t next = 0; next < layer->channels;) {
        const uint32_t channel = next++;
        if (channel % 4 == 0) {
            opq_decode_taps(&layer->weights, 9 * channel, taps, taps + 4 * 9);
        }
        opq_roll(layer, base, channel, taps + channel % 4 * 9, stride, keeps);
    }
}

#endif
