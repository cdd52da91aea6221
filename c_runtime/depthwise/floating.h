/* Float depthwise convolution, four outputs at a time. The plane has room for the last four's spare ones. */
#ifndef OPQ_DEPTHWISE_FLOATING_H
#define OPQ_DEPTHWISE_FLOATING_H

#include "depthwise/plane.h"
#include "weights/rows_float.h"

typedef struct {
    opq_planes_t planes;
    opq_float_rows_t rows;
    float low, high;
} opq_float_depthwise_t;

/* Adds the products of four windows, which start `apart` bytes from each other. */
OPQ_INLINE void opq_sum_float_windows(float *sums, const uint8_t *at, uint32_t apart, const opq_f32_t *taps,
                                      const int32_t *steps)
{
#if OPQ_HAS_ASSEMBLY && defined(__arm__) && defined(__ARM_FP)
    /* Compilers part the loads, which would overlap, and copy the sums for each tap. */
    /* clang-format off */
#define OPQ_FLOAT_TAPS(loads) \
    __asm("1:" loads "vldr s0, [%4]\n vldr s4, [%5]\n ldr %7, [%6], #4\n" \
          "vmul.f32 s0, s0, s4\n vmul.f32 s1, s1, s4\n vmul.f32 s2, s2, s4\n vmul.f32 s3, s3, s4\n" \
          "vadd.f32 %0, %0, s0\n vadd.f32 %1, %1, s1\n vadd.f32 %2, %2, s2\n vadd.f32 %3, %3, s3\n" \
          "add %5, %5, #4\n add %4, %4, %7\n cmp %7, #0\n bgt 1b" \
          : "+t"(sums[0]), "+t"(sums[1]), "+t"(sums[2]), "+t"(sums[3]), "+&r"(at), "+&r"(taps), "+&r"(steps), \
            "=&r"(second), "=&r"(third), "=&r"(fourth) \
          : "r"(apart) : "s0", "s1", "s2", "s3", "s4", "cc", "memory")
    /* clang-format on */
    uint32_t second, third, fourth;
    if (apart == 4) {
        OPQ_FLOAT_TAPS("vldr s1, [%4, #4]\n vldr s2, [%4, #8]\n vldr s3, [%4, #12]\n");
    } else if (apart == 8) {
        OPQ_FLOAT_TAPS("vldr s1, [%4, #8]\n vldr s2, [%4, #16]\n vldr s3, [%4, #24]\n");
    } else {
        OPQ_FLOAT_TAPS("add %7, %4, %10\n add %8, %7, %10\n add %9, %8, %10\n vldr s1, [%7]\n vldr s2, "
                       "[%8]\n vldr s3, [%9]\n");
    }
#else
    do {
        float values[4];
        OPQ_UNROLL
        for (uint32_t index = 0; index < 4; index++) {
            values[index] = *(const opq_f32_t *)(const void *)(at + index * apart);
        }
        opq_add_four_products(sums, values, *taps++);
        at += *steps;
    } while (*steps++ > 0);
#endif
}

OPQ_FUNCTION void opq_float_filter(const opq_float_depthwise_t *layer, void *arena,
                                   const opq_plane_tile_t *tile, uint32_t channel, const opq_f32_t *taps)
{
    const opq_planes_t *const planes = &layer->planes;
    const int32_t *const steps = planes->steps;
    const uint32_t stride = planes->across.stride;
    const uint32_t width = tile->columns.outputs, channels = planes->channels;
    const float bias = layer->rows.biases[channel], low = layer->low, high = layer->high;
    const uint32_t row_step = planes->down.stride * planes->pitch,
                   out_row = planes->across.outputs * channels;
    opq_f32_t *const output = (void *)tile->out;
    const uint8_t *const plane = opq_at(arena, planes->plane);
    for (uint32_t y = 0, rows = tile->rows.outputs; y < rows; y++) {
        uint32_t to = y * out_row + channel;
        for (uint32_t x = 0; x < width; x += 4) {
            float sums[4] = {bias, bias, bias, bias};
            opq_sum_float_windows(sums, plane + y * row_step + 4 * x * stride, 4 * stride, taps, steps);
            OPQ_UNROLL
            for (uint32_t index = 0; index < 4; index++) {
                if (x + index < width) {
                    output[to] = opq_clampf(sums[index], low, high);
                    to += channels;
                }
            }
        }
    }
}

OPQ_FUNCTION void opq_float_depthwise(const opq_float_depthwise_t *layer, void *arena)
{
    const opq_planes_t *const planes = &layer->planes;
    opq_plane_tile_t tile;
    for (opq_start_tiles(&tile); opq_next_tile(planes, arena, &tile);) {
        for (uint32_t channel = 0; channel < planes->channels; channel++) {
            const opq_f32_t *const taps =
                opq_decode_float_row(&layer->rows, channel, opq_at(arena, planes->taps));
            do {
                opq_load_plane(planes, arena, &tile, channel, 4);
                opq_float_filter(layer, arena, &tile, channel, taps);
            } while (opq_slide_down(planes, arena, &tile));
        }
    }
}

#endif
