/* Some neighbouring lines of one channel's outputs, as the rolling 3x3 micro-kernels take them. */
#ifndef OPQ_DEPTHWISE_LINES_H
#define OPQ_DEPTHWISE_LINES_H

#include "weights/weights.h"

/* Steps are in bytes. Assembly knows the order of the members. */
typedef struct {
    uint32_t along, across, out_along; /* to the next pixel */
    uint32_t in_line, out_line;        /* to the next line */
    uint32_t length;                   /* outputs of a line, less one that ends in padding */
    uint8_t pads_start, pads_end;
} opq_line_shape_t;

typedef struct {
    const int8_t *in;
    int8_t *out;
    const opq_i16_t *weights; /* three rows of three, four apart: rows run along the line */
    int32_t bias, multiplier;
    int32_t first, last; /* the products of padding with the first row and the last */
    uint32_t count;
} opq_lines_t;

#endif
