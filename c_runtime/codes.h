/* Reads densely packed codes, least significant bit first. */
#ifndef OPQ_CODES_H
#define OPQ_CODES_H

#include "base.h"

typedef struct {
    const uint8_t *next;
    uint32_t held, held_bits, bits;
} opq_reader_t;

/* Starts at code number `index`. The array has one spare byte at its end. */
OPQ_INLINE opq_reader_t opq_reader(const uint8_t *codes, uint32_t index, uint32_t bits)
{
    const uint32_t position = index * bits;
    opq_reader_t reader;
    reader.next = codes + position / 8 + 1;
    reader.held = (uint32_t)codes[position / 8] >> position % 8;
    reader.held_bits = 8 - position % 8;
    reader.bits = bits;
    return reader;
}

OPQ_INLINE uint32_t opq_next_code(opq_reader_t *reader)
{
    uint32_t code;
    if (reader->held_bits < reader->bits) {
        reader->held |= (uint32_t)*reader->next++ << reader->held_bits;
        reader->held_bits += 8;
    }
    code = reader->held & ((1u << reader->bits) - 1);
    reader->held >>= reader->bits;
    reader->held_bits -= reader->bits;
    return code;
}

#endif
