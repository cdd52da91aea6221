/* int8 convolution for Arm DSP with a window three wide, by Winograd's F(2, 3): two neighbouring outputs for
 * four products a row and channel, not six. It is exact in integers. For input columns d0..d3 and weights
 * g0..g2,
 *
 *     2 y0 = m1 + m2 + 2 g0 (d0 - d2),   m1 = (g0 + g1 + g2) (d1 + d2),
 *     2 y1 = m1 - m2 + 2 g2 (d3 - d1),   m2 = (g0 - g1 + g2) (d2 - d1).
 *
 * Patches and tiles have a section for each of those four products. The driver's pixels are pairs of outputs;
 * at an odd width, a row's last pair overlaps the one before it. */
#ifndef OPQ_DSP_WINOGRAD_H
#define OPQ_DSP_WINOGRAD_H

#include "arch/dsp/conv.h"

OPQ_INLINE void opq_winograd_halves(uint8_t *to, size_t section, const uint32_t *words, int odd)
{
    const uint32_t d1 = opq_signed_halves(words[1], odd), d2 = opq_signed_halves(words[2], odd);
    *(opq_u32_t *)(void *)to = opq_add_halves(d1, d2);
    *(opq_u32_t *)(void *)(to + section) = opq_subtract_halves(d2, d1);
    OPQ_IN_ORDER();
    to += 2 * section;
    *(opq_u32_t *)(void *)to = opq_subtract_halves(opq_signed_halves(words[0], odd), d2);
    *(opq_u32_t *)(void *)(to + section) = opq_subtract_halves(opq_signed_halves(words[3], odd), d1);
    OPQ_IN_ORDER();
}

/* Transforms one row of a window. */
OPQ_FUNCTION void opq_winograd_row(const opq_u32_t *const *columns, uint8_t *to, size_t section,
                                   uint32_t depth)
{
    const opq_u32_t *d0 = columns[0], *d1 = columns[1], *d2 = columns[2], *d3 = columns[3];
    const uint8_t *const end = to + 4 * depth;
    do {
        uint32_t words[4];
        words[0] = *d0++, words[1] = *d1++, words[2] = *d2++, words[3] = *d3++;
        OPQ_IN_ORDER();
        opq_winograd_halves(to, section, words, 0);
        opq_winograd_halves(to + 8, section, words, 1);
        to += 16;
        OPQ_HIDE(to);
    } while (to != end);
}

/* Two pairs share a patch, which starts with the number of each one's first pixel. A pixel of padding lies
 * below the panel. A last pair on its own is given a partner with its own number, whose outputs it
 * overwrites. */
OPQ_FUNCTION void opq_winograd_pack(const opq_patches_t *patches, const uint8_t *input, opq_cursor_t *cursor,
                                    uint32_t count, uint8_t *panel)
{
    const uint32_t depth = patches->depth, pitch = patches->pitch, section = (pitch - 4) / 2;
    const int32_t width = patches->width, last_x = patches->last_x, left = patches->left;
    const opq_u32_t *const padding = (void *)(panel - depth);
    opq_cursor_t at = *cursor;
    opq_fill_run(panel - depth, patches->padding, depth, 1);
    for (uint32_t step = 4; count; count--, panel += step, step = 2 * pitch - step) {
        opq_i32_t *const numbers = (void *)panel;
        uint8_t *to = panel + 8;
        numbers[0] = numbers[step == 4] = (at.y + patches->top) * (last_x + left + 2) + at.x + left;
        for (int32_t y = at.y; y != at.y + patches->window_height; y++, to += 4 * depth) {
            const opq_u32_t *columns[4] = {padding, padding, padding, padding};
            if ((uint32_t)y < (uint32_t)patches->height) {
                columns[1] = (const void *)(input + (uint32_t)(y * width + at.x + 1) * depth);
                columns[2] = columns[1] + depth / 4;
                if (at.x >= 0) columns[0] = columns[1] - depth / 4;
                if (at.x + 3 < width) columns[3] = columns[2] + depth / 4;
            }
            opq_winograd_row(columns, to, section, depth);
        }
        if (at.x == last_x)
            at.x = -left, at.y++;
        else
            at.x = opq_min(at.x + 2, last_x);
    }
    *cursor = at;
}

/* The codes come as g1, g0, g2. Sums are doubled, and so biases are, and multipliers halved. */
OPQ_FUNCTION void opq_winograd_decode(const void *step, void *arena, uint32_t row, void *tile)
{
    const opq_conv_t *const conv = step;
    const uint32_t words = (conv->blocks.patches.pitch - 4) / 8;
    opq_u32_t *w = (opq_u32_t *)tile + 2, *const end = w + words;
    conv->unpack(&conv->weights, row / 4, opq_at(arena, conv->table), end);
    opq_dsp_fill_stage(&conv->weights, row, tile, (void *)(w + 4 * words), 1);
    do {
        const uint32_t g1 = w[words], g0 = w[2 * words], g2 = w[3 * words], outer = opq_add_halves(g0, g2);
        w[0] = opq_add_halves(outer, g1), w[words] = opq_subtract_halves(outer, g1);
        w[2 * words] = opq_add_halves(g0, g0), w[3 * words] = opq_add_halves(g2, g2);
    } while (++w != end);
}

#if OPQ_HAS_DSP
/* clang-format off */
/* The stack has: 0 the tile, 4 the loop's entry, 8 the section's end, 12 where the loop returns, 16 a section's
 * bytes, 20 the footer, 24 the panel's end, 28 out, 32 stride, 36 and 40 the pairs' outputs, 44 eight sums. */
