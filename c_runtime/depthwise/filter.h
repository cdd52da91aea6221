/* What the fast depthwise micro-kernels are given: a group of channels, over one tile.
 *
 * A micro-kernel's variant is fixed by these:
 *   width   the taps in a segment
 *   height  the segments, 1 or 3, if they are unrolled; else 0
 *   stride  the plane's elements from one window to the next
 *   block   the outputs of a row that are summed together. The plane has room for the last block's spare ones
 *   narrow  whether every sum fits 16 bits
 *   bytes   of an output */
#ifndef OPQ_DEPTHWISE_FILTER_H
#define OPQ_DEPTHWISE_FILTER_H

#include "depthwise/driver.h"

/* Assembly knows the order of the members. Distances are in bytes. */
typedef struct {
    const uint8_t *plane;
    uint8_t *out;
    const uint8_t *taps;
    const void *stages;
    uint32_t lanes; /* the channels that exist */
    const int32_t *steps;
    uint32_t out_step, out_skip; /* to the next pixel, and from a row's end to the next one's start */
    uint32_t row_bytes;          /* in the plane: the strides of a row's windows together, */
    uint32_t row_step, all_rows; /* to the next row of windows, and that times the rows */
    uint32_t slots;              /* a channel's taps, with the zeros that fill segments */
} opq_filter_t;

/* Sets what a tile's groups share. `stride` is in bytes of the plane. */
OPQ_INLINE void opq_start_filter(opq_filter_t *job, const opq_planes_t *planes, void *arena,
                                 const opq_plane_tile_t *tile, uint32_t stride)
{
    job->plane = opq_at(arena, planes->plane);
    job->taps = opq_at(arena, planes->taps);
    job->steps = planes->steps;
    job->out_step = planes->channels * planes->output_bytes;
    job->out_skip = (planes->across.outputs - tile->columns.outputs) * job->out_step;
    job->row_bytes = tile->columns.outputs * stride;
    job->row_step = planes->down.stride * planes->pitch;
}

/* `offset` is the bytes to the group's first channel. */
OPQ_INLINE void opq_aim_filter(opq_filter_t *job, const opq_plane_tile_t *tile, uint32_t offset)
{
    job->out = tile->out + offset;
    job->all_rows = tile->rows.outputs * job->row_step;
}

/* Gives the assembler a variant. The micro-kernels are macros, so that these are constants even at -O0. */
#define OPQ_FILTER_VARIANT(width, height, stride, block, narrow, bytes)                                      \
    ".syntax unified\n .set .Lopq_width, " #width "\n .set .Lopq_height, " #height                           \
    "\n .set .Lopq_stride, " #stride "\n .set .Lopq_block, " #block "\n .set .Lopq_narrow, " #narrow         \
    "\n .set .Lopq_bytes, " #bytes "\n"

#endif
