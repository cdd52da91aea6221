/* The decoder of depthwise/levels.h for Arm DSP. */
#ifndef OPQ_DSP_TAPS_H
#define OPQ_DSP_TAPS_H

#include "core/bytes.h"
#include "weights/weights.h"

#if OPQ_HAS_DSP && OPQ_HAS_UNALIGNED
/* Four codes are turned to the top of a word, and a long multiply by 2^bits takes off each. r0 is the codes,
 * r1 the position, r4 the heights, r5 the lowest level under the step, r6 2^bits, r7 four codes' bits and r8
 * the last tap. */
OPQ_NAKED void opq_decode_taps(OPQ_UNUSED const opq_weights_t *weights, OPQ_UNUSED uint32_t first,
                               OPQ_UNUSED opq_u32_t *to, OPQ_UNUSED const opq_u32_t *end)
{
    /* clang-format off */
    __asm volatile(
        "push {r4-r11, lr}\n"
        "ldr r4, [r0, #4]\n ldr r5, [r0, #16]\n ldr r6, [r0, #20]\n ldrb r7, [r0, #26]\n ldr r0, [r0]\n"
        "pkhbt r5, r5, r6, lsl #16\n muls r1, r7, r1\n movs r6, #1\n lsls r6, r7\n lsls r7, #2\n mov r8, #0\n"
        "1: lsr r12, r1, #3\n ldr r12, [r0, r12]\n and lr, r1, #7\n add lr, r7\n ror r12, r12, lr\n add r1, r7\n"
        ".irp code, lr, r11, r10, r9\n umull r12, \\code, r12, r6\n .endr\n"
        "cbz r4, 2f\n .irp code, r9, r10, r11, lr\n ldrb \\code, [r4, \\code]\n .endr\n"
        "2: .irp code, r9, r10, r11, lr\n"
        "smlabt \\code, \\code, r5, r5\n pkhbt r8, \\code, r8, lsl #16\n str r8, [r2], #4\n .endr\n"
        "cmp r2, r3\n bne 1b\n pop {r4-r11, pc}\n");
    /* clang-format on */
}
#endif

#endif
