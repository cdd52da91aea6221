/* The Arm DSP micro-kernel: four rows by two pixels, 16 products in 15 cycles.
 *
 * A half of a weight word is a + 256 * b, for rows a and b. SMLAD on the word sums both rows at once, SXTB16
 * recovers a alone, and the difference of the two sums is 256 times row b's. So one load serves two rows. */
#ifndef OPQ_DSP_CONV_TILE_H
#define OPQ_DSP_CONV_TILE_H

#include "core/halves.h"
#include "weights/weights.h"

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

/* Turns the sums into outputs, with the footer at r0. */
#define OPQ_DSP_SCALE \
    "ldm r0!, {r2, r3}\n" \
    "subs r6, r6, r4\n subs r7, r7, r5\n sub r10, r10, r8\n sub r11, r11, r9\n" \
    "add r6, r2, r6, asr #8\n add r7, r3, r7, asr #8\n add r10, r2, r10, asr #8\n add r11, r3, r11, asr #8\n" \
    "ldm r0, {r2, r3, r12, lr}\n" \
    "smmul r4, r4, r2\n smmul r6, r6, r3\n smmul r5, r5, r12\n smmul r7, r7, lr\n" \
    "smmul r8, r8, r2\n smmul r10, r10, r3\n smmul r9, r9, r12\n smmul r11, r11, lr\n" \
    ".irp sum, r4, r5, r6, r7, r8, r9, r10, r11\n ssat \\sum, #8, \\sum\n .endr\n"
/* Stores the second pixel at r3, then the first at r2. */
#define OPQ_DSP_STORE \
    "strb r8, [r3]\n strb r10, [r3, #1]\n strb r9, [r3, #2]\n strb r11, [r3, #3]\n" \
    "strb r4, [r2]\n strb r6, [r2, #1]\n strb r5, [r2, #2]\n strb r7, [r2, #3]\n"

/* The first step starts from the biases. The loop is then entered part of the way through, so that it ends on
 * the tile's last column. */
OPQ_NAKED void opq_dsp_tile(OPQ_UNUSED const void *tile, OPQ_UNUSED const void *panel,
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
        OPQ_DSP_SCALE
        "ldr r2, [sp, #12]\n ldr r0, [sp, #16]\n ldr r12, [sp, #20]\n"
        "adds r3, r2, r0\n"
        OPQ_DSP_STORE
        "add r3, r0\n"
        "str r3, [sp, #12]\n"
        "cmp r1, r12\n"
        "bne 1b\n"
        "add sp, #24\n"
        "pop {r4-r11, pc}\n");
}
/* clang-format on */
#else
/* For each pixel and pair of rows: the sum of row a, then that of the whole halves. */
OPQ_FUNCTION void opq_dsp_sums(const opq_i16_t *w, const opq_i16_t *x, size_t halves, uint32_t *sums)
{
    uint32_t totals[8], zero = 0;
    OPQ_HIDE(zero); /* or this may call memset */
    OPQ_UNROLL for (int index = 0; index < 8; index++) totals[index] = zero;
    for (const opq_u32_t *rows = (const void *)w, *pixels = (const void *)x, *const end = rows + halves / 2;
         rows != end; rows += 2, pixels += 2) {
        OPQ_UNROLL for (size_t index = 0; index < 4; index++)
        {
            totals[2 * index] =
                opq_dot_halves(pixels[index / 2], opq_signed_halves(rows[index % 2], 0), totals[2 * index]);
            totals[2 * index + 1] = opq_dot_halves(pixels[index / 2], rows[index % 2], totals[2 * index + 1]);
        }
    }
    OPQ_UNROLL for (int index = 0; index < 8; index++) sums[index] = totals[index];
}

OPQ_FUNCTION void opq_dsp_store(const uint32_t *sums, const opq_i32_t *even_biases,
                                const opq_dsp_footer_t *footer, int8_t *first, int8_t *second)
{
    for (size_t index = 4; index--;) {
        const size_t half = index % 2;
        const int32_t odd = (int32_t)(sums[2 * index + 1] - sums[2 * index]) >> 8;
        int8_t *const out = (index < 2 ? first : second) + 2 * half;
        out[0] = opq_long_output((int32_t)sums[2 * index] + even_biases[half], footer->multipliers[2 * half]);
        out[1] = opq_long_output(odd + footer->odd_biases[half], footer->multipliers[2 * half + 1]);
    }
}

OPQ_FUNCTION void opq_dsp_tile(const void *tile, const void *panel, uint32_t pitch, uint32_t pairs,
                               int8_t *out, uint32_t stride)
{
    const opq_i16_t *const w = (const opq_i16_t *)tile + 4;
    for (const opq_i16_t *x = panel;; x += pitch, out += 2 * stride) {
        uint32_t sums[8];
        opq_dsp_sums(w, x, pitch, sums);
        opq_dsp_store(sums, tile, (const void *)(w + pitch), out, out + stride);
        if (!--pairs) break;
    }
}
#endif

#endif
