/* What the gates compute with: four values at a time with Helium, and otherwise one. The bits are the same.
 */
#ifndef OPQ_RECURRENT_LANES_H
#define OPQ_RECURRENT_LANES_H

#include "arch/helium/wide_lanes.h"

#if OPQ_HAS_HELIUM
#define OPQ_LANES 4
typedef int32x4_t opq_values_t;
typedef uint32x4_t opq_wrapping_values_t;

OPQ_INLINE opq_values_t opq_every_lane(int32_t x) { return vdupq_n_s32(x); }

OPQ_INLINE opq_values_t opq_load_lanes(const void *from, int bytes)
{
    return bytes == 4 ? vldrwq_s32((const int32_t *)from) : opq_load4(from, bytes);
}

/* Stores the first `count`, if there are fewer than lanes. */
OPQ_INLINE void opq_store_lanes(void *to, opq_values_t x, uint32_t count, int bytes)
{
    if (bytes == 4) {
        vstrwq_s32((int32_t *)to, x);
    } else if (bytes == 1) {
        vstrbq_p_s32((int8_t *)to, x, vctp32q(count));
    } else if (count < OPQ_LANES) {
        vstrhq_p_s32((int16_t *)to, x, vctp32q(count));
    } else {
        vstrhq_s32((int16_t *)to, x);
    }
}

OPQ_INLINE opq_values_t opq_look_up_lanes(const int16_t *table, opq_values_t index)
{
    return vldrhq_gather_shifted_offset_s32(table, (uint32x4_t)index);
}

OPQ_INLINE opq_values_t opq_high_lanes(opq_values_t wide, opq_values_t narrow)
{
    return vmulhq_s32(wide, vshlq_n_s32(narrow, 16));
}

OPQ_INLINE opq_values_t opq_gain_lanes(opq_values_t x, opq_values_t gains)
{
    return vshlq_s32(vmulhq_s32(x, gains & -65536), -gains);
}

OPQ_INLINE opq_values_t opq_clamp_lanes(opq_values_t x, int32_t limit)
{
    return vmaxq_s32(vminq_s32(x, vdupq_n_s32(limit)), vdupq_n_s32(-limit));
}

#define OPQ_SATURATE_LANES(x, bits) vshrq_n_s32(vqshlq_n_s32(x, 32 - (bits)), 32 - (bits))
#else
#define OPQ_LANES 1
typedef int32_t opq_values_t;
typedef uint32_t opq_wrapping_values_t;

OPQ_INLINE opq_values_t opq_every_lane(int32_t x) { return x; }

OPQ_INLINE opq_values_t opq_load_lanes(const void *from, int bytes)
{
    return bytes == 4 ? *(const opq_i32_t *)from : opq_load(from, 0, bytes);
}

OPQ_INLINE void opq_store_lanes(void *to, opq_values_t x, uint32_t count, int bytes)
{
    (void)count;
    if (bytes == 4) {
        *(opq_i32_t *)to = x;
    } else {
        opq_store(to, 0, x, bytes);
    }
}

OPQ_INLINE opq_values_t opq_look_up_lanes(const int16_t *table, opq_values_t index) { return table[index]; }

OPQ_INLINE opq_values_t opq_high_lanes(opq_values_t wide, opq_values_t narrow)
{
    return opq_scale_high(wide, narrow);
}

/* A gain is 65536 * multiplier + shift. */
OPQ_INLINE opq_values_t opq_gain_lanes(opq_values_t x, opq_values_t gain)
{
#if OPQ_HAS_DSP
    __asm("smulwt %0, %0, %1\n asr %0, %0, %1" : "+&r"(x) : "r"(gain));
    return x;
#else
    return opq_scale_high(x, gain >> 16) >> (gain & 31);
#endif
}

OPQ_INLINE opq_values_t opq_clamp_lanes(opq_values_t x, int32_t limit)
{
    return opq_max(opq_min(x, limit), -limit);
}

OPQ_INLINE int32_t opq_saturate_17(int32_t x)
{
#if OPQ_HAS_DSP
    __asm("ssat %0, #17, %1" : "=r"(x) : "r"(x));
    return x;
#else
    return (uint32_t)((x >> 16) + 1) < 2 ? x : (x >> 31) ^ 0xFFFF;
#endif
}

/* To 8, 16 or 17 bits. */
#define OPQ_SATURATE_LANES(x, bits) ((bits) == 17 ? opq_saturate_17(x) : opq_saturate(x, (bits) / 8))
#endif

OPQ_INLINE opq_values_t opq_add_high(opq_values_t sum, opq_values_t wide, opq_values_t narrow)
{
#if OPQ_HAS_DSP && !OPQ_HAS_HELIUM
    __asm("smlawb %0, %1, %2, %3" : "=r"(sum) : "r"(wide), "r"(narrow), "r"(sum));
    return sum;
#else
    return sum + opq_high_lanes(wide, narrow);
#endif
}

#endif
