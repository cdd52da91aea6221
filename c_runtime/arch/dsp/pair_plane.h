/* The copy of depthwise/pair_plane.h for int8 and Arm DSP, where a word is so cheap that C's loops would
 * show. */
#ifndef OPQ_DSP_PAIR_PLANE_H
#define OPQ_DSP_PAIR_PLANE_H

#include "core/bytes.h"

#if OPQ_HAS_DSP && OPQ_HAS_UNALIGNED
/* clang-format off */
/* Stores the pixels in r0 and r12. */
#define OPQ_PUT_PAIRS \
    "pkhbt lr, r0, r12, lsl #16\n pkhtb r12, r12, r0, asr #16\n" \
    "sxtb16 r0, lr\n str r0, [r2], #16\n sxtb16 r0, lr, ror #8\n str r0, [r2, #-12]\n" \
    "sxtb16 r0, r12\n str r0, [r2, #-8]\n sxtb16 r0, r12, ror #8\n str r0, [r2, #-4]\n"

/* r1 points to a word's first pixel, even if that is padding, and r2 into the plane. The loop takes two words,
 * and each row enters it at r8. r3 counts rows, r4 is a row's bytes without the tail, and r9 and r10 lead from
 * its end to the next. */
OPQ_NAKED void opq_dsp_load_pairs(OPQ_UNUSED const void *job, OPQ_UNUSED const uint8_t *image)
{
    __asm volatile(
        ".balign 4\n" /* adr counts from a whole word */
        "push {r4-r11, lr}\n"
        "ldm r0, {r2-r7, r9-r11}\n"
        "subs r4, r6\n sub r10, r4\n lsrs r0, r4, #3\n mls r9, r0, r7, r9\n mls r1, r5, r7, r1\n"
        "adr.w r8, 2f\n tst r4, #16\n it ne\n adrne.w r8, 3f\n add r8, r8, r5, lsl #1\n"
        "cbnz r4, 1f\n adr.w r8, 4f\n"
        "1: b 7f\n"
        "2: ldr.n r0, [r1]\n ldr r12, [r1, r7]\n add r1, r1, r7, lsl #1\n" OPQ_PUT_PAIRS
        "3: ldr.n r0, [r1]\n ldr r12, [r1, r7]\n add r1, r1, r7, lsl #1\n" OPQ_PUT_PAIRS
        "cmp r2, r5\n bne 2b\n"
        "4: cbnz r6, 6f\n"
        "5: subs r3, #1\n beq 8f\n add r1, r9\n add r2, r10\n"
        "7: adds r5, r2, r4\n mov r0, r11\n mov pc, r8\n"
        "8: pop {r4-r11, pc}\n"
        "6: ldr r0, [r1]\n mov r12, r11\n" OPQ_PUT_PAIRS "subs r2, #16\n b 5b\n");
}
/* clang-format on */
#endif

#endif
