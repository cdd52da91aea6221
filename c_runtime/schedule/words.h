/* The one copy that loops over bands need, for their rows and their steps. */
#ifndef OPQ_SCHEDULE_WORDS_H
#define OPQ_SCHEDULE_WORDS_H

#include "core/bytes.h"

OPQ_FUNCTION void opq_copy_words(void *to, const void *from, uint32_t bytes)
{
    (void)opq_copy_run(to, from, bytes, 1);
}

#endif
