/* The filter of depthwise/pair_filter.h for Armv6-M.
 *
 * The sums are r8 to r12 and r14. r0 to r2 are weights, r4 is a pair of pixels and r5 a product. r6 points
 * into the plane and r7 to the taps. r3 points to the next step, or is the pitch if segments are unrolled. */
#ifndef OPQ_THUMB1_DEPTHWISE_H
#define OPQ_THUMB1_DEPTHWISE_H

#include "depthwise/pair_filter.h"

#if OPQ_IS_THUMB1
/* clang-format off */
/* The stack has the channel's stage; where the row of windows ends and where the last one does; the block's
 * places in the output and the plane; and the job. */
#define OPQ_FILTER_JOB(member) "[sp, #32 + 4 * " #member "]\n"
#define OPQ_FILTER_EACH_SUM(lines) \
    ".set .Lopq_output, 0\n" \
    ".irp sum, r8, r9, r10, r11, r12, r14\n" \
    "  .if .Lopq_output < .Lopq_block\n" lines ".endif\n .set .Lopq_output, .Lopq_output + 1\n" \
    ".endr\n"
/* A pass holds up to three weights. A weight is a tap, or if narrow what opq_narrow_weight gives. */
#define OPQ_FILTER_EACH_WEIGHT(lines) \
    ".irp w, 0, 1, 2\n" \
    "  .set .Lopq_tap, .Lopq_first_tap + (3 * .Lopq_pass + \\w) * .Lopq_gap\n" \
    "  .if 3 * .Lopq_pass + \\w < .Lopq_weights\n" lines ".endif\n" \
    ".endr\n"
#define OPQ_FILTER_EACH_PRODUCT(lines) \
    OPQ_FILTER_EACH_SUM(OPQ_FILTER_EACH_WEIGHT( \
        ".set .Lopq_half, .Lopq_output * .Lopq_stride + .Lopq_tap - 2 * .Lopq_word\n" \
        ".if .Lopq_half == 0 || (.Lopq_half == 1 && !.Lopq_narrow)\n" lines ".endif\n"))

#define OPQ_FILTER_TAP(tap) "[r7, #4 * (.Lopq_segment * .Lopq_width + " tap ")]\n"
#define OPQ_FILTER_WEIGHT \
    ".if !.Lopq_narrow\n ldr r\\w, " OPQ_FILTER_TAP(".Lopq_tap") \
    ".elseif .Lopq_tap + 1 == .Lopq_width\n ldr r\\w, " OPQ_FILTER_TAP(".Lopq_tap") "lsls r\\w, r\\w, #16\n" \
    ".else\n" \
    "  ldr r\\w, " OPQ_FILTER_TAP(".Lopq_tap + 1") \
    "  .if .Lopq_gap == 1 && \\w == 2 && (.Lopq_tap & 1)\n lsls r5, r1, #16\n adds r2, r2, r5\n" \
    "  .elseif .Lopq_gap == 2 || (.Lopq_tap > 0 && (.Lopq_tap & 1))\n" \
    "    ldr r5, " OPQ_FILTER_TAP(".Lopq_tap") "lsls r5, r5, #16\n adds r\\w, r\\w, r5\n" \
    "  .endif\n" \
    ".endif\n"

/* A wide product starts by taking its half out of the word. A narrow word's last product overwrites it. */
#define OPQ_FILTER_SEGMENT \
    ".set .Lopq_pass, 0\n" \
    ".rept (.Lopq_weights + 2) / 3\n" \
       OPQ_FILTER_EACH_WEIGHT(OPQ_FILTER_WEIGHT) \
    "  .set .Lopq_word, 0\n" \
    "  .rept ((.Lopq_block - 1) * .Lopq_stride + .Lopq_width + 1) / 2\n" \
    "    .set .Lopq_uses, 0\n" OPQ_FILTER_EACH_PRODUCT(".set .Lopq_uses, .Lopq_uses + 1\n") \
    "    .if .Lopq_uses && .Lopq_word < 8\n ldr r4, [r6, #16 * .Lopq_word]\n" \
    "    .elseif .Lopq_uses\n movs r4, #16 * .Lopq_word\n ldr r4, [r6, r4]\n .endif\n" \
         OPQ_FILTER_EACH_PRODUCT( \
    "      .set .Lopq_uses, .Lopq_uses - 1\n" \
    "      .if .Lopq_narrow && !.Lopq_uses\n muls r4, r\\w, r4\n add \\sum, r4\n" \
    "      .else\n" \
    "        .if .Lopq_narrow\n movs r5, r4\n .elseif .Lopq_half\n asrs r5, r4, #16\n .else\n sxth r5, r4\n .endif\n" \
    "        muls r5, r\\w, r5\n add \\sum, r5\n" \
    "      .endif\n") \
    "    .set .Lopq_word, .Lopq_word + 1\n" \
    "  .endr\n" \
    "  .set .Lopq_pass, .Lopq_pass + 1\n" \
    ".endr\n"

