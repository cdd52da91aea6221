/* What the gates compute with: four values at a time with Helium, and otherwise one. The bits are the same.
 */
#ifndef OPQ_RECURRENT_LANES_H
#define OPQ_RECURRENT_LANES_H

#include "arch/helium/wide_lanes.h"
#include "core/bytes.h"
#include "core/halves.h"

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

OPQ_INLINE opq_values_t opq_add_long(opq_values_t sum, opq_values_t a, opq_values_t b)
{
    return sum + vmulhq_s32(a, b);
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

/* sum + (a * b >> 32) */
OPQ_INLINE opq_values_t opq_add_long(opq_values_t sum, opq_values_t a, opq_values_t b)
{
#if OPQ_HAS_DSP
    __asm("smmla %0, %1, %2, %3" : "=r"(sum) : "r"(a), "r"(b), "r"(sum));
    return sum;
#elif defined(__riscv)
    return sum + (int32_t)((int64_t)a * b >> 32);
#else
    const int32_t first =
        (a >> 16) * (b & 0xFFFF) + (int32_t)((uint32_t)(a & 0xFFFF) * (uint32_t)(b & 0xFFFF) >> 16);
    const int32_t second = (a & 0xFFFF) * (b >> 16) + (first & 0xFFFF);
    return sum + ((a >> 16) * (b >> 16) + (first >> 16) + (second >> 16));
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

/* From a knot a 256th of the way to the next for each unit of `fraction`, rounded. */
OPQ_INLINE opq_values_t opq_between_knots(const int16_t *table, opq_values_t index, opq_values_t fraction)
{
#if OPQ_HAS_DSP && OPQ_HAS_UNALIGNED && !OPQ_HAS_HELIUM
    const uint32_t knots = ((const opq_unaligned_t *)(table + index))->value;
    return (int32_t)opq_dot_halves(knots, (uint32_t)fraction * 65535 + 256, 128) >> 8;
#else
    const opq_values_t low = opq_look_up_lanes(table, index), high = opq_look_up_lanes(table + 1, index);
    return low + (((high - low) * fraction + 128) >> 8);
#endif
}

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
