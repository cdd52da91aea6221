/* The loops of a depthwise convolution with any window: copy a band of a channel into a padded plane, then
 * filter it. If one band covers the image, the output may replace the input. */
#ifndef OPQ_DEPTHWISE_DRIVER_H
#define OPQ_DEPTHWISE_DRIVER_H

#include "core/bytes.h"

typedef struct {
    const uint32_t *offsets;             /* bytes from the start of a window in the plane to each tap */
    uint32_t input, output, plane, taps; /* offsets in the arena */
    uint32_t channels, height, width, out_height, out_width;
    uint32_t band_rows;   /* of the output */
    uint32_t pitch;       /* elements in a row of the plane */
    uint32_t plane_bytes; /* a multiple of four */
    uint32_t padding;     /* a word of real zeros, as the plane holds them */
    uint16_t window_height, window_width, stride_y, stride_x, dilation_y, dilation_x, top, left;
} opq_planes_t;

/* Both callbacks get the step, which starts with its opq_planes_t. `from` and `to` count elements. */
typedef void opq_load_plane_t(const void *step, void *arena, uint32_t from, uint32_t to, uint32_t rows);
typedef void opq_filter_plane_t(const void *step, void *arena, uint32_t channel, uint32_t to, uint32_t rows);

/* `lanes` channels go through the plane together. */
OPQ_INLINE void opq_filter_planes(const opq_planes_t *planes, void *arena, uint32_t lanes,
                                  opq_load_plane_t *load, opq_filter_plane_t *filter)
{
    const uint32_t channels = planes->channels;
    for (uint32_t y = 0; y < planes->out_height; y += planes->band_rows) {
        const uint32_t rows =
            (uint32_t)opq_min((int32_t)planes->band_rows, (int32_t)(planes->out_height - y));
        const int32_t top = (int32_t)(y * planes->stride_y) - planes->top, first = opq_max(top, 0);
        const int32_t span =
            (int32_t)(rows - 1) * planes->stride_y + (planes->window_height - 1) * planes->dilation_y + 1;
        const int32_t inside = opq_min(top + span, (int32_t)planes->height) - first;
        const uint32_t from = (uint32_t)first * planes->width * channels;
        const uint32_t to = (uint32_t)(first - top) * planes->pitch + planes->left;
        if (!y || inside < span) /* else the sides still hold their padding */
            opq_fill_run(opq_at(arena, planes->plane), planes->padding, planes->plane_bytes, 1);
        for (uint32_t channel = 0; channel < channels; channel += lanes) {
            if (inside > 0) load(planes, arena, from + channel, to, (uint32_t)inside);
            filter(planes, arena, channel, y * planes->out_width * channels + channel, rows);
        }
    }
}

OPQ_INLINE uint32_t opq_plane_element(const uint8_t *at, int bytes)
{
    return bytes == 4 ? *(const opq_u32_t *)(const void *)at : (uint32_t)opq_load(at, 0, bytes);
}

OPQ_INLINE void opq_set_plane_element(void *row, uint32_t index, uint32_t value, int bytes)
{
    if (bytes == 4)
        ((opq_u32_t *)row)[index] = value;
    else
        opq_store(row, index, (int32_t)value, 2);
}

/* Loads one channel. Elements of one byte widen to two. */
OPQ_INLINE void opq_load_plane(const opq_planes_t *planes, void *arena, uint32_t from, uint32_t to,
                               uint32_t rows, int bytes)
{
    const uint32_t step = planes->channels * (uint32_t)bytes, width = planes->width,
                   size = bytes == 4 ? 4 : 2;
    const uint8_t *in = opq_at(arena, planes->input + from * (uint32_t)bytes);
    for (uint8_t *out = opq_at(arena, planes->plane + to * size);; out += (planes->pitch - width) * size) {
        uint8_t *const end = out + width * size;
        OPQ_UNROLL for (uint32_t count = 1; count <= 4; count *= 2)
        {
            /* One element if the width is odd, then two, then fours. */
            if (count < 4 ? width & count : out != end) {
                do {
                    uint32_t values[4];
                    OPQ_UNROLL for (uint32_t index = 0; index < count; index++) values[index] =
                        opq_plane_element(in + index * step, bytes);
                    OPQ_UNROLL for (uint32_t index = 0; index < count; index++)
                        opq_set_plane_element(out, index, values[index], bytes);
                    out += count * size, in += count * step;
                    OPQ_HIDE(out);
                } while (count == 4 && out != end);
            }
        }
        if (!--rows) break;
    }
}

#endif
