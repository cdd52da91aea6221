/* The arithmetic of fourier.h in float. */
#ifndef OPQ_OPS_FOURIER_FLOAT_H
#define OPQ_OPS_FOURIER_FLOAT_H

#include "core/floats.h"

typedef opq_f32_t opq_amplitude_t;
typedef float opq_twiddle_t;

OPQ_INLINE float opq_turned(float amplitude, float twiddle) { return opq_product(amplitude, twiddle); }
OPQ_INLINE float opq_unturned(float amplitude) { return amplitude; }

#endif
