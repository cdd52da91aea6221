/* The filter of depthwise/pair_filter.h for Arm DSP. Two taps take one SMLADX.
 *
 * r0 to r5 are the sums, r6 and r7 pairs of taps, r8 and r9 pairs of pixels, and r4 too if it is no sum. r10
 * points to the output, r11 into the plane and r12 to the taps. lr points to the next step, or is the pitch
 * if segments are unrolled.
 */
#ifndef OPQ_DSP_DEPTHWISE_H
#define OPQ_DSP_DEPTHWISE_H

#include "depthwise/pair_filter.h"

#if OPQ_HAS_DSP
/* clang-format off */
/* The stack has the channel's stage, where the row of windows ends and where the last one does, and the job. */
#define OPQ_FILTER_JOB(member) "[sp, #16 + 4 * " #member "]\n"

/* Adds a word of pixels to each sum that this pass's taps reach. Pair number k is taps k and k + 1, or at an
 * even stride 2k and 2k + 1. The first and the last tap also serve alone. */
#define OPQ_FILTER_PRODUCT(w, x, from) \
    ".if .Lopq_tap < 0 && .Lopq_width == 1\n smlatb r\\n, " x ", " w ", " from "\n" \
    ".elseif .Lopq_tap < 0\n smlatt r\\n, " x ", " w ", " from "\n" \
    ".elseif .Lopq_tap == .Lopq_width - 1\n smlabb r\\n, " x ", " w ", " from "\n" \
    ".else\n smladx r\\n, " x ", " w ", " from "\n .endif\n"
#define OPQ_FILTER_WORD(x) \
    ".irp n, 0, 1, 2, 3, 4, 5\n" \
    "  .set .Lopq_tap, 2 * .Lopq_word - \\n * .Lopq_stride\n" \
    "  .if \\n < .Lopq_block && .Lopq_tap >= .Lopq_low && .Lopq_tap <= .Lopq_high\n" \
    "    .if .Lopq_is_first && .Lopq_tap <= 0\n" OPQ_FILTER_PRODUCT("r6", x, "r5") \
    "    .elseif .Lopq_tap <= 2 * .Lopq_pass * .Lopq_gap || !.Lopq_has_two\n" OPQ_FILTER_PRODUCT("r6", x, "r\\n") \
    "    .else\n" OPQ_FILTER_PRODUCT("r7", x, "r\\n") ".endif\n" \
    "  .endif\n" \
    ".endr\n .set .Lopq_word, .Lopq_word + 1\n"
#define OPQ_FILTER_TAPS(w, pair) \
    ".set .Lopq_at, (" pair ") * .Lopq_gap + 1\n" \
    ".if .Lopq_at >= .Lopq_width\n .set .Lopq_at, .Lopq_width - 1\n .endif\n" \
    "ldr " w ", [r12, #4 * (.Lopq_segment * .Lopq_width + .Lopq_at)]\n"

#define OPQ_FILTER_LOAD(x) "ldr " x ", [r11, #16 * .Lopq_loaded]\n"

