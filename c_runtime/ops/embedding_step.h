/* What the integer and float look-ups of tokens share. */
#ifndef OPQ_OPS_EMBEDDING_STEP_H
#define OPQ_OPS_EMBEDDING_STEP_H

#include "core/base.h"

typedef struct {
    uint32_t x, y, count;
    const void *codes;     /* words, with a spare one at the end; at 32 bits, the float table itself */
    const int16_t *levels; /* NULL where a level is its code less half the number of codes */
    const int16_t *zeros;  /* for each group, or NULL */
    int32_t rows;
    uint32_t columns, group_size, groups;
    uint8_t bits;
} opq_tokens_t;

/* A negative token counts from the end. One that is still outside the table takes its nearest row. */
OPQ_INLINE uint32_t opq_token_row(const opq_tokens_t *table, int32_t token)
{
    return (uint32_t)opq_max(opq_min(token < 0 ? token + table->rows : token, table->rows - 1), 0);
}

/* The level of the code at bit `position`, less its group's zero point. */
OPQ_INLINE int32_t opq_token_level(const opq_tokens_t *table, uint32_t position, uint32_t group)
{
    const uint8_t *const bytes = (const uint8_t *)table->codes + position / 8;
    const int32_t code = (bytes[0] | bytes[1] << 8) >> position % 8 & ((1 << table->bits) - 1);
    const int32_t level = table->levels ? table->levels[code] : code - (1 << table->bits >> 1);
    return table->zeros ? level - table->zeros[group] : level;
}

#endif
