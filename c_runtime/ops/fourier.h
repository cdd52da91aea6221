/* The spectrum of real values, of any even length: Stockham's FFT on pairs of them, and a last split.
 *
 * The header that comes before this one gives the arithmetic: opq_amplitude_t, opq_twiddle_t, and
 * opq_turned(amplitude, twiddle) and opq_unturned(amplitude), which in integers both halve. */
#ifndef OPQ_OPS_FOURIER_H
#define OPQ_OPS_FOURIER_H

#include "core/base.h"

typedef struct OPQ_ALIASING {
    opq_amplitude_t re, im;
} opq_complex_t;

typedef struct {
    uint32_t x, y, batch, samples; /* samples in each of the batch */
    uint32_t frames, hop, before;  /* the first frame starts with `before` zeros */
    uint32_t taps, pairs;          /* the taper's length, and half the transform's */
    uint32_t scratch;              /* two buffers of pairs + 1 complex values */
    const opq_twiddle_t *taper;
    const opq_twiddle_t
        *turns;              /* cos and -sin: of each pairs-th of a circle, then of half steps to a quarter */
    const uint16_t *radices; /* for each pass its radix and pairs / radix, then a zero */
    const uint16_t *bands;   /* each one's first bin, number of bins and, in integers, shift */
    uint32_t outputs;        /* of a frame */
} opq_frames_t;

/* The taps of a frame that are not padding, from `*first` to the result. */
OPQ_INLINE int32_t opq_frame_taps(const opq_frames_t *frames, int32_t start, int32_t *first)
{
    *first = opq_max(-start, 0);
    return opq_min((int32_t)frames->samples - start, (int32_t)frames->taps);
}

OPQ_INLINE void opq_clear_amplitudes(opq_amplitude_t *values, int32_t from, int32_t to)
{
    for (; from < to; from++) {
        values[from] = 0;
        OPQ_HIDE(from);
    }
}

/* Complex values are only ever set member by member: an unoptimized copy of one would call memcpy. */
OPQ_INLINE void opq_rotate(opq_complex_t *z, opq_amplitude_t re, opq_amplitude_t im,
                           const opq_twiddle_t *turn)
{
    const opq_twiddle_t cosine = turn[0], sine = turn[1];
    z->re = opq_turned(re, cosine) - opq_turned(im, sine);
    z->im = opq_turned(re, sine) + opq_turned(im, cosine);
}

OPQ_INLINE void opq_place(opq_complex_t *z, opq_amplitude_t re, opq_amplitude_t im)
{
    z->re = opq_unturned(re);
    z->im = opq_unturned(im);
}

#define OPQ_WALK(pointer, distance)                                                                          \
    do {                                                                                                     \
        (pointer) += (distance);                                                                             \
        OPQ_HIDE(pointer);                                                                                   \
    } while (0)

/* A pass takes values `part` apart, and leaves them `run` apart. `run` is the product of the earlier radices.
 */
OPQ_FUNCTION void opq_fourier_fours(const opq_complex_t *x, opq_complex_t *y, uint32_t part, uint32_t run,
                                    const opq_twiddle_t *turns)
{
    for (uint32_t angle = 0; angle < part; angle += run, y += 3 * run) {
        for (const opq_complex_t *const end = x + run; x != end; x++, y++) {
            /* Each pointer walks, which takes fewer registers than an offset for each value. */
            const opq_complex_t *in = x;
            const opq_complex_t a = {in->re, in->im};
            OPQ_WALK(in, part);
            const opq_complex_t b = {in->re, in->im};
            OPQ_WALK(in, part);
            const opq_complex_t sum = {a.re + in->re, a.im + in->im}, gap = {a.re - in->re, a.im - in->im};
            OPQ_WALK(in, part);
            const opq_complex_t odd_sum = {b.re + in->re, b.im + in->im},
                                odd_gap = {b.re - in->re, b.im - in->im};
            const opq_twiddle_t *turn = turns;
            opq_complex_t *out = y;
            opq_place(out, sum.re + odd_sum.re, sum.im + odd_sum.im);
            const opq_complex_t across = {sum.re - odd_sum.re, sum.im - odd_sum.im};
            OPQ_WALK(out, run);
            OPQ_WALK(turn, 2 * angle);
            opq_rotate(out, gap.re + odd_gap.im, gap.im - odd_gap.re, turn);
            OPQ_WALK(out, run);
            OPQ_WALK(turn, 2 * angle);
            opq_rotate(out, across.re, across.im, turn);
            opq_rotate(out + run, gap.re - odd_gap.im, gap.im + odd_gap.re, turn + 2 * angle);
        }
    }
}

