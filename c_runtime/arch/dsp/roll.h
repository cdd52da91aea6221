/* The rolling 3x3 micro-kernel for Arm DSP. A row's first two weights share an SMLAD. The third ones are
 * halves of r8 and r9, and r9's upper half counts the outputs left. */
#ifndef OPQ_DSP_ROLL_H
#define OPQ_DSP_ROLL_H

#include "depthwise/lines.h"

#if OPQ_HAS_DSP
/* clang-format off */
#define OPQ_ROLL_LOAD "ldrsb r3, [r0]\n ldrsb r4, [r0, r11]\n ldrsb r12, [r0, r11, lsl #1]\n" \
    "add r0, r10\n pkhbt r3, r3, r4, lsl #16\n"
#define OPQ_ROLL_ROW0(to, from) "smlad " to ", r3, r5, " from "\n smlabb " to ", r12, r8, " to "\n"
#define OPQ_ROLL_ROW1(to, from) "smlad " to ", r3, r6, " from "\n smlabt " to ", r12, r8, " to "\n"
#define OPQ_ROLL_ROW2(to, from) "smlad " to ", r3, r7, " from "\n smlabb " to ", r12, r9, " to "\n"
#define OPQ_ROLL_STORE "ldr r3, [sp, #8]\n ldr r12, [sp]\n smmul r4, r4, r3\n ssat r4, #8, r4\n" \
    "strb r4, [r1]\n add r1, r12\n"

/* The stack has out_along, the bias, the multiplier, the shape and the lines. r2 is the older sum, lr the newer. */
#define OPQ_ROLL(begin, step, end) __asm volatile( \
    "push {r0, r1, r4-r11, lr}\n" \
    "ldr r10, [r0]\n ldr r11, [r0, #4]\n ldr r2, [r0, #8]\n ldr r12, [r1, #8]\n ldr r3, [r1, #12]\n ldr r4, [r1, #16]\n" \
    "push {r2-r4}\n" \
    "mov lr, r1\n mov r4, r0\n" \
    "ldrh r5, [r12]\n ldrh r0, [r12, #2]\n ldrh r6, [r12, #8]\n ldrh r1, [r12, #10]\n ldrh r7, [r12, #16]\n" \
    "ldrh r2, [r12, #18]\n ldrh r8, [r12, #4]\n ldrh r3, [r12, #12]\n ldrh r9, [r12, #20]\n" \
    "orr r5, r5, r0, lsl #16\n orr r6, r6, r1, lsl #16\n orr r7, r7, r2, lsl #16\n orr r8, r8, r3, lsl #16\n" \
    "ldr r0, [lr]\n ldr r1, [lr, #4]\n" \
    "1: ldr r2, [r4, #20]\n ldrb r3, [r4, #24]\n ldr r12, [lr, #20]\n ldr lr, [sp, #4]\n" \
    "subs r2, #1\n pkhbt r9, r9, r2, lsl #16\n" \
    "add r2, lr, r12\n" \
    "cbnz r3, 2f\n" \
    OPQ_ROLL_LOAD OPQ_ROLL_ROW0("r2", "lr") \
    "2:" OPQ_ROLL_LOAD OPQ_ROLL_ROW1("r2", "r2") begin \
    "3:" step \
    "ldr r4, [sp, #12]\n ldrb r3, [r4, #25]\n" \
    "cbz r3, 5f\n" \
    end "ldr r3, [sp, #16]\n ldr r4, [r3, #24]\n add r4, r2\n" OPQ_ROLL_STORE \
    "5: ldr lr, [sp, #16]\n ldr r4, [sp, #12]\n" \
    "ldr r0, [lr]\n ldr r1, [lr, #4]\n ldr r2, [lr, #28]\n ldr r3, [r4, #12]\n ldr r12, [r4, #16]\n" \
    "add r0, r3\n add r1, r12\n subs r2, #1\n" \
    "str r0, [lr]\n str r1, [lr, #4]\n str r2, [lr, #28]\n" \
    "bne 1b\n" \
    "add sp, #20\n" \
    "pop {r4-r11, pc}\n")

OPQ_NAKED void opq_roll_by_one(OPQ_UNUSED const opq_line_shape_t *shape, OPQ_UNUSED opq_lines_t *lines)
{
    OPQ_ROLL(OPQ_ROLL_ROW0("lr", "lr"),
             OPQ_ROLL_LOAD OPQ_ROLL_ROW2("r4", "r2") OPQ_ROLL_ROW1("r2", "lr")
             "ldr lr, [sp, #4]\n" OPQ_ROLL_ROW0("lr", "lr") OPQ_ROLL_STORE
             "subs r9, #0x10000\n bcs 3b\n",
             "");
}

OPQ_NAKED void opq_roll_by_two(OPQ_UNUSED const opq_line_shape_t *shape, OPQ_UNUSED opq_lines_t *lines)
{
    OPQ_ROLL("b 4f\n",
             OPQ_ROLL_LOAD OPQ_ROLL_ROW1("r2", "r2")
             "4:" OPQ_ROLL_LOAD OPQ_ROLL_ROW2("r4", "r2") OPQ_ROLL_ROW0("r2", "lr") OPQ_ROLL_STORE
             "subs r9, #0x10000\n bcs 3b\n",
             OPQ_ROLL_LOAD OPQ_ROLL_ROW1("r2", "r2"));
}
/* clang-format on */
#endif

#endif
