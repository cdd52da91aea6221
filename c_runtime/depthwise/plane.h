/* A plane of one channel, for the float and the general kernel. Each of their segments is one tap. */
#ifndef OPQ_DEPTHWISE_PLANE_H
#define OPQ_DEPTHWISE_PLANE_H

#include "depthwise/driver.h"

/* Each element becomes a word. */
OPQ_INLINE uint32_t opq_plane_element(uintptr_t at, int bytes)
{
    return bytes == 4 ? *(const opq_u32_t *)at : (uint32_t)opq_load((const void *)at, 0, bytes);
}

OPQ_INLINE void opq_load_plane(const opq_planes_t *planes, void *arena, const opq_plane_tile_t *tile,
                               uint32_t channel, int bytes)
{
    const uint32_t step = planes->channels * (uint32_t)bytes, width = tile->columns.inside;
    const uint32_t in_skip = (planes->across.inputs - width) * step, skip = planes->pitch - 4 * width;
    /* The addresses are integers, as they pass the last row's end. */
    uintptr_t in = (uintptr_t)(tile->in + channel * (uint32_t)bytes);
    uintptr_t to = (uintptr_t)opq_at(arena, planes->plane) + tile->rows.before * planes->pitch +
                   4 * tile->columns.before;
    for (uint32_t rows = tile->rows.inside; rows; rows--, in += in_skip, to += skip) {
        const uintptr_t end = to + 4 * width;
        for (; end - to >= 16; in += 4 * step) {
            to = (uintptr_t)opq_put_four_words(
                (uint8_t *)to, opq_plane_element(in, bytes), opq_plane_element(in + step, bytes),
                opq_plane_element(in + 2 * step, bytes), opq_plane_element(in + 3 * step, bytes));
        }
        for (; to != end; in += step, to += 4) {
            *(opq_u32_t *)to = opq_plane_element(in, bytes);
            OPQ_HIDE(to);
        }
    }
}

#endif