/* A radix of two is always the last pass, where nothing turns. */
OPQ_INLINE void opq_fourier_twos(const opq_complex_t *x, opq_complex_t *y, uint32_t part)
{
    for (uint32_t i = 0; i < part; i++) {
        const opq_complex_t a = {x[i].re, x[i].im}, b = {x[part + i].re, x[part + i].im};
        opq_place(&y[i], a.re + b.re, a.im + b.im);
        opq_place(&y[part + i], a.re - b.re, a.im - b.im);
    }
}

/* Any odd radix. Opposite terms share their products, and so do opposite results. In integers it halves
 * twice. */
OPQ_FUNCTION void opq_fourier_odd(const opq_complex_t *x, opq_complex_t *y, uint32_t part, uint32_t run,
                                  uint32_t radix, const opq_twiddle_t *turns)
{
    const uint32_t circle = part * radix;
    for (uint32_t angle = 0; angle < part; angle += run, y += (radix - 1) * run) {
        for (const opq_complex_t *const end = x + run; x != end; x++, y++) {
            opq_complex_t total;
            opq_place(&total, x->re, x->im);
            for (uint32_t k = 1; 2 * k < radix; k++) {
                opq_complex_t even, odd;
                opq_place(&even, x->re, x->im);
                odd.re = odd.im = 0;
                uint32_t turn = 0;
                for (const opq_complex_t *a = x + part, *b = x + circle - part; a < b; a += part, b -= part) {
                    turn += k * part;
                    turn -= turn >= circle ? circle : 0;
                    even.re += opq_turned(a->re + b->re, turns[2 * turn]);
                    even.im += opq_turned(a->im + b->im, turns[2 * turn]);
                    odd.re += opq_turned(a->re - b->re, turns[2 * turn + 1]);
                    odd.im += opq_turned(a->im - b->im, turns[2 * turn + 1]);
                }
                const uint32_t other = radix - k;
                total.re += opq_unturned(x[k * part].re + x[other * part].re);
                total.im += opq_unturned(x[k * part].im + x[other * part].im);
                opq_rotate(&y[k * run], even.re - odd.im, even.im + odd.re, turns + 2 * k * angle);
                opq_rotate(&y[other * run], even.re + odd.im, even.im - odd.re, turns + 2 * other * angle);
            }
            opq_place(&y[0], total.re, total.im);
        }
    }
}

/* From the real values at the start of the scratch. Returns the pairs + 1 bins, which are in it too. */
OPQ_INLINE opq_complex_t *opq_fourier(const opq_frames_t *frames, opq_complex_t *x, int has_odd_radix)
{
    const uint32_t pairs = frames->pairs;
    opq_complex_t *y = x + pairs + 1;
    uint32_t run = 1;
    for (const uint16_t *radix = frames->radices; *radix; run *= radix[0], radix += 2) {
        opq_complex_t *const spent = x;
        if (*radix == 4) {
            opq_fourier_fours(x, y, radix[1], run, frames->turns);
        } else if (*radix == 2) {
            opq_fourier_twos(x, y, radix[1]);
        } else if (has_odd_radix) {
            opq_fourier_odd(x, y, radix[1], run, *radix, frames->turns);
        }
        x = y;
        y = spent;
    }
    x[pairs].re = x[0].re;
    x[pairs].im = x[0].im;
    for (uint32_t k = 0; 2 * k <= pairs; k++) {
        const opq_complex_t a = {x[k].re, x[k].im}, b = {x[pairs - k].re, x[pairs - k].im};
        opq_complex_t even;
        opq_place(&even, a.re + b.re, a.im - b.im);
        opq_complex_t odd;
        opq_rotate(&odd, a.im + b.im, b.re - a.re, frames->turns + 2 * (pairs + k));
        x[k].re = even.re + odd.re;
        x[k].im = even.im + odd.im;
        x[pairs - k].re = even.re - odd.re;
        x[pairs - k].im = odd.im - even.im;
    }
    return x;
}

#endif
