/* What a test program may ask of the machine that it runs on: QEMU (qemu.c) or the host (host.c). */
#ifndef OPQ_BOARD_H
#define OPQ_BOARD_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Takes the next bytes of the file "input" in the working directory, and returns how many there were. */
uint32_t opq_board_read(void *bytes, uint32_t count);

/* Appends to the file "output" there. */
void opq_board_write(const void *bytes, uint32_t count);

/* Ends a span for opq_embed.profile. */
void opq_board_mark(void);

#ifdef __cplusplus
}
#endif

#endif
