/* Looks tokens up in a table, in float. */
#ifndef OPQ_OPS_EMBEDDING_FLOAT_H
#define OPQ_OPS_EMBEDDING_FLOAT_H

#include "ops/embedding_step.h"
#include "core/floats.h"
#include "core/whole.h"

typedef struct {
    opq_tokens_t table;
    const float *scales; /* for each group */
} opq_embedding_float_t;

OPQ_INLINE void opq_embedding_float(const opq_embedding_float_t *restrict step, void *arena, int is_quantized)
{
    const opq_tokens_t *const table = &step->table;
    const opq_u32_t *const x = opq_at(arena, table->x);
    opq_f32_t *y = opq_at(arena, table->y);
    for (uint32_t i = 0; i < table->count; i++) {
        const uint32_t row = opq_token_row(table, opq_whole_part(x[i]));
        uint32_t group = row * table->groups, index = row * table->columns;
        for (int32_t left = (int32_t)table->columns; left > 0; left -= (int32_t)table->group_size, group++) {
            for (int32_t count = opq_min(left, (int32_t)table->group_size); count; count--, index++) {
                *y++ = is_quantized
                           ? (float)opq_token_level(table, index * table->bits, group) * step->scales[group]
                           : ((const float *)table->codes)[index];
                OPQ_HIDE(y); /* or the loop could become memcpy */
            }
        }
    }
}

#endif
