/* Rows that the firmware supplies. The model's own C asks for them, as it knows their type. */
#ifndef OPQ_SCHEDULE_ROWS_H
#define OPQ_SCHEDULE_ROWS_H

#include "core/base.h"

typedef struct {
    uint32_t first, count, y, row_bytes;
} opq_supply_rows_t;

#endif
