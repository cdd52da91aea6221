/* From sound to a spectrum, its bands and their logarithms, in float. */
#ifndef OPQ_OPS_SPECTROGRAM_FLOAT_H
#define OPQ_OPS_SPECTROGRAM_FLOAT_H

#include "ops/fourier_float.h"
#include "ops/fourier.h"
#include "core/float_math.h"

typedef struct {
    opq_frames_t frames;
    const float *weights;             /* of the bands' bins, in order */
    float epsilon;                    /* added to each bin's power before its root */
    float offset, floor, gain, shift; /* log(max(band + offset, floor)) * gain + shift */
} opq_spectrogram_float_t;

/* `power` is 2, 1 for magnitudes, or 0 for the real and imaginary parts themselves. */
OPQ_INLINE void opq_spectrogram_float(const opq_spectrogram_float_t *restrict step, void *arena, int power,
                                      int has_bands, int is_log, int has_odd_radix)
{
    const opq_frames_t *const frames = &step->frames;
    const opq_f32_t *x = opq_at(arena, frames->x);
    opq_f32_t *y = opq_at(arena, frames->y);
    void *const scratch = opq_at(arena, frames->scratch);
    for (uint32_t left = frames->batch; left; left--, x += frames->samples) {
        for (uint32_t frame = 0; frame < frames->frames; frame++) {
            const int32_t start = (int32_t)(frame * frames->hop) - (int32_t)frames->before;
            int32_t first;
            const int32_t last = opq_frame_taps(frames, start, &first);
            for (int32_t i = first; i < last; i++) {
                ((opq_f32_t *)scratch)[i] = opq_product(x[start + i], frames->taper[i]);
            }
            opq_clear_amplitudes(scratch, 0, opq_min(first, last));
            opq_clear_amplitudes(scratch, opq_max(last, 0), 2 * (int32_t)frames->pairs);
            opq_complex_t *const bins = opq_fourier(frames, scratch, has_odd_radix);
            for (uint32_t i = 0; power && i <= frames->pairs; i++) {
                const float size = opq_product(bins[i].re, bins[i].re) + opq_product(bins[i].im, bins[i].im);
                bins[i].re = power == 1 ? opq_sqrtf(size + step->epsilon) : size;
            }
            const float *weight = step->weights;
            for (uint32_t i = 0; i < frames->outputs; i++) {
                float size = 0.0f;
                if (has_bands) {
                    const uint16_t *const band = frames->bands + 3 * i;
                    for (const opq_complex_t *bin = bins + band[0], *const end = bin + band[1]; bin != end;
                         bin++) {
                        size += opq_product(bin->re, *weight++);
                    }
                } else {
                    size = power ? bins[i].re : i % 2 ? bins[i / 2].im : bins[i / 2].re;
                }
                if (is_log) {
                    size = opq_product(opq_logf(opq_maxf(size + step->offset, step->floor)), step->gain) +
                           step->shift;
                }
                *y++ = size;
                OPQ_HIDE(y); /* or the loop could become memcpy */
            }
        }
    }
}

#endif
