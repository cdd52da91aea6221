/* From sound to a spectrum, its bands and their logarithms, in integers.
 *
 * Each frame is raised to fill the FFT's 32 bits, and its exponent is carried to the end. */
#ifndef OPQ_OPS_SPECTROGRAM_H
#define OPQ_OPS_SPECTROGRAM_H

#include "ops/fourier_fixed.h"
#include "ops/fourier.h"
#include "core/long_math.h"

typedef struct {
    opq_frames_t frames;
    const uint16_t *weights; /* of the bands' bins, in order */
    uint32_t epsilon[2];     /* added to each bin's power when a frame is raised the most: low word first */
    opq_floating_t gain;     /* without a logarithm: twice the steps of the output in a unit */
    opq_floating_t offset;   /* added before the logarithm; none if the mantissa is zero */
    int32_t floor, centre;   /* logarithms in units of 2^-20 octaves: the least, and that of a stored zero */
    opq_factor_t factor;     /* from those units. Its zero is the output's in either case */
    int16_t x_zero;
    uint8_t top, most_raised; /* the bits that a raised sample may have, and the most that it may gain */
} opq_spectrogram_t;

OPQ_INLINE uint32_t opq_sample_bits(const void *x, int32_t index, int32_t zero, int bytes)
{
    const int32_t sample = opq_load(x, (uint32_t)index, bytes) - zero;
    return (uint32_t)(sample ^ (sample >> 31));
}

/* Tapers a frame into `out`, and returns the bits by which it was raised. */
OPQ_INLINE int32_t opq_taper_frame(const opq_spectrogram_t *step, const void *x, int32_t start,
                                   opq_amplitude_t *out, int bytes)
{
    const int32_t zero = step->x_zero;
    int32_t first;
    const int32_t last = opq_frame_taps(&step->frames, start, &first);
    const int16_t *const taper = step->frames.taper;
    uint32_t bits = 1;
    int32_t i = first;
    for (; i + 4 <= last; i += 4) {
        OPQ_UNROLL
        for (int32_t k = 0; k < 4; k++) {
            bits |= opq_sample_bits(x, start + i + k, zero, bytes);
        }
    }
    for (; i < last; i++) {
        bits |= opq_sample_bits(x, start + i, zero, bytes);
    }
    const int32_t raised = opq_min(step->top - 32 + opq_leading_zeros(bits), step->most_raised);
    const int32_t gain = (int32_t)1 << raised;
    for (i = first; i + 4 <= last; i += 4) {
        OPQ_UNROLL
        for (int32_t k = 0; k < 4; k++) {
            out[i + k] =
                opq_scale_high((opq_load(x, (uint32_t)(start + i + k), bytes) - zero) * gain, taper[i + k]);
        }
    }
    for (; i < last; i++) {
        out[i] = opq_scale_high((opq_load(x, (uint32_t)(start + i), bytes) - zero) * gain, taper[i]);
    }
    opq_clear_amplitudes(out, 0, opq_min(first, last));
    opq_clear_amplitudes(out, opq_max(last, 0), 2 * (int32_t)step->frames.pairs);
    return raised;
}

/* Replaces each bin by 64 bits of its power, less the 13 that a sum of bins needs, or of its magnitude. */
OPQ_INLINE void opq_bin_sizes(const opq_spectrogram_t *step, opq_complex_t *bins, int32_t raised, int power)
{
    const uint64_t given = (uint64_t)step->epsilon[1] << 32 | step->epsilon[0];
    const int32_t drop = 2 * (step->most_raised - raised);
    const uint64_t epsilon = (uint64_t)opq_word_from(given >> 32, drop) << 32 | opq_word_from(given, drop);
    for (opq_complex_t *bin = bins, *const last = bins + step->frames.pairs; bin <= last; bin++) {
        uint64_t size = opq_long_square(bin->re) + opq_long_square(bin->im);
        if (power == 1) {
            opq_floating_t fours;
            opq_in_fours(size + epsilon, &fours);
            size = opq_upper_product(fours.mantissa, opq_inverse_root(fours.mantissa)) << 1 >>
                   (15 - fours.exponent);
        } else {
            size >>= 13;
        }
        bin->re = (int32_t)(uint32_t)size;
        bin->im = (int32_t)(size >> 32);
    }
}

