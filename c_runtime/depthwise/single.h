/* Depthwise convolution whose one window is the whole input, as in an SVDF or a streaming layer. Each weight
 * is used once, so it goes from codes to sums. The codes of four channels come tap by tap. */
#ifndef OPQ_DEPTHWISE_SINGLE_H
#define OPQ_DEPTHWISE_SINGLE_H

#include "depthwise/levels.h"

typedef struct {
    opq_weights_t weights;
    uint32_t input, output, channels, taps;
} opq_single_depthwise_t;

/* Past the last channel, it reads the next pixel's, whose sums may wrap. */
OPQ_INLINE void opq_single_depthwise(const opq_single_depthwise_t *step, void *arena, int input_bytes,
                                     int output_bytes)
{
    const opq_weights_t *const weights = &step->weights;
    const uint32_t bits = weights->bits, mask = (1u << bits) - 1;
    uint32_t position = 0;
    for (uint32_t channel = 0; channel < step->channels; channel += 4) {
        const uint8_t *in = opq_at(arena, step->input + channel * (uint32_t)input_bytes);
        const uint32_t end = position + 4 * bits * step->taps;
        uint32_t sums[4];
        sums[0] = sums[1] = sums[2] = sums[3] = 0;
        for (;; in += step->channels * (uint32_t)input_bytes) {
            int32_t found[4];
            opq_window_heights(opq_code_window(weights->codes, position), bits, mask, weights->heights,
                               found);
            OPQ_UNROLL
            for (uint32_t lane = 0; lane < 4; lane++) {
                sums[lane] += (uint32_t)(weights->lowest + weights->step * found[lane]) *
                              (uint32_t)opq_load(in, lane, input_bytes);
            }
            if ((position += 4 * bits) == end) {
                break;
            }
        }
        const uint32_t totals[4] = {sums[0], sums[1], sums[2], sums[3]};
        void *const out = opq_at(arena, step->output);
        for (uint32_t at = channel; at < channel + 4 && at < step->channels; at++) {
            const int32_t value = opq_scale((int32_t)totals[at % 4] + opq_bias(weights, at),
                                            opq_multiplier(weights->gains[at]));
            opq_store(out, at, opq_saturate(value, output_bytes), output_bytes);
            OPQ_HIDE(at);
        }
    }
}

#endif