/* Each pass holds two pairs of taps. It reads the words that they reach two at a time, or holds all three. */
#define OPQ_FILTER_SEGMENT \
    ".set .Lopq_pass, 0\n .set .Lopq_loaded, -1\n" \
    ".rept (.Lopq_pairs + 1) / 2\n" \
    "  .set .Lopq_has_two, 2 * .Lopq_pass + 1 < .Lopq_pairs\n" \
    "  .set .Lopq_low, 2 * .Lopq_pass * .Lopq_gap\n .set .Lopq_word, .Lopq_low / 2\n" \
    "  .set .Lopq_high, .Lopq_low + .Lopq_gap\n" \
    "  .if .Lopq_pass == 0\n .set .Lopq_low, -1\n .endif\n" \
    "  .if 2 * .Lopq_pass + 2 >= .Lopq_pairs\n .set .Lopq_high, .Lopq_width - 1\n .endif\n" \
    "  .set .Lopq_last, ((.Lopq_block - 1) * .Lopq_stride + .Lopq_high) / 2\n" \
       OPQ_FILTER_TAPS("r6", "2 * .Lopq_pass") \
    "  .if .Lopq_has_two\n" OPQ_FILTER_TAPS("r7", "2 * .Lopq_pass + 1") ".endif\n" \
    "  .if .Lopq_has_three\n" \
    "    .rept .Lopq_last - .Lopq_loaded\n .set .Lopq_loaded, .Lopq_loaded + 1\n" \
    "      .if .Lopq_loaded %% 3 == 0\n" OPQ_FILTER_LOAD("r8") ".elseif .Lopq_loaded %% 3 == 1\n" OPQ_FILTER_LOAD("r9") \
    "      .else\n" OPQ_FILTER_LOAD("r4") ".endif\n" \
    "    .endr\n" \
    "    .rept .Lopq_last - .Lopq_word + 1\n" \
    "      .if .Lopq_word %% 3 == 0\n" OPQ_FILTER_WORD("r8") ".elseif .Lopq_word %% 3 == 1\n" OPQ_FILTER_WORD("r9") \
    "      .else\n" OPQ_FILTER_WORD("r4") ".endif\n" \
    "    .endr\n" \
    /* The first segment's four words can all be loaded at once, into sums that have not started. */ \
    "  .elseif .Lopq_is_first && .Lopq_stride == 1 && .Lopq_width == 3\n" \
    "    ldr r2, [r11]\n ldr r4, [r11, #16]\n ldr r8, [r11, #32]\n ldr r9, [r11, #48]\n" \
         OPQ_FILTER_WORD("r2") OPQ_FILTER_WORD("r4") OPQ_FILTER_WORD("r8") OPQ_FILTER_WORD("r9") \
    "  .else\n" \
    "    .rept (.Lopq_last - .Lopq_word) / 2 + 1\n" \
    "      ldr r8, [r11, #16 * .Lopq_word]\n" \
    "      .if .Lopq_word < .Lopq_last\n ldr r9, [r11, #16 * .Lopq_word + 16]\n .endif\n" \
           OPQ_FILTER_WORD("r8") OPQ_FILTER_WORD("r9") \
    "    .endr\n" \
    "  .endif\n" \
    "  .set .Lopq_pass, .Lopq_pass + 1\n" \
    ".endr\n"

#define OPQ_FILTER_OUTPUT \
    "smmul r\\n, r\\n, r6\n ssat r\\n, #8 * .Lopq_bytes, r\\n\n" \
    ".if .Lopq_bytes == 1\n strb r\\n, [r10]\n .else\n strh r\\n, [r10]\n .endif\n add r10, r7\n"
#define OPQ_FILTER_OUTPUTS ".irp n, 0, 1, 2, 3, 4, 5\n .if \\n < .Lopq_block\n" OPQ_FILTER_OUTPUT ".endif\n .endr\n"

