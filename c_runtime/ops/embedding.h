/* Looks tokens up in a quantized table, in integers. */
#ifndef OPQ_OPS_EMBEDDING_H
#define OPQ_OPS_EMBEDDING_H

#include "ops/embedding_step.h"

typedef struct {
    opq_tokens_t table;
    const int16_t *gains; /* for each group: 16 * mantissa + exponent, in units of 2^-shift steps */
    int16_t x_zero, y_zero;
    uint8_t shift;
} opq_embedding_t;

OPQ_INLINE void opq_embedding(const opq_embedding_t *restrict step, void *arena, int x_bytes, int y_bytes)
{
    const opq_tokens_t *const table = &step->table;
    const int32_t shift = step->shift, half = (int32_t)1 << shift >> 1;
    uint8_t *y = opq_at(arena, table->y);
    for (uint32_t i = 0; i < table->count; i++) {
        const uint32_t row =
            opq_token_row(table, opq_load(opq_at(arena, table->x), i, x_bytes) - step->x_zero);
        uint32_t group = row * table->groups, position = row * table->columns * table->bits;
        for (int32_t left = (int32_t)table->columns; left > 0; left -= (int32_t)table->group_size, group++) {
            const int32_t gain = (step->gains[group] >> 4) * ((int32_t)1 << (step->gains[group] & 15));
            for (int32_t count = opq_min(left, (int32_t)table->group_size); count; count--) {
                const int32_t value = (opq_token_level(table, position, group) * gain + half) >> shift;
                opq_store(y, 0, opq_saturate(value + step->y_zero, y_bytes), y_bytes);
                y += y_bytes;
                position += table->bits;
            }
        }
    }
}

#endif
