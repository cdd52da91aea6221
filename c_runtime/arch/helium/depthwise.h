/* int8 depthwise convolution for Helium. An element of the plane is eight channels as int16. The codes of
 * eight channels come tap by tap, and a layer's are all decoded first, as one tile. */
#ifndef OPQ_HELIUM_DEPTHWISE_H
#define OPQ_HELIUM_DEPTHWISE_H

#include "depthwise/driver.h"
#include "arch/helium/output.h"

typedef struct {
    opq_planes_t planes;
    opq_weights_t weights;
    opq_unpack_t *unpack;
} opq_helium_depthwise_t;

/* Lanes past the last channel read the next pixel, and are not stored. */
OPQ_FUNCTION void opq_helium_load(const void *step, void *arena, uint32_t from, uint32_t to, uint32_t rows)
{
    const opq_planes_t *const planes = step;
    const uint32_t channels = planes->channels, width = planes->width, gap = 8 * (planes->pitch - width);
    const int8_t *in = opq_at(arena, planes->input + from);
    for (opq_i16_t *out = opq_at(arena, planes->plane + 16 * to);; out += gap) {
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
        if (!--rows) break;
    }
}

/* What filtering eight channels needs, in the order that the micro-kernel loads it. Steps are in bytes. */
typedef struct {
    const uint8_t *x;
    int8_t *out;
    const int8_t *taps;
    const uint32_t *offsets;
    uint32_t count, stride, channels, lanes;
    uint32_t rows, width, row_step;
    opq_helium_stage_t stage;
} opq_helium_band_t;

#if OPQ_HAS_HELIUM
/* clang-format off */
#define OPQ_HELIUM_STORE(even, odd) \
    "vmulh.s32 " even ", " even ", q0\n vqmovnb.s32 " even ", " even "\n vmulh.s32 " odd ", " odd ", q1\n" \
    "vqmovnt.s32 " even ", " odd "\n vqmovnb.s16 " even ", " even "\n" \
    "vpst\n vstrbt.16 " even ", [r2]\n add r2, r7\n"

/* Two neighbouring pixels at a time. An odd last pixel's neighbour is computed, and not stored. */
OPQ_NAKED void opq_helium_band(OPQ_UNUSED opq_helium_band_t *band)
{
    __asm volatile(
        "push {r4-r11, lr}\n"
        "vpush {d8-d15}\n"
        "ldm r0, {r1-r8}\n"
        "vctp.16 r8\n"
        "mov r8, r3\n mov r9, r4\n"
        "1: ldr r10, [r0, #36]\n"
        "2: vldrw.32 q4, [r0, #44]\n mov r3, r8\n vldrw.32 q5, [r0, #60]\n vmov q6, q4\n mov r11, r9\n vmov q7, q5\n"
        "dls lr, r5\n"
        "3: ldr r4, [r11], #4\n"
        "vldrb.s16 q0, [r3], #8\n"
        "add r4, r1\n"
        "vldrh.16 q1, [r4]\n"
        "vmullb.s16 q2, q0, q1\n"
        "vadd.i32 q4, q4, q2\n"
        "vmullt.s16 q2, q0, q1\n"
        "add r4, r6\n"
        "vldrh.16 q1, [r4]\n"
        "vadd.i32 q5, q5, q2\n"
        "vmullb.s16 q2, q0, q1\n"
        "vadd.i32 q6, q6, q2\n"
        "vmullt.s16 q2, q0, q1\n"
        "vadd.i32 q7, q7, q2\n"
        "le lr, 3b\n"
        "vldrw.32 q0, [r0, #76]\n add r1, r1, r6, lsl #1\n vldrw.32 q1, [r0, #92]\n"
        OPQ_HELIUM_STORE("q4", "q5")
        "subs r10, #2\n"
        "bmi 4f\n"
        OPQ_HELIUM_STORE("q6", "q7")
        "bne 2b\n"
        "4: ldr r1, [r0]\n ldr r3, [r0, #40]\n ldr r4, [r0, #32]\n"
        "add r1, r3\n str r1, [r0]\n subs r4, #1\n str r4, [r0, #32]\n"
        "bne 1b\n"
        "vpop {d8-d15}\n"
        "pop {r4-r11, pc}\n");
}
/* clang-format on */
#else
OPQ_FUNCTION void opq_helium_band(opq_helium_band_t *band)
{
    for (uint32_t y = 0; y < band->rows; y++) {
        for (uint32_t x = 0; x < band->width; x++) {
            const uint8_t *const start = band->x + y * band->row_step + x * band->stride;
            for (uint32_t lane = 0; lane < band->lanes; lane++) {
                int32_t sum = band->stage.biases[lane % 2][lane / 2];
                for (uint32_t tap = 0; tap < band->count; tap++)
                    sum += band->taps[8 * tap + lane] * opq_load(start + band->offsets[tap], lane, 2);
                band->out[(y * band->width + x) * band->channels + lane] =
                    opq_long_output(sum, band->stage.multipliers[lane % 2][lane / 2]);
            }
        }
    }
}
#endif

OPQ_FUNCTION void opq_helium_filter(const void *step, void *arena, uint32_t channel, uint32_t to,
                                    uint32_t rows)
{
    const opq_planes_t *const planes = step;
    opq_helium_band_t band;
    band.count = (uint32_t)planes->window_height * planes->window_width;
    band.x = opq_at(arena, planes->plane), band.out = opq_at(arena, planes->output + to);
    band.taps = opq_at(arena, planes->taps + channel * band.count), band.offsets = planes->offsets;
    band.stride = 16u * planes->stride_x, band.row_step = 16 * planes->stride_y * planes->pitch;
    band.channels = planes->channels,
    band.lanes = (uint32_t)opq_min(8, (int32_t)(planes->channels - channel));
    band.rows = rows, band.width = planes->out_width;
    opq_helium_fill_stage(&((const opq_helium_depthwise_t *)step)->weights, channel, &band.stage);
    opq_helium_band(&band);
}

OPQ_FUNCTION void opq_helium_depthwise(const opq_helium_depthwise_t *step, void *arena)
{
    step->unpack(&step->weights, 0, NULL, opq_at(arena, step->planes.taps));
    opq_filter_planes(&step->planes, arena, 8, opq_helium_load, opq_helium_filter);
}

#endif
