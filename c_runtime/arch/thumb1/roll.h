/* The rolling 3x3 micro-kernel for Armv6-M. The weights wait on the stack as words, and come three to a load.
 */
#ifndef OPQ_THUMB1_ROLL_H
#define OPQ_THUMB1_ROLL_H

#include "depthwise/lines.h"

#if OPQ_IS_THUMB1
/* clang-format off */
/* Loads three inputs to r2, r3 and r4. */
#define OPQ_ROLL_LOAD "movs r2, #0\n ldrsb r2, [r0, r2]\n ldrsb r3, [r0, r1]\n adds r4, r1, r1\n ldrsb r4, [r0, r4]\n" \
    "add r0, r10\n"
/* Their products with a row of weights, in r5. */
#define OPQ_ROLL_ROW(row) "add r5, sp, #12 * " #row "\n ldm r5, {r5-r7}\n" \
    "muls r5, r2, r5\n muls r6, r3, r6\n muls r7, r4, r7\n adds r5, r5, r6\n adds r5, r5, r7\n"
#define OPQ_ROLL_FIRST(sum) OPQ_ROLL_ROW(0) "ldr r6, [sp, #36]\n adds r5, r5, r6\n mov " sum ", r5\n"
/* Scales r2 and stores it, leaving its address in r3. */
#define OPQ_ROLL_STORE "ldr r5, [sp, #40]\n" OPQ_THUMB1_SCALE("r2", "r3", "r4", "r5") \
    "sxtb r3, r2\n cmp r3, r2\n beq 9f\n asrs r2, r2, #31\n movs r3, #127\n eors r2, r3\n" \
    "9: mov r3, r11\n strb r2, [r3]\n add r11, r12\n"

/* The stack has nine weights, the bias, the multiplier, the shape and the lines. r8 is the older sum, r9 the
 * newer, and lr the address of the last output that does not end in padding. */
#define OPQ_ROLL(begin, step, end) __asm volatile( \
    ".syntax unified\n" \
    "push {r4-r7, lr}\n mov r4, r8\n mov r5, r9\n mov r6, r10\n mov r7, r11\n push {r0, r1, r4-r7}\n" \
    "ldr r2, [r1, #12]\n ldr r3, [r1, #16]\n push {r2, r3}\n" \
    "ldr r2, [r1, #8]\n" \
    ".irp at, 16, 8, 0\n" \
    "ldrh r5, [r2, #\\at]\n ldrh r6, [r2, #\\at + 2]\n ldrh r7, [r2, #\\at + 4]\n" \
    "sxth r5, r5\n sxth r6, r6\n sxth r7, r7\n push {r5-r7}\n" \
    ".endr\n" \
    "movs r6, r0\n movs r7, r1\n ldm r0!, {r2-r4}\n mov r10, r2\n movs r1, r3\n mov r12, r4\n" \
    "ldr r0, [r7]\n ldr r2, [r7, #4]\n" \
    "1: mov r11, r2\n" \
    "ldr r3, [r6, #20]\n subs r3, #1\n mov r4, r12\n muls r3, r4, r3\n adds r3, r3, r2\n mov lr, r3\n" \
    "ldr r2, [sp, #36]\n ldr r3, [r7, #20]\n adds r2, r2, r3\n mov r8, r2\n" \
    "ldrb r3, [r6, #24]\n cmp r3, #0\n bne 2f\n" \
    OPQ_ROLL_LOAD OPQ_ROLL_FIRST("r8") \
    "2:" OPQ_ROLL_LOAD OPQ_ROLL_ROW(1) "add r8, r5\n" begin \
    "3:" step "cmp r3, lr\n bne 3b\n" \
    "ldr r6, [sp, #44]\n ldrb r3, [r6, #25]\n cmp r3, #0\n beq 5f\n" \
    end "ldr r7, [sp, #48]\n ldr r2, [r7, #24]\n add r2, r8\n" OPQ_ROLL_STORE \
    "5: ldr r6, [sp, #44]\n ldr r7, [sp, #48]\n" \
    "ldr r0, [r7]\n ldr r3, [r6, #12]\n adds r0, r0, r3\n str r0, [r7]\n" \
    "ldr r2, [r7, #4]\n ldr r3, [r6, #16]\n adds r2, r2, r3\n str r2, [r7, #4]\n" \
    "ldr r3, [r7, #28]\n subs r3, #1\n str r3, [r7, #28]\n" \
    "beq 6f\n b 1b\n" \
    "6: add sp, #52\n pop {r4-r7}\n mov r8, r4\n mov r9, r5\n mov r10, r6\n mov r11, r7\n pop {r4-r7, pc}\n")

OPQ_NAKED void opq_roll_by_one(OPQ_UNUSED const opq_line_shape_t *shape, OPQ_UNUSED opq_lines_t *lines)
{
    OPQ_ROLL(OPQ_ROLL_FIRST("r9"),
             OPQ_ROLL_LOAD OPQ_ROLL_ROW(2) "add r8, r5\n" OPQ_ROLL_ROW(1) "add r9, r5\n" OPQ_ROLL_ROW(0)
             "ldr r6, [sp, #36]\n adds r5, r5, r6\n mov r2, r8\n mov r8, r9\n mov r9, r5\n" OPQ_ROLL_STORE,
             "");
}

OPQ_NAKED void opq_roll_by_two(OPQ_UNUSED const opq_line_shape_t *shape, OPQ_UNUSED opq_lines_t *lines)
{
    OPQ_ROLL("b 4f\n",
             OPQ_ROLL_LOAD OPQ_ROLL_ROW(1) "add r8, r5\n"
             "4:" OPQ_ROLL_LOAD OPQ_ROLL_ROW(2) "add r5, r8\n mov r9, r5\n" OPQ_ROLL_FIRST("r8")
             "mov r2, r9\n" OPQ_ROLL_STORE,
             OPQ_ROLL_LOAD OPQ_ROLL_ROW(1) "add r8, r5\n");
}
/* clang-format on */
#endif

#endif
