/* The arithmetic of fourier.h in integers: 32-bit values, and twiddles with 15 bits below the point. */
#ifndef OPQ_OPS_FOURIER_FIXED_H
#define OPQ_OPS_FOURIER_FIXED_H

#include "core/scaling.h"

typedef opq_i32_t opq_amplitude_t;
typedef int16_t opq_twiddle_t;

OPQ_INLINE int32_t opq_turned(int32_t amplitude, int32_t twiddle)
{
    return opq_scale_high(amplitude, twiddle);
}
OPQ_INLINE int32_t opq_unturned(int32_t amplitude) { return amplitude >> 1; }

#endif
