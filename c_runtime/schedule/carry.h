/* Carries the rows that a layer's window still needs from one band to the next. */
#ifndef OPQ_SCHEDULE_CARRY_H
#define OPQ_SCHEDULE_CARRY_H

#include "schedule/words.h"

typedef struct {
    uint32_t ring; /* room for the kept rows, and then this band's new ones */
    uint32_t kept;
    uint32_t kept_bytes, new_bytes;
} opq_carry_t;

OPQ_FUNCTION void opq_carry(const opq_carry_t *step, void *arena)
{
    uint8_t *const ring = opq_at(arena, step->ring), *const kept = opq_at(arena, step->kept);
    opq_copy_words(ring, kept, step->kept_bytes);
    opq_copy_words(kept, ring + step->new_bytes, step->kept_bytes);
}

#endif
