/* opq_board.h on the host. */
#include <stdio.h>
#include <stdlib.h>

#include "opq_board.h"

static FILE *input, *output;

uint32_t opq_board_read(void *bytes, uint32_t count)
{
    if (!input && !(input = fopen("input", "rb"))) {
        abort();
    }
    return (uint32_t)fread(bytes, 1, count, input);
}

void opq_board_write(const void *bytes, uint32_t count)
{
    if (!output && !(output = fopen("output", "wb"))) {
        abort();
    }
    /* Flushed at once, so that a crash leaves a record of how far the program got. */
    if (fwrite(bytes, 1, count, output) != count || fflush(output)) {
        abort();
    }
}

void opq_board_mark(void) {}
