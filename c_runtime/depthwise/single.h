/* Depthwise convolution whose one window is the whole input, as in an SVDF or a streaming layer. Each weight
 * is used once, so it goes from codes to sums, and on through a dense layer's output stage. The codes of four
 * channels come tap by tap. */
#ifndef OPQ_DEPTHWISE_SINGLE_H
#define OPQ_DEPTHWISE_SINGLE_H

#include "dense/outputs.h"
#include "depthwise/levels.h"

typedef struct opq_single_depthwise opq_single_depthwise_t;

struct opq_single_depthwise {
    opq_weights_t weights;
    const int8_t *levels; /* or NULL, where each code is its level in two's complement */
    void (*sums)(const opq_single_depthwise_t *step, const void *input, opq_dense_batch_t *batch);
    opq_dense_outputs_t *outputs;
    uint32_t input, output, channels, taps;
};

/* The next four codes. `at` counts bytes if four codes fill some, and else bits. */
OPQ_INLINE uint32_t opq_take_codes(const uint8_t *codes, uint32_t at, int bits)
{
    if (bits == 2 || bits == 4 || bits == 8) {
        const void *const from = codes + at;
        return bits == 2   ? codes[at]
               : bits == 4 ? (uint32_t)*(const opq_i16_t *)from
                           : *(const uint32_t *)from;
    }
    return opq_code_window(codes, bits % 2 ? at : 8 * at);
}

/* Past the last channel, it reads the next pixel's, whose sums may wrap. */
OPQ_INLINE void opq_single_sums(const opq_single_depthwise_t *step, const void *input,
                                opq_dense_batch_t *batch, int bits, int has_levels, int input_bytes)
{
    const uint32_t advance = (uint32_t)(bits % 2 ? 4 * bits : bits / 2),
                   pixel = step->channels * (uint32_t)input_bytes;
    const uint32_t length = step->taps * advance;
    const uint8_t *const codes = step->weights.codes;
    const int8_t *const levels = step->levels;
    uint32_t at = batch->row / 4 * length;
    const uint8_t *first = (const uint8_t *)input + batch->row * (uint32_t)input_bytes;
    uint32_t *to = batch->sums, *const end = to + batch->count;
    do {
        const uint8_t *in = first;
        const uint32_t stop = at + length;
        uint32_t sums[4];
        sums[0] = sums[1] = sums[2] = sums[3] = 0;
        for (;; in += pixel) {
            const uint32_t window = opq_take_codes(codes, at, bits);
            int32_t x[4];
            OPQ_UNROLL
            for (uint32_t lane = 0; lane < 4; lane++) {
                x[lane] = opq_load(in, lane, input_bytes);
            }
            OPQ_UNROLL
            for (int lane = 0; lane < 4; lane++) {
                const uint32_t code = window << (32 - bits * (lane + 1));
                const int32_t level = has_levels ? levels[code >> (32 - bits)] : (int32_t)code >> (32 - bits);
                sums[lane] += (uint32_t)(level * x[lane]);
            }
            if ((at += advance) == stop) {
                break;
            }
        }
        OPQ_UNROLL
        for (uint32_t lane = 0; lane < 4; lane++) {
            *to++ = sums[lane];
            OPQ_IN_ORDER(); /* single stores are faster than doubles */
        }
        first += 4 * input_bytes;
    } while (to < end);
}

OPQ_FUNCTION void opq_single_depthwise(const opq_single_depthwise_t *step, void *arena)
{
    opq_dense_batch_t batch;
    batch.out = opq_at(arena, step->output);
    batch.base = 0;
    for (batch.row = 0; batch.row < step->channels; batch.row += OPQ_BATCH_ROWS) {
        batch.count = (uint32_t)opq_min(OPQ_BATCH_ROWS, (int32_t)(step->channels - batch.row));
        step->sums(step, opq_at(arena, step->input), &batch);
        step->outputs(&step->weights, &batch);
    }
}

#endif