/* The stage is in r2 to r5, and r7 counts down to the row's end. Once its sum is read, r8 is the step. */
#define OPQ_FILTER_OUTPUT \
    ".if .Lopq_shares && !(.Lopq_output & 1)\n" \
    "  .if .Lopq_output == 0\n mov r0, r9\n .elseif .Lopq_output == 2\n mov r0, r11\n .else\n mov r0, r14\n .endif\n" \
    "  lsls r0, r0, #16\n add r0, \\sum\n" \
    ".else\n mov r0, \\sum\n .endif\n" \
    ".if .Lopq_output == 0\n ldr r1, " OPQ_FILTER_JOB(6) "mov r8, r1\n .endif\n" \
    ".if .Lopq_narrow\n asrs r0, r0, #16\n muls r0, r3, r0\n adds r0, r0, r4\n asrs r0, r0, r5\n adds r0, r0, r2\n" \
    ".else\n uxth r1, r0\n asrs r0, r0, #16\n muls r1, r2, r1\n muls r0, r2, r0\n" \
    "  asrs r1, r1, #16\n adds r0, r0, r1\n asrs r0, r0, r3\n" \
    ".endif\n" \
    ".if .Lopq_bytes == 1\n" \
    "  sxtb r1, r0\n cmp r1, r0\n beq 9f\n asrs r0, r0, #31\n movs r1, #127\n eors r0, r1\n 9: strb r0, [r6]\n" \
    ".else\n" \
    "  sxth r1, r0\n cmp r1, r0\n beq 9f\n asrs r0, r0, #31\n eors r0, r4\n 9: strh r0, [r6]\n" \
    ".endif\n" \
    "add r6, r8\n" \
    ".if .Lopq_block > 1\n subs r7, #8 * .Lopq_stride\n beq 4f\n .endif\n"

