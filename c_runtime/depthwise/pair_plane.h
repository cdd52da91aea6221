/* A plane of four channels for 32-bit cores. A word holds two neighbouring pixels of a channel as halves, and
 * the four channels' words lie together. A narrow word is the sum of one pixel and 65536 times the next. */
#ifndef OPQ_DEPTHWISE_PAIR_PLANE_H
#define OPQ_DEPTHWISE_PAIR_PLANE_H

#include "core/bytes.h"
#include "core/halves.h"
#include "arch/dsp/pair_plane.h"

/* A row's first word may start in padding, and its last may end in it. Distances are in bytes, and assembly
 * knows the order of the members. */
typedef struct {
    uint8_t *to;
    uint32_t rows, row_bytes, has_head, tail_bytes;
    uint32_t pixel, in_row, pitch;
    opq_u32_t padding[2]; /* a pixel, as the input would hold it */
} opq_pair_rows_t;

OPQ_INLINE void opq_put_neighbours(opq_u32_t *to, int32_t x, int32_t y, int narrow)
{
    if (narrow) {
        *to = (uint32_t)x + ((uint32_t)y << 16);
    } else {
        opq_store(to, 1, y, 2);
        opq_store(to, 0, x, 2);
    }
}

/* Past the last channel, it reads the next pixel's. */
OPQ_INLINE void opq_put_pairs(void *words, uintptr_t first_pixel, uintptr_t second_pixel, int bytes,
                              int narrow)
{
    const void *const a = (const void *)first_pixel, *const b = (const void *)second_pixel;
    opq_u32_t *const to = words;
#if OPQ_HAS_DSP && OPQ_HAS_UNALIGNED
    const opq_unaligned_t *const first = a, *const second = b;
    if (bytes == 2) {
        const uint32_t x = first[0].value, y = second[0].value, u = first[1].value, v = second[1].value;
        OPQ_UNROLL
        for (int lane = 0; lane < 4; lane++) {
            OPQ_IN_ORDER();
            to[lane] = lane % 2 ? opq_high_halves(lane < 2 ? x : u, lane < 2 ? y : v)
                                : opq_low_halves(lane < 2 ? x : u, lane < 2 ? y : v);
        }
        return;
    }
#endif
    int32_t x[4], y[4];
    OPQ_UNROLL
    for (uint32_t lane = 0; lane < 4; lane++) {
        uint32_t index = lane;
        if (OPQ_IS_THUMB1) { /* its signed loads take an index register, which both can share */
            OPQ_HIDE(index);
        }
        y[lane] = opq_load(b, index, bytes);
        x[lane] = opq_load(a, index, bytes);
        if (OPQ_IS_THUMB1) {
            opq_put_neighbours(to + lane, x[lane], y[lane], narrow);
        }
    }
    OPQ_UNROLL
    for (uint32_t lane = 0; lane < 4 && !OPQ_IS_THUMB1; lane++) {
        opq_put_neighbours(to + lane, x[lane], y[lane], narrow);
    }
}

/* If `spread`, each word has one pixel twice. The addresses are integers, as they pass the row's end. */
OPQ_INLINE void opq_load_pairs(const opq_pair_rows_t *job, const uint8_t *image, int bytes, int narrow,
                               int spread)
{
#if OPQ_HAS_DSP && OPQ_HAS_UNALIGNED
    if (bytes == 1 && !narrow && !spread) {
        opq_dsp_load_pairs(job, image);
        return;
    }
#endif
    const uintptr_t padding = (uintptr_t)job->padding, pixel = job->pixel;
    uint8_t *row = job->to;
    for (uint32_t rows = job->rows;; row += job->pitch, image += job->in_row) {
        uintptr_t a = (uintptr_t)image, b = spread ? a : a + pixel;
        uint8_t *to = row;
        if (job->has_head) {
            b = a;
            a = padding;
        }
        for (uint8_t *end = row + job->row_bytes - job->tail_bytes;; end += 16, b = padding) {
            for (; to != end; to += 16, a = b + pixel, b = spread ? a : a + pixel) {
                opq_put_pairs(to, a, b, bytes, narrow);
            }
            if (to == row + job->row_bytes) {
                break;
            }
        }
        if (!--rows) {
            break;
        }
    }
}

#endif
