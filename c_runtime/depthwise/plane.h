/* A plane of one channel, for the float and the general kernel. Each of their segments is one tap. */
#ifndef OPQ_DEPTHWISE_PLANE_H
#define OPQ_DEPTHWISE_PLANE_H

#include "depthwise/driver.h"

/* Each element becomes a word. */
OPQ_INLINE uint32_t opq_plane_element(const uint8_t *at, int bytes)
{
    return bytes == 4 ? *(const opq_u32_t *)(const void *)at : (uint32_t)opq_load(at, 0, bytes);
}

OPQ_INLINE void opq_load_plane(const opq_planes_t *planes, void *arena, const opq_plane_tile_t *tile,
                               uint32_t channel, int bytes)
{
    const uint32_t step = planes->channels * (uint32_t)bytes, width = tile->columns.inside;
    for (uint32_t y = 0; y < tile->rows.inside; y++) {
        const uint8_t *in = tile->in + y * planes->across.inputs * step + channel * (uint32_t)bytes;
        opq_u32_t *to =
            opq_at(arena, planes->plane + (tile->rows.before + y) * planes->pitch + 4 * tile->columns.before);
        uint32_t x = 0;
        for (; x + 4 <= width; x += 4) {
            uint32_t values[4];
            OPQ_UNROLL
            for (uint32_t index = 0; index < 4; index++) {
                values[index] = opq_plane_element(in + (x + index) * step, bytes);
            }
            OPQ_UNROLL
            for (uint32_t index = 0; index < 4; index++) {
                to[x + index] = values[index];
            }
        }
        for (; x < width; x++) {
            to[x] = opq_plane_element(in + x * step, bytes);
            OPQ_HIDE(x);
        }
    }
}

#endif