/* size * 2^exponent in steps of the output. Past 2^21 it is only large. */
OPQ_FUNCTION int32_t opq_linear_steps(const opq_spectrogram_t *step, uint64_t size, int32_t exponent)
{
    opq_floating_t value;
    opq_floating(size, &value);
    const int32_t drop = opq_max(-32 - value.exponent - exponent - step->gain.exponent, 8);
    return drop < 32 && size
               ? (int32_t)((opq_upper_product(value.mantissa, step->gain.mantissa) >> drop) + 1) >> 1
               : 0;
}

OPQ_INLINE int32_t opq_logarithm_steps(const opq_spectrogram_t *step, uint64_t size, int32_t exponent)
{
    opq_floating_t value;
    opq_floating(size, &value);
    value.exponent += size ? exponent : -200;
    if (step->offset.mantissa) {
        const int32_t common = opq_max(value.exponent, step->offset.exponent) + 1;
        const uint32_t sum = (value.mantissa >> opq_min(common - value.exponent, 31)) +
                             (step->offset.mantissa >> opq_min(common - step->offset.exponent, 31));
        value.mantissa = sum >> 31 ? sum : sum << 1;
        value.exponent = common - 1 + (int32_t)(sum >> 31);
    }
    const int32_t logarithm = (value.exponent + 31) * (1 << 20) + opq_log2_fraction(value.mantissa);
    return opq_factor(opq_max(logarithm, step->floor) - step->centre, step->factor.multiplier,
                      step->factor.shift, 0);
}

/* `power` is 2, 1 for magnitudes, or 0 for the real and imaginary parts themselves. */
OPQ_INLINE void opq_spectrogram(const opq_spectrogram_t *restrict step, void *arena, int power, int has_bands,
                                int is_log, int has_odd_radix, int x_bytes, int y_bytes)
{
    const opq_frames_t *const frames = &step->frames;
    const uint8_t *x = opq_at(arena, frames->x);
    uint8_t *y = opq_at(arena, frames->y);
    void *const scratch = opq_at(arena, frames->scratch);
    for (uint32_t left = frames->batch; left; left--, x += frames->samples * (uint32_t)x_bytes) {
        for (uint32_t frame = 0; frame < frames->frames; frame++) {
            const int32_t start = (int32_t)(frame * frames->hop) - (int32_t)frames->before;
            const int32_t raised = opq_taper_frame(step, x, start, scratch, x_bytes);
            opq_complex_t *const bins = opq_fourier(frames, scratch, has_odd_radix);
            const uint16_t *weight = step->weights;
            if (power) {
                opq_bin_sizes(step, bins, raised, power);
            }
            for (uint32_t i = 0; i < frames->outputs; i++, y += y_bytes) {
                const int32_t part = power ? 0 : i % 2 ? bins[i / 2].im : bins[i / 2].re;
                int32_t exponent = power == 2 ? -2 * raised : -raised;
                uint64_t size = opq_magnitude(part);
                if (has_bands) {
                    const uint16_t *const band = frames->bands + 3 * i;
                    uint32_t high = 0;
                    for (const opq_complex_t *bin = bins + band[0], *const end = bin + band[1]; bin != end;
                         bin++) {
                        const uint32_t share = *weight++;
                        high += power == 2 ? (uint32_t)bin->im * share : 0;
                        size += opq_long_product((uint32_t)bin->re, share);
                    }
                    size += (uint64_t)high << 32;
                    exponent -= band[2];
                } else if (power) {
                    size = (uint64_t)(uint32_t)bins[i].im << 32 | (uint32_t)bins[i].re;
                }
                const int32_t steps = is_log ? opq_logarithm_steps(step, size, exponent)
                                             : opq_linear_steps(step, size, exponent);
                opq_store(y, 0, opq_saturate((part < 0 ? -steps : steps) + step->factor.zero, y_bytes),
                          y_bytes);
            }
        }
    }
}

#endif
