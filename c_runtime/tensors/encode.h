/* Packing values into codes. */
#ifndef OPQ_TENSORS_ENCODE_H
#define OPQ_TENSORS_ENCODE_H

#include "tensors/codes.h"

typedef struct {
    uint8_t *next;
    uint32_t pending, pending_bits;
} opq_writer_t;

OPQ_INLINE void opq_write_code(opq_writer_t *writer, uint32_t steps, uint32_t negative, uint32_t bits)
{
    const uint32_t zero = 1u << (bits - 1), code = negative ? zero - steps : zero + steps;
    if (bits == 8) {
        *writer->next++ = (uint8_t)code;
        return;
    }
    writer->pending |= code << writer->pending_bits;
    writer->pending_bits += bits;
    if (writer->pending_bits >= 8) {
        *writer->next++ = (uint8_t)writer->pending;
        writer->pending >>= 8;
        writer->pending_bits -= 8;
    }
}

OPQ_INLINE void opq_finish_codes(opq_writer_t *writer)
{
    if (writer->pending_bits) {
        *writer->next = (uint8_t)writer->pending;
    }
}

/* How many of the 2^(bits-1) - 1 ascending edges lie below a magnitude: an unrolled binary search. */
OPQ_INLINE uint32_t opq_edges_below(uint32_t magnitude, const uint32_t *edges, uint32_t bits)
{
    const uint32_t *edge = edges;
    if (bits > 7 && edge[63] < magnitude) {
        edge += 64;
    }
    if (bits > 6 && edge[31] < magnitude) {
        edge += 32;
    }
    if (bits > 5 && edge[15] < magnitude) {
        edge += 16;
    }
    if (bits > 4 && edge[7] < magnitude) {
        edge += 8;
    }
    if (bits > 3 && edge[3] < magnitude) {
        edge += 4;
    }
    if (bits > 2 && edge[1] < magnitude) {
        edge += 2;
    }
    if (edge[0] < magnitude) {
        edge += 1;
    }
    return (uint32_t)(edge - edges);
}

/* `values` are the words of floats, whose magnitudes are ordered as integers, or else signed integers. */
OPQ_INLINE void opq_encode_by_edges(const void *values, uint32_t count, const uint32_t *edges, uint8_t *codes,
                                    uint32_t bits, int is_float)
{
    const opq_u32_t *words = values;
    opq_writer_t writer = {codes, 0, 0};
#ifdef __clang__ /* version 14 crashes if it vectorizes this for Helium */
#pragma clang loop vectorize(disable)
#endif
    for (; count; count--) {
        const uint32_t word = *words++, negative = word >> 31;
        uint32_t magnitude = is_float ? word & 0x7fffffff : negative ? 0 - word : word;
        if (is_float && magnitude > 0x7f800000) {
            magnitude = 0; /* NaN */
        }
        opq_write_code(&writer, opq_edges_below(magnitude, edges, bits), negative, bits);
    }
    opq_finish_codes(&writer);
}

/* A decision point is the last float ratio that gets a code. A quotient rounds to it up to half a place
 * higher: this is that bound's mantissa, of 25 bits. */
OPQ_INLINE uint32_t opq_point_mantissa(uint32_t point) { return (point & 0x7fffff) * 2 + 0x1000001; }

/* The largest integer whose ratio to `range` does not pass the decision point. */
OPQ_INLINE uint32_t opq_integer_edge(uint32_t point, uint32_t range)
{
    return (uint32_t)((uint64_t)opq_point_mantissa(point) * range >> 25) >> (126 - (point >> 23));
}

/* The same for the words of floats. `range` is finite, and large enough for a normal result. */
OPQ_INLINE uint32_t opq_float_edge(uint32_t point, uint32_t range)
{
    const uint32_t product =
        (uint32_t)((uint64_t)opq_point_mantissa(point) * ((range & 0x7fffff) | 0x800000) >> 24);
    const uint32_t carry = product >> 24;
    return (((point >> 23) + (range >> 23) - 128 + carry) << 23) + (product >> carry);
}

#endif
