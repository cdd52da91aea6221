/* Moves a tensor within the arena, so that the layers after it find their free bytes together. */
#ifndef OPQ_SCHEDULE_MOVE_H
#define OPQ_SCHEDULE_MOVE_H

#include "schedule/words.h"

typedef struct {
    uint32_t source, target, bytes;
} opq_move_t;

/* The two places may overlap, so a move up goes in parts, from the last. */
OPQ_FUNCTION void opq_move(const opq_move_t *step, void *arena)
{
    const uint32_t longest = step->target > step->source ? step->target - step->source : step->bytes;
    for (uint32_t left = step->bytes; left;) {
        const uint32_t part = left < longest ? left : longest;
        left -= part;
        opq_copy_words(opq_at(arena, step->target + left), opq_at(arena, step->source + left), part);
    }
}

#endif