#define OPQ_FILTER_BODY \
    ".set .Lopq_shares, 0\n .set .Lopq_gap, 1\n .set .Lopq_first_tap, 0\n .set .Lopq_weights, .Lopq_width\n" \
    ".if .Lopq_narrow && .Lopq_stride == 1\n" \
    "  .set .Lopq_shares, 1\n .set .Lopq_first_tap, -1\n .set .Lopq_weights, .Lopq_width | 1\n" \
    ".elseif .Lopq_narrow\n .set .Lopq_gap, 2\n .set .Lopq_weights, (.Lopq_width + 1) / 2\n .endif\n" \
    "push {r0, r4-r7}\n movs r0, %0\n mov r4, r8\n mov r5, r9\n mov r6, r10\n mov r7, r11\n push {r4-r7}\n" \
    "sub sp, #80\n add r1, sp, #32\n .rept 2\n ldm r0!, {r2-r7}\n stm r1!, {r2-r7}\n .endr\n" \
    /* A channel. */ \
    "1: ldr r0, " OPQ_FILTER_JOB(3) "ldm r0!, {r1-r4}\n str r0, " OPQ_FILTER_JOB(3) \
    "ldr r0, " OPQ_FILTER_JOB(0) "ldr r5, " OPQ_FILTER_JOB(8) "ldr r6, " OPQ_FILTER_JOB(10) \
    "ldr r7, " OPQ_FILTER_JOB(1) "adds r5, r5, r0\n adds r6, r6, r5\n" \
    "add sp, #28\n push {r1-r7}\n movs r6, r0\n" \
    /* A block. Even sums that share start at 0x80008000, which cancels the start of the half that they take. */ \
    "2: .if .Lopq_narrow\n movs r0, #128\n lsls r0, r0, #8\n .else\n ldr r0, [sp]\n .endif\n" \
    ".if .Lopq_shares\n lsls r1, r0, #16\n adds r1, r1, r0\n .endif\n" \
    OPQ_FILTER_EACH_SUM(".if .Lopq_shares && !(.Lopq_output & 1)\n mov \\sum, r1\n .else\n mov \\sum, r0\n .endif\n") \
    "ldr r7, " OPQ_FILTER_JOB(2) ".set .Lopq_segment, 0\n" \
    ".if .Lopq_height != 1\n ldr r3, " OPQ_FILTER_JOB(5) ".endif\n" \
    ".if .Lopq_height\n" \
    "  .if .Lopq_height == 3\n ldr r3, [r3]\n .endif\n" \
    "  .rept .Lopq_height\n" \
    "    .if .Lopq_segment\n adds r6, r6, r3\n .endif\n" OPQ_FILTER_SEGMENT \
    "    .set .Lopq_segment, .Lopq_segment + 1\n" \
    "  .endr\n" \
    "  .rept .Lopq_height - 1\n subs r6, r6, r3\n .endr\n" \
    ".else\n" \
    "  3:" OPQ_FILTER_SEGMENT \
    "  adds r7, #4 * .Lopq_width\n ldm r3!, {r4}\n adds r6, r6, r4\n cmp r4, #0\n ble 9f\n b 3b\n 9:\n" \
    ".endif\n" \
    ".if .Lopq_block > 1\n" \
    "  ldr r7, [sp, #16]\n subs r7, r7, r6\n adds r6, #8 * .Lopq_block * .Lopq_stride\n str r6, [sp, #28]\n" \
    ".endif\n" \
    ".if .Lopq_narrow\n mov r2, sp\n ldm r2, {r2-r5}\n .else\n ldr r3, [sp, #4]\n asrs r2, r3, #16\n .endif\n" \
    ".if .Lopq_bytes == 2\n movs r4, #128\n lsls r4, r4, #8\n subs r4, #1\n .endif\n" \
    "ldr r6, [sp, #24]\n" OPQ_FILTER_EACH_SUM(OPQ_FILTER_OUTPUT) \
    ".if .Lopq_block > 1\n str r6, [sp, #24]\n ldr r6, [sp, #28]\n b 2b\n .endif\n" \
    /* The next row, and then the next channel. */ \
    "4: ldr r0, " OPQ_FILTER_JOB(7) "adds r6, r6, r0\n str r6, [sp, #24]\n" \
    "ldr r0, [sp, #16]\n ldr r1, " OPQ_FILTER_JOB(9) "adds r0, r0, r1\n str r0, [sp, #16]\n" \
    "ldr r1, " OPQ_FILTER_JOB(8) "subs r6, r0, r1\n ldr r1, [sp, #20]\n cmp r0, r1\n beq 9f\n b 2b\n" \
    "9: add r6, sp, #32\n ldm r6!, {r0-r4}\n ldr r5, " OPQ_FILTER_JOB(11) "lsls r5, r5, #2\n" \
    "add r6, sp, #32\n adds r0, #4\n adds r1, #.Lopq_bytes\n adds r2, r2, r5\n subs r4, #1\n stm r6!, {r0-r4}\n" \
    "beq 9f\n b 1b\n" \
    "9: add sp, #80\n pop {r4-r7}\n mov r8, r4\n mov r9, r5\n mov r10, r6\n mov r11, r7\n pop {r0, r4-r7}\n"

#define opq_filter_pairs(job, width, height, stride, block, narrow, bytes) \
    OPQ_LONG_ASSEMBLY(OPQ_FILTER_VARIANT(width, height, stride, block, narrow, bytes) OPQ_FILTER_BODY \
                   : : "l"(job) : "r1", "r2", "r3", "r12", "lr", "cc", "memory")
/* clang-format on */
#endif

#endif
