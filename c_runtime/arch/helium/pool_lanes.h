/* One window's maximum over 16 bytes of channels, and its average over four channels. */
#ifndef OPQ_HELIUM_POOL_LANES_H
#define OPQ_HELIUM_POOL_LANES_H

#include "ops/pool_window.h"
#include "arch/helium/wide_lanes.h"

#if OPQ_HAS_HELIUM

OPQ_INLINE void opq_max_of_vector(void *y, const void *x, const opq_pool_taps_t *taps, int form, int bytes)
{
    if (bytes == 1) {
        int8x16_t most = vdupq_n_s8(INT8_MIN);
        OPQ_POOL_EACH_TAP(taps, form, most = vmaxq_s8(most, vldrbq_s8((const int8_t *)x + tap)));
        vstrbq_s8((int8_t *)y, most);
    } else {
        int16x8_t most = vdupq_n_s16(INT16_MIN);
        OPQ_POOL_EACH_TAP(taps, form, most = vmaxq_s16(most, vldrhq_s16((const int16_t *)x + tap)));
        vstrhq_s16((int16_t *)y, most);
    }
}

OPQ_INLINE void opq_average_of_four(uint8_t *y, const uint8_t *x, const opq_pool_taps_t *taps, int32_t start,
                                    int32_t gain, const int16_t *factor, int form, int x_bytes, int y_bytes)
{
    int32x4_t sums = vdupq_n_s32(start);
    if (form == OPQ_POOL_WHOLE && x_bytes == 1) {
        __asm("dls lr, %[count]\n"
              "1:\tvldrb.s32 q0, [%[x]]\n\t"
              "add %[x], %[x], %[step]\n\t"
              "vadd.i32 %q[sums], %q[sums], q0\n\t"
              "le lr, 1b"
              : [sums] "+&w"(sums), [x] "+&l"(x)
              : [count] "r"(taps->columns), [step] "r"(taps->column_step)
              : "lr", "q0", "memory");
    } else {
        OPQ_POOL_EACH_TAP(taps, form, sums = vaddq_s32(sums, opq_load4(x + tap * x_bytes, x_bytes)));
    }
    opq_saturate_store4(y, opq_factor4(vmulq_n_s32(sums, gain), factor[0], factor[1], factor[2]), y_bytes);
}

#endif
#endif
