/* int8 depthwise convolution for Helium. An element of the plane is eight channels as int16, and the codes of
 * eight channels come tap by tap. */
#ifndef OPQ_HELIUM_DEPTHWISE_H
#define OPQ_HELIUM_DEPTHWISE_H

#include "depthwise/driver.h"
#include "depthwise/taps.h"
#include "helium/output.h"

typedef struct {
    opq_planes_t planes;
    opq_weights_t weights;
} opq_helium_depthwise_t;

/* Lanes past the last channel read the next pixel, and are not stored. */
OPQ_FUNCTION void opq_helium_load(const void *step, void *arena, uint32_t from, uint32_t to, uint32_t rows)
{
    const opq_planes_t *const planes = step;
    const uint32_t channels = planes->channels, width = planes->width;
    const int8_t *in = opq_at(arena, planes->input + from);
    for (; rows; rows--, to += planes->pitch) {
        opq_i16_t *out = opq_at(arena, planes->plane + 16 * to);
#if OPQ_HAS_HELIUM
        __asm volatile("dls lr, %2\n"
                       "1: vldrb.s16 q0, [%1]\n"
                       "add %1, %3\n"
                       "vstrh.16 q0, [%0], #16\n"
                       "le lr, 1b"
                       : "+&l"(out), "+&l"(in)
                       : "r"(width), "r"(channels)
                       : "lr", "q0", "memory");
#else
        for (uint32_t x = 0; x < width; x++, in += channels, out += 8)
            for (int lane = 0; lane < 8; lane++) out[lane] = in[lane];
#endif
    }
}

/* Filters two neighbouring pixels, the second `stride` bytes on. `offsets` has the bytes from `x` to each
 * tap. */
OPQ_INLINE void opq_helium_pixels(const opq_helium_stage_t *stage, const opq_i16_t *w,
                                  const opq_u32_t *offsets, uint32_t taps, const uint8_t *x, uint32_t stride,
                                  int8_t *first, int8_t *second, uint32_t lanes)
{
#if OPQ_HAS_HELIUM
    const mve_pred16_t used = vctp16q(lanes);
    int32x4_t even0 = vldrwq_s32(stage->biases[0]), odd0 = vldrwq_s32(stage->biases[1]), even1 = even0,
              odd1 = odd0;
    int32x4_t even_multipliers, odd_multipliers;
    uint32_t at;
    __asm("dls lr, %[taps]\n"
          "1: ldr %[at], [%[offsets]], #4\n"
          "vldrh.16 q0, [%[w]], #16\n"
          "add %[at], %[x]\n"
          "vldrh.16 q1, [%[at]]\n"
          "vmullb.s16 q2, q0, q1\n"
          "vadd.i32 %q[even0], %q[even0], q2\n"
          "vmullt.s16 q2, q0, q1\n"
          "add %[at], %[stride]\n"
          "vldrh.16 q1, [%[at]]\n"
          "vadd.i32 %q[odd0], %q[odd0], q2\n"
          "vmullb.s16 q2, q0, q1\n"
          "vadd.i32 %q[even1], %q[even1], q2\n"
          "vmullt.s16 q2, q0, q1\n"
          "vadd.i32 %q[odd1], %q[odd1], q2\n"
          "le lr, 1b"
          : [even0] "+w"(even0), [odd0] "+w"(odd0), [even1] "+w"(even1), [odd1] "+w"(odd1), [at] "=&r"(at),
            [w] "+&r"(w), [offsets] "+&r"(offsets)
          : [taps] "r"(taps), [x] "r"(x), [stride] "r"(stride)
          : "lr", "q0", "q1", "q2", "memory");
    even_multipliers = vldrwq_s32(stage->multipliers[0]), odd_multipliers = vldrwq_s32(stage->multipliers[1]);
    vstrbq_p_s16(second, opq_helium_outputs(even1, odd1, even_multipliers, odd_multipliers), used);
    vstrbq_p_s16(first, opq_helium_outputs(even0, odd0, even_multipliers, odd_multipliers), used);
#else
    for (uint32_t pixel = 2; pixel--;) {
        for (uint32_t lane = 0; lane < lanes; lane++) {
            int32_t sum = stage->biases[lane % 2][lane / 2];
            for (uint32_t tap = 0; tap < taps; tap++)
                sum += w[8 * tap + lane] * opq_load(x + pixel * stride + offsets[tap], lane, 2);
            (pixel ? second : first)[lane] = opq_long_output(sum, stage->multipliers[lane % 2][lane / 2]);
        }
    }
#endif
}

/* An odd last pixel is its own neighbour. */
OPQ_FUNCTION void opq_helium_filter(const void *step, void *arena, uint32_t channel, uint32_t to,
                                    uint32_t rows)
{
    const opq_helium_depthwise_t *const layer = step;
    const opq_planes_t *const planes = step;
    const uint32_t taps = (uint32_t)planes->window_height * planes->window_width, channels = planes->channels;
    const uint32_t lanes = (uint32_t)opq_min(8, (int32_t)(channels - channel)),
                   stride = 16u * planes->stride_x;
    opq_u32_t *const offsets = opq_at(arena, planes->taps);
    opq_i16_t *const w = (void *)(offsets + taps);
    int8_t *out = opq_at(arena, planes->output + to);
    opq_helium_stage_t stage;
    opq_helium_fill_stage(&layer->weights, channel, &stage);
    opq_decode_taps(&layer->weights, channel * taps, 8 * taps, w);
    for (uint32_t y = 0; y < rows; y++) {
        const uint8_t *x = opq_at(arena, planes->plane + 16 * y * planes->stride_y * planes->pitch);
        for (uint32_t left = planes->out_width; left;) {
            const uint32_t more = left > 1;
            opq_helium_pixels(&stage, w, offsets, taps, x, more * stride, out, out + more * channels, lanes);
            left -= 1 + more, x += 2 * stride, out += channels << more;
        }
    }
}

OPQ_FUNCTION void opq_helium_depthwise(const opq_helium_depthwise_t *step, void *arena)
{
    const opq_planes_t *const planes = &step->planes;
    opq_u32_t *offset = opq_at(arena, planes->taps);
    for (uint32_t y = 0; y < planes->window_height; y++)
        for (uint32_t x = 0; x < planes->window_width; x++)
            *offset++ = 16 * (y * planes->dilation_y * planes->pitch + x * planes->dilation_x);
    opq_filter_planes(planes, arena, 8, opq_helium_load, opq_helium_filter);
}

#endif
