/* The rules of scaling.h on four 32-bit lanes. */
#ifndef OPQ_HELIUM_WIDE_LANES_H
#define OPQ_HELIUM_WIDE_LANES_H

#include "core/scaling.h"

#if OPQ_HAS_HELIUM

#include <arm_mve.h>

OPQ_INLINE int32x4_t opq_load4(const void *x, int bytes)
{
    return bytes == 1 ? vldrbq_s32((const int8_t *)x) : vldrhq_s32((const int16_t *)x);
}

OPQ_INLINE void opq_saturate_store4(void *y, int32x4_t x, int bytes)
{
    const int16x8_t halves = vqmovnbq_s32(vreinterpretq_s16_s32(x), x);
    if (bytes == 1) {
        vstrbq_s32((int8_t *)y, vreinterpretq_s32_s8(vqmovnbq_s16(vreinterpretq_s8_s16(halves), halves)));
    } else {
        vstrhq_s32((int16_t *)y, vreinterpretq_s32_s16(halves));
    }
}

OPQ_INLINE int32x4_t opq_term4(const opq_term_t *term, int32x4_t wide)
{
    return vaddq_n_s32(vqdmulhq_n_s32(vshlq_n_s32(wide, 15), term->multiplier), term->bias);
}

OPQ_INLINE int32x4_t opq_factor4(int32x4_t x, int32_t multiplier, int32_t shift, int32_t zero)
{
    return vaddq_n_s32(vrshlq_n_s32(vqdmulhq_n_s32(x, multiplier * 32768), -shift), zero);
}

#endif
#endif