#define OPQ_WINOGRAD_SECTION \
    "ldr r2, [sp, #16]\n add r2, r0\n str r2, [sp, #8]\n adr.w r2, 3f + 1\n str r2, [sp, #12]\n ldr pc, [sp, #4]\n 3:"

OPQ_NAKED void opq_winograd_tile(OPQ_UNUSED const void *tile, OPQ_UNUSED const void *panel,
    OPQ_UNUSED uint32_t section, OPQ_UNUSED uint32_t patches, OPQ_UNUSED int8_t *out, OPQ_UNUSED uint32_t stride)
{
    __asm volatile(
        "push {r4-r11, lr}\n"
        "ldrd r10, r11, [sp, #36]\n"
        "sub sp, #40\n"
        "movs r4, #8\n add r4, r4, r2, lsl #2\n"
        "mla r9, r4, r3, r1\n add r8, r0, r4\n mov r7, r2\n"
        "negs r2, r2\n ubfx r2, r2, #3, #4\n movs r3, #52\n adr.w r4, 2f + 1\n mla r4, r2, r3, r4\n"
        "push {r0, r4-r11}\n"
        "1: ldr r2, [r1], #4\n ldr r3, [r1], #4\n ldr r0, [sp]\n ldr r6, [sp, #28]\n ldr r7, [sp, #32]\n"
        "ldr r5, [r0, #4]\n ldr r4, [r0], #8\n"
        "mla r2, r2, r7, r6\n mla r3, r3, r7, r6\n str r2, [sp, #36]\n str r3, [sp, #40]\n"
        "mov r6, r4\n mov r8, r4\n mov r10, r4\n mov r7, r5\n mov r9, r5\n mov r11, r5\n"
        OPQ_WINOGRAD_SECTION
        "add r2, sp, #44\n stm r2, {r4-r11}\n"
        OPQ_WINOGRAD_SECTION
        /* Twice bias + m1, less bias + m1 + m2, starts the second output. */
        "add lr, sp, #44\n"
        "ldm lr, {r2, r3, r12}\n rsb r2, r4, r2, lsl #1\n rsb r3, r5, r3, lsl #1\n rsb r12, r6, r12, lsl #1\n"
        "stm lr!, {r2, r3, r12}\n"
        "ldm lr, {r2, r3, r12}\n rsb r2, r7, r2, lsl #1\n rsb r3, r8, r3, lsl #1\n rsb r12, r9, r12, lsl #1\n"
        "stm lr!, {r2, r3, r12}\n"
        "ldm lr, {r2, r3}\n rsb r2, r10, r2, lsl #1\n rsb r3, r11, r3, lsl #1\n stm lr, {r2, r3}\n"
        OPQ_WINOGRAD_SECTION
        "ldr r0, [sp, #20]\n" OPQ_DSP_SCALE
        "ldr r2, [sp, #36]\n ldr r3, [sp, #40]\n ldr r0, [sp, #8]\n" OPQ_DSP_STORE
        "add r2, sp, #44\n ldm r2, {r4-r11}\n"
        OPQ_WINOGRAD_SECTION
        OPQ_DSP_SCALE
        "ldr r2, [sp, #36]\n ldr r3, [sp, #40]\n ldr r0, [sp, #32]\n ldr r12, [sp, #24]\n"
        "add r2, r0\n add r3, r0\n" OPQ_DSP_STORE
        "cmp r1, r12\n"
        "bne 1b\n"
        "add sp, #76\n"
        "pop {r4-r11, pc}\n"
        ".balign 4\n"
        "2: .rept 16\n" OPQ_DSP_STEP ".endr\n"
        "ldr r2, [sp, #8]\n"
        "cmp r0, r2\n"
        "bne 2b\n"
        "ldr pc, [sp, #12]\n");
}
/* clang-format on */
#else
OPQ_FUNCTION void opq_winograd_tile(const void *tile, const void *panel, uint32_t section, uint32_t patches,
                                    int8_t *out, uint32_t stride)
{
    const uint32_t halves = section / 2;
    const opq_i16_t *const w = (const opq_i16_t *)tile + 4;
    for (const opq_u32_t *numbers = panel; patches; patches--, numbers += 2 + section) {
        const opq_i16_t *const x = (const void *)(numbers + 2);
        uint32_t m[4][8];
        for (uint32_t index = 0; index < 4; index++)
            opq_dsp_sums(w + index * halves, x + index * halves, halves, m[index]);
        for (int index = 0; index < 8; index++)
            m[2][index] += m[0][index] + m[1][index], m[3][index] += m[0][index] - m[1][index];
        for (uint32_t second = 0; second < 2; second++)
            opq_dsp_store(m[2 + second], tile, (const void *)(w + 4 * halves),
                          out + (numbers[0] + second) * stride, out + (numbers[1] + second) * stride);
    }
}
#endif

OPQ_FUNCTION void opq_winograd_sweep(const void *step, void *arena, uint32_t row, const void *tile,
                                     uint32_t pixel, uint32_t count)
{
    const opq_blocks_t *const blocks = step;
    (void)pixel;
    opq_winograd_tile(tile, opq_at(arena, blocks->panel), (blocks->patches.pitch - 4) / 2, (count + 1) / 2,
                      opq_at(arena, blocks->output + row), blocks->channels);
}

OPQ_FUNCTION void opq_winograd_conv(const opq_conv_t *step, void *arena)
{
    opq_fast_conv(step, arena, opq_winograd_decode, opq_winograd_sweep);
}

#endif
