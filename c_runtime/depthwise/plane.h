/* A plane of one channel, for the float and the general kernel. Each of their segments is one tap. */
#ifndef OPQ_DEPTHWISE_PLANE_H
#define OPQ_DEPTHWISE_PLANE_H

#include "depthwise/driver.h"

/* Each element becomes a word. */
OPQ_INLINE void opq_load_plane(const opq_planes_t *planes, void *arena, const opq_plane_tile_t *tile,
                               uint32_t channel, int bytes)
{
    const uint32_t step = planes->channels * (uint32_t)bytes, width = tile->columns.inside;
    for (uint32_t y = 0; width && y < tile->rows.inside; y++) {
        const uint8_t *in = tile->in + y * planes->across.inputs * step + channel * (uint32_t)bytes;
        opq_u32_t *to =
            opq_at(arena, planes->plane + (tile->rows.before + y) * planes->pitch + 4 * tile->columns.before);
        for (opq_u32_t *const last = to + width - 1;; to++, in += step) {
            *to = bytes == 4 ? *(const opq_u32_t *)(const void *)in : (uint32_t)opq_load(in, 0, bytes);
            if (to == last) {
                break;
            }
        }
    }
}

#endif