#define OPQ_FILTER_BODY \
    ".set .Lopq_gap, 2 - (.Lopq_stride & 1)\n" \
    ".set .Lopq_pairs, (.Lopq_width + 1) / 2\n" \
    ".if .Lopq_gap == 1 && .Lopq_width > 1\n .set .Lopq_pairs, .Lopq_width - 1\n .endif\n" \
    ".set .Lopq_has_three, .Lopq_block <= 4 && .Lopq_stride == 1\n" \
    /* A block that ends within a word of the plane is a whole row of the image. */ \
    ".set .Lopq_is_row, (.Lopq_block * .Lopq_stride & 1) && .Lopq_block > 1\n" \
    "push {r0, r4-r11}\n ldm %0, {r0-r11}\n push {r0-r11}\n sub sp, #16\n" \
    ".if .Lopq_height\n ldr lr, [r5]\n .endif\n" \
    ".if .Lopq_height == 3 && .Lopq_is_row\n sub r9, r9, lr, lsl #1\n str r9, " OPQ_FILTER_JOB(9) ".endif\n" \
    "mov r11, r0\n mov r10, r1\n mov r12, r2\n" \
    /* A channel, with its stage at r3. */ \
    "1: ldr r0, [r3]\n ldr r1, [r3, #4]\n ldr r3, " OPQ_FILTER_JOB(10) \
    ".if .Lopq_is_row\n add r3, r11\n" \
    ".else\n ldr r2, " OPQ_FILTER_JOB(8) "add r2, r11\n add r3, r2\n str r2, [sp, #8]\n .endif\n" \
    "str r0, [sp]\n str r1, [sp, #4]\n str r3, [sp, #12]\n" \
    /* A block. */ \
    "2: ldr r5, [sp]\n" \
    ".if .Lopq_height\n" \
    "  .set .Lopq_segment, 0\n .set .Lopq_is_first, 1\n" \
    "  .rept .Lopq_height\n" \
    "    .if .Lopq_segment\n add r11, lr\n .endif\n" OPQ_FILTER_SEGMENT \
    "    .set .Lopq_segment, .Lopq_segment + 1\n .set .Lopq_is_first, 0\n" \
    "  .endr\n" \
    "  .if .Lopq_height == 3 && !.Lopq_is_row\n sub r11, r11, lr, lsl #1\n .endif\n" \
    ".else\n" \
    "  .set .Lopq_segment, 0\n .set .Lopq_is_first, 0\n" \
    "  ldr lr, " OPQ_FILTER_JOB(5) "ldr r12, " OPQ_FILTER_JOB(2) \
    "  .irp n, 0, 1, 2, 3, 4\n .if \\n < .Lopq_block\n mov r\\n, r5\n .endif\n .endr\n" \
    "  3:" OPQ_FILTER_SEGMENT \
    "  ldr r8, [lr], #4\n add r12, #4 * .Lopq_width\n add r11, r8\n cmp r8, #0\n bgt 3b\n" \
    ".endif\n" \
    "ldr r6, [sp, #4]\n ldr r7, " OPQ_FILTER_JOB(6) \
    ".if .Lopq_is_row\n" \
    "  ldr r8, " OPQ_FILTER_JOB(9) "ldr r9, [sp, #12]\n add r11, r8\n cmp r11, r9\n" OPQ_FILTER_OUTPUTS "bne 2b\n" \
    ".else\n" \
    "  ldr r8, [sp, #8]\n" \
    "  .if .Lopq_block > 1\n add r11, #8 * .Lopq_block * .Lopq_stride\n subs r9, r11, r8\n bhi 5f\n .endif\n" \
       OPQ_FILTER_OUTPUTS \
    "  .if .Lopq_block > 1\n bne 2b\n .endif\n" \
    /* The next row. */ \
    "  4: ldr r0, " OPQ_FILTER_JOB(7) "ldr r1, " OPQ_FILTER_JOB(8) "ldr r2, " OPQ_FILTER_JOB(9) "ldr r3, [sp, #12]\n" \
    "  add r10, r0\n add r8, r2\n sub r11, r8, r1\n str r8, [sp, #8]\n cmp r8, r3\n bne 2b\n" \
    ".endif\n" \
    /* The next channel. */ \
    "ldr r11, " OPQ_FILTER_JOB(0) "ldr r10, " OPQ_FILTER_JOB(1) "ldr r12, " OPQ_FILTER_JOB(2) \
    "ldr r3, " OPQ_FILTER_JOB(3) "ldr r4, " OPQ_FILTER_JOB(4) "ldr r5, " OPQ_FILTER_JOB(11) \
    "add r11, #4\n add r10, #.Lopq_bytes\n add r12, r12, r5, lsl #2\n adds r3, #8\n subs r4, #1\n" \
    "str r11, " OPQ_FILTER_JOB(0) "str r10, " OPQ_FILTER_JOB(1) "str r12, " OPQ_FILTER_JOB(2) \
    "str r3, " OPQ_FILTER_JOB(3) "str r4, " OPQ_FILTER_JOB(4) "bne 1b\n" \
    ".if .Lopq_block > 1 && !.Lopq_is_row\n" \
    "  b 6f\n" \
    /* A block that passes the row's end by r9. */ \
    "  5: .irp n, 0, 1, 2, 3, 4\n" \
    "    .if \\n + 1 < .Lopq_block\n" OPQ_FILTER_OUTPUT ".endif\n" \
    "    .if \\n + 2 < .Lopq_block\n cmp r9, #8 * (.Lopq_block - 1 - \\n) * .Lopq_stride\n beq 4b\n .endif\n" \
    "  .endr\n" \
    "  b 4b\n" \
    ".endif\n" \
    "6: add sp, #64\n pop {r0, r4-r11}\n"

#define opq_filter_pairs(job, width, height, stride, block, narrow, bytes) \
    do { \
        if (narrow) { \
            (opq_filter_pairs)(job, width, height, stride, block, narrow, bytes); \
        } else { \
            OPQ_LONG_ASSEMBLY(OPQ_FILTER_VARIANT(width, height, stride, block, narrow, bytes) OPQ_FILTER_BODY \
                           : : "r"(job) : "r1", "r2", "r3", "r12", "lr", "cc", "memory"); \
        } \
    } while (0)
/* clang-format on */
#endif

#endif
