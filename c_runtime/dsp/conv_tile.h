/* The Arm DSP micro-kernel: four rows by two pixels, 16 products in 15 cycles.
 *
 * A half of a weight word is a + 256 * b, for rows a and b. SMLAD on the word sums both rows at once, SXTB16
 * recovers a alone, and the difference of the two sums is 256 times row b's. So one load serves two rows. */
#ifndef OPQ_DSP_CONV_TILE_H
#define OPQ_DSP_CONV_TILE_H

#include "halves.h"
#include "weights.h"

/* A tile is the biases of rows 0 and 2, two words for every two columns, then this. */
typedef struct {
    int32_t odd_biases[2], multipliers[4];
} OPQ_ALIASING opq_dsp_footer_t;

#if OPQ_HAS_DSP
/* clang-format off */
/* Two columns, in 52 bytes. r4, r6, r5 and r7 are the first pixel's sums; r8, r10, r9 and r11 the second's. */
#define OPQ_DSP_STEP \
    "ldr.n r2, [r1, #4]\n ldr.n r3, [r0, #4]\n ldr r12, [r1], #8\n ldr lr, [r0], #8\n" \
    "smlad r6, r12, lr, r6\n smlad r7, r12, r3, r7\n smlad r10, r2, lr, r10\n smlad r11, r2, r3, r11\n" \
    "sxtb16 lr, lr\n sxtb16 r3, r3\n" \
    "smlad r4, r12, lr, r4\n smlad r5, r12, r3, r5\n smlad r8, r2, lr, r8\n smlad r9, r2, r3, r9\n"

/* The first step starts from the biases. The loop is then entered part of the way through, so that it ends on
 * the tile's last column. */
__attribute__((naked)) OPQ_FUNCTION void opq_dsp_tile(OPQ_UNUSED const void *tile, OPQ_UNUSED const void *panel,
    OPQ_UNUSED uint32_t pitch, OPQ_UNUSED uint32_t pairs, OPQ_UNUSED int8_t *out, OPQ_UNUSED uint32_t stride)
{
    __asm volatile(
        "push {r4-r11, lr}\n"
        "ldrd r6, r7, [sp, #36]\n"
        "mul r3, r3, r2\n"
        "add r8, r1, r3, lsl #1\n"      /* the panel's end */
        "add r5, r0, r2, lsl #1\n"
        "adds r5, #8\n"                 /* the footer */
        "rsb r2, r2, #4\n"
        "ubfx r2, r2, #2, #4\n"         /* steps to skip */
        "movs r3, #52\n"
        "adr r4, 2f\n"
        "mla r4, r2, r3, r4\n"
        "adds r4, #1\n"
        "push {r0, r4-r8}\n"
        "1: ldr r0, [sp]\n"
        "ldr r2, [r1, #4]\n ldr r12, [r1], #8\n"
        "ldr r4, [r0]\n ldr r5, [r0, #4]\n ldr r3, [r0, #12]\n ldr lr, [r0, #8]\n"
        "smlad r6, r12, lr, r4\n smlad r7, r12, r3, r5\n smlad r10, r2, lr, r4\n smlad r11, r2, r3, r5\n"
        "sxtb16 lr, lr\n sxtb16 r3, r3\n"
        "smlad r8, r2, lr, r4\n smlad r9, r2, r3, r5\n smlad r4, r12, lr, r4\n smlad r5, r12, r3, r5\n"
        "adds r0, #16\n"
        "ldr pc, [sp, #4]\n"
        ".balign 4\n"
        "2: .rept 16\n" OPQ_DSP_STEP ".endr\n"
        "ldr r2, [sp, #8]\n"
        "cmp r0, r2\n"
        "bne 2b\n"
        "ldm r0!, {r2, r3}\n"
        "subs r6, r6, r4\n subs r7, r7, r5\n sub r10, r10, r8\n sub r11, r11, r9\n"
        "add r6, r2, r6, asr #8\n add r7, r3, r7, asr #8\n add r10, r2, r10, asr #8\n add r11, r3, r11, asr #8\n"
        "ldm r0, {r2, r3, r12, lr}\n"
        "smmul r4, r4, r2\n smmul r6, r6, r3\n smmul r5, r5, r12\n smmul r7, r7, lr\n"
        "smmul r8, r8, r2\n smmul r10, r10, r3\n smmul r9, r9, r12\n smmul r11, r11, lr\n"
        ".irp sum, r4, r5, r6, r7, r8, r9, r10, r11\n ssat \\sum, #8, \\sum\n .endr\n"
        "ldr r0, [sp, #12]\n"
        "ldr r2, [sp, #16]\n"
        "ldr r12, [sp, #20]\n"
        "adds r3, r0, r2\n"
        "strb r8, [r3]\n strb r10, [r3, #1]\n strb r9, [r3, #2]\n strb r11, [r3, #3]\n"
        "strb r4, [r0]\n strb r6, [r0, #1]\n strb r5, [r0, #2]\n strb r7, [r0, #3]\n"
        "add r3, r2\n"
        "str r3, [sp, #12]\n"
        "cmp r1, r12\n"
        "bne 1b\n"
        "add sp, #24\n"
        "pop {r4-r11, pc}\n");
}
/* clang-format on */
#else
OPQ_FUNCTION void opq_dsp_tile(const void *tile, const void *panel, uint32_t pitch, uint32_t pairs,
                               int8_t *out, uint32_t stride)
{
    const opq_i32_t *const even_biases = tile;
    const opq_i16_t *const w = (const opq_i16_t *)tile + 4, *x = panel;
    const opq_dsp_footer_t *const footer = (const void *)(w + pitch);
    for (; pairs; pairs--, x += pitch, out += 2 * stride) {
        /* Lane i of a step is column i % 2 of pixel i / 2, against the same half of the tile, or the other.
         */
        uint32_t both[2][4] = {{0}}, even[2][4] = {{0}};
        for (uint32_t at = 0; at < pitch; at += 4) {
            for (uint32_t lane = 0; lane < 4; lane++) {
                both[0][lane] += (uint32_t)(x[at + lane] * w[at + lane]);
                even[0][lane] += (uint32_t)(x[at + lane] * (int8_t)w[at + lane]);
                both[1][lane] += (uint32_t)(x[at + lane] * w[at + (lane ^ 2)]);
                even[1][lane] += (uint32_t)(x[at + lane] * (int8_t)w[at + (lane ^ 2)]);
            }
        }
        for (uint32_t index = 4; index--;) {
            const uint32_t pixel = index / 2, half = index % 2, lane = 2 * pixel;
            const uint32_t first = even[pixel ^ half][lane] + even[pixel ^ half][lane + 1];
            const uint32_t second = both[pixel ^ half][lane] + both[pixel ^ half][lane + 1] - first;
            const int32_t sums[2] = {(int32_t)first + even_biases[half],
                                     ((int32_t)second >> 8) + footer->odd_biases[half]};
            for (uint32_t odd = 0; odd < 2; odd++)
                out[pixel * stride + 2 * half + odd] =
                    opq_long_output(sums[odd], footer->multipliers[2 * half + odd]);
        }
    }
}
#endif

#endif
