/* 3x3 convolution for Arm DSP by Winograd's F(2x2, 3x3): a square of four outputs for 16 products a row and
 * channel, not 36. It is exact in integers. In one dimension, for inputs d0..d3 and weights g0..g2,
 *
 *     m0 = g0 (d0 - d2),   m1 = (g0 + g1 + g2) (d1 + d2),   2 y0 = 2 m0 + m1 + m2,
 *     m3 = g2 (d3 - d1),   m2 = (g0 - g1 + g2) (d2 - d1),   2 y1 = 2 m3 + m1 - m2.
 *
 * Each transform is applied down and across. All are linear, so they act on words that hold two rows as in
 * conv_tile.h, with K = 7, and only the outputs are separated.
 *
 * The driver's pixels are squares; at an odd size, the last overlaps the one before it. Two squares share a
 * patch, which starts with the number of each one's first pixel. Then a step, which is two channels, has a
 * word of each square for each of the 16 products, as a step of a tile has three words. */
#ifndef OPQ_DSP_WINOGRAD_H
#define OPQ_DSP_WINOGRAD_H

#include "arch/dsp/conv.h"

enum { OPQ_SQUARES_STEP = 16 * 2, OPQ_WINOGRAD_STEP = 16 * 3, OPQ_WINOGRAD_SPACING = 7 };

OPQ_INLINE void opq_transform_inputs(opq_u32_t *to, int apart, uint32_t d0, uint32_t d1, uint32_t d2,
                                     uint32_t d3)
{
    to[0] = opq_subtract_halves(d0, d2);
    to[apart] = opq_add_halves(d1, d2);
    to[2 * apart] = opq_subtract_halves(d2, d1);
    to[3 * apart] = opq_subtract_halves(d3, d1);
    OPQ_IN_ORDER();
}

/* Transforms two columns of a square's inputs down, from `at` on. */
OPQ_FUNCTION void opq_transform_down(const opq_patches_t *patches, const uint8_t *input,
                                     const opq_cursor_t *at, const opq_u32_t *padding, opq_u32_t *square)
{
    for (uint32_t column = 0; column < 2; column++) {
        const uint32_t x = (uint32_t)at->x + column, depth = patches->depth, width = (uint32_t)patches->width;
        const uint32_t height = x < width ? (uint32_t)patches->height : 0;
        const opq_u32_t *d[4];
        OPQ_UNROLL
        for (uint32_t row = 0; row < 4; row++) {
            const uint32_t y = (uint32_t)at->y + row;
            d[row] = y < height ? (const void *)(input + (y * width + x) * depth) : padding;
        }
        const opq_u32_t *const end = d[0] + depth / 4;
        opq_u32_t *to = square + 2 * column;
        do {
            const uint32_t a = *d[0]++, b = *d[1]++, c = *d[2]++, e = *d[3]++;
            OPQ_IN_ORDER();
            OPQ_UNROLL
            for (int odd = 0; odd < 2; odd++, to += OPQ_SQUARES_STEP) {
                opq_transform_inputs(to, 8, opq_signed_halves(a, odd), opq_signed_halves(b, odd),
                                     opq_signed_halves(c, odd), opq_signed_halves(e, odd));
            }
            OPQ_HIDE(to);
        } while (d[0] != end);
        OPQ_HIDE(column);
    }
}

/* Completes a square from its own first two columns, and the two at `right`. */
OPQ_INLINE void opq_transform_across(opq_u32_t *square, const opq_u32_t *right, uint32_t depth)
{
    const opq_u32_t *const end = square + depth / 2 * OPQ_SQUARES_STEP;
    do {
        OPQ_UNROLL
        for (int row = 0; row < 32; row += 8) {
            const uint32_t a = square[row], b = square[row + 2], c = right[row], d = right[row + 2];
            OPQ_IN_ORDER();
            opq_transform_inputs(square + row, 2, a, b, c, d);
        }
        right += OPQ_SQUARES_STEP;
        square += OPQ_SQUARES_STEP;
        OPQ_HIDE(square);
    } while (square != end);
}

/* The outputs in a row. */
OPQ_INLINE uint32_t opq_winograd_width(const opq_patches_t *patches)
{
    return (uint32_t)(patches->last_x + patches->left + 2);
}

/* A pixel of padding lies below the panel. A square's last two columns are the first two of its neighbour, so
 * if that comes next, they are transformed down only once, in the neighbour's place. */
OPQ_FUNCTION void opq_winograd_pack(const opq_patches_t *patches, const uint8_t *input, opq_cursor_t *cursor,
                                    uint32_t count, uint8_t *panel)
{
    uint8_t *const padding = panel - patches->depth;
    opq_u32_t *square = (void *)panel;
    int is_begun = 0;
    opq_fill_run(padding, patches->padding, patches->depth, 1);
    for (uint32_t index = 1;; index++) {
        *square = (uint32_t)(cursor->y + patches->top) * opq_winograd_width(patches) +
                  (uint32_t)(cursor->x + patches->left);
        if (!is_begun) {
            opq_transform_down(patches, input, cursor, (void *)padding, square + 2);
        }
        const int ends_row = cursor->x == patches->last_x;
        cursor->x += 2;
        is_begun = index < count && cursor->x <= patches->last_x;
        const uint32_t next = index % 2 ? 1 : patches->pitch / 2 - 1;
        opq_u32_t *const right = square + 2 + (is_begun ? next : 4);
        opq_transform_down(patches, input, cursor, (void *)padding, right);
        opq_transform_across(square + 2, right, patches->depth);
        cursor->x = ends_row ? -(int32_t)patches->left : opq_min(cursor->x, patches->last_x);
        cursor->y = ends_row ? opq_min(cursor->y + 2, patches->last_y) : cursor->y;
        if (index == count) {
            break;
        }
        square += next;
    }
}

OPQ_INLINE void opq_transform_row(opq_u32_t *to, uint32_t g0, uint32_t g1, uint32_t g2)
{
    const uint32_t outer = opq_add_halves(g0, g2);
    to[0] = g0;
    to[3] = opq_add_halves(outer, g1);
    to[6] = opq_subtract_halves(outer, g1);
    to[9] = g2;
    OPQ_IN_ORDER();
}

/* Nine taps a step, at `from`, become 16 at `to`. They end together, and no word is overwritten before it is
 * read. */
OPQ_FUNCTION void opq_transform_weights(opq_u32_t *to, const opq_u32_t *from, const opq_u32_t *end)
{
    for (; to != end; to += OPQ_WINOGRAD_STEP - 3, from += 9 * 3 - 3) {
        for (const opq_u32_t *const next = to + 3; to != next; to++, from++) {
            uint32_t g[3][3];
            OPQ_UNROLL
            for (int tap = 0; tap < 9; tap++) {
                g[tap / 3][tap % 3] = from[3 * tap];
            }
            OPQ_IN_ORDER();
            opq_transform_row(to, g[0][0], g[0][1], g[0][2]);
            opq_transform_row(to + 36, g[2][0], g[2][1], g[2][2]);
            OPQ_UNROLL
            for (int x = 0; x < 3; x++) {
                const uint32_t outer = opq_add_halves(g[0][x], g[2][x]);
                g[0][x] = opq_add_halves(outer, g[1][x]);
                g[2][x] = opq_subtract_halves(outer, g[1][x]);
            }
            opq_transform_row(to + 12, g[0][0], g[0][1], g[0][2]);
            opq_transform_row(to + 24, g[2][0], g[2][1], g[2][2]);
            OPQ_HIDE(to);
            OPQ_HIDE(from);
        }
    }
}

/* The steps follow this. */
typedef struct {
    uint32_t starts[3];
    int32_t multipliers[4];
} OPQ_ALIASING opq_winograd_stage_t;

OPQ_FUNCTION void opq_winograd_fill_stage(const opq_weights_t *weights, uint32_t number,
                                          opq_winograd_stage_t *stage)
{
    opq_dsp_fill_stage(weights, number, stage->starts, stage->multipliers, 4, OPQ_WINOGRAD_SPACING);
}

OPQ_INLINE void opq_winograd_decode(const opq_conv_t *conv, uint32_t number, const void *table, void *tile,
                                    int bits, int mode, int has_step)
{
    opq_winograd_stage_t *const stage = tile;
    const uint32_t steps = conv->blocks.patches.depth / 2;
    opq_u32_t *const first = (void *)(stage + 1), *const end = first + steps * OPQ_WINOGRAD_STEP,
                     *const taps = end - steps * 9 * 3;
    opq_winograd_fill_stage(&conv->weights, number, stage);
    opq_dsp_unpack(&conv->weights, number, table, taps, bits, mode, has_step, 4, OPQ_WINOGRAD_SPACING);
    opq_transform_weights(first, taps, end);
}

/* The 16 products, each summed over `steps`: three words by two squares. */
#if OPQ_HAS_DSP
/* clang-format off */
#define OPQ_WINOGRAD_STEP_CODE(...) OPQ_DSP_LOADS("r0", "192", "r1", "128") OPQ_DSP_PRODUCTS(__VA_ARGS__)
/* The stack has: 0 and 4 what takes the tile and the patch to the next product, 8 the loop's entry, 12 where its sums
 * go, 16 their end. */
OPQ_NAKED void opq_winograd_sums(OPQ_UNUSED const opq_u32_t *w, OPQ_UNUSED const opq_u32_t *x, OPQ_UNUSED uint32_t steps,
    OPQ_UNUSED uint32_t (*sums)[6])
{
    __asm volatile(
        "push {r4-r11, lr}\n"
        "rsb r6, r2, #1\n and r6, r6, #7\n movs r7, #38\n adr.w r8, 2f + 1\n mla r6, r6, r7, r8\n"
        "lsls r5, r2, #7\n add r4, r5, r2, lsl #6\n add lr, r0, r4\n rsb r4, r4, #12\n rsb r5, r5, #8\n"
        "mov r7, r3\n add r8, r3, #16 * 24\n"
        "push {r4-r8}\n"
        "b 1f\n"
        OPQ_DSP_LOOP(OPQ_WINOGRAD_STEP_CODE, 0)
        "ldr r2, [sp]\n ldr r3, [sp, #4]\n ldr r4, [sp, #12]\n ldr r5, [sp, #16]\n"
        "stm r4!, {r7-r12}\n cmp r4, r5\n beq 3f\n"
        "str r4, [sp, #12]\n add r0, r2\n add r1, r3\n add lr, lr, #12\n"
        "1:" OPQ_DSP_LOADS("r0", "192", "r1", "128")
        "smuad r7, r4, r2\n smuad r8, r4, r3\n smuad r9, r5, r2\n smuad r10, r5, r3\n smuad r11, r6, r2\n smuad r12, r6, r3\n"
        "ldr pc, [sp, #8]\n"
        "3: add sp, #20\n"
        "pop {r4-r11, pc}\n");
}
/* clang-format on */
#else
OPQ_FUNCTION void opq_winograd_sums(const opq_u32_t *w, const opq_u32_t *x, uint32_t steps,
                                    uint32_t (*sums)[6])
{
    for (uint32_t index = 0; index < 16 * 6; index++) {
        uint32_t sum = 0;
        for (uint32_t step = 0; step < steps; step++) {
            sum = opq_dot_halves(w[step * OPQ_WINOGRAD_STEP + index / 2],
                                 x[step * OPQ_SQUARES_STEP + index / 6 * 2 + index % 2], sum);
        }
        sums[index / 6][index % 6] = sum;
    }
}
#endif

/* Four times each output's sum replaces the first four products, the lower row first. */
OPQ_INLINE void opq_transform_sums(uint32_t *m, uint32_t start)
{
    uint32_t left[4], right[4];
    OPQ_UNROLL
    for (int y = 0; y < 4; y++) {
        const uint32_t m0 = m[24 * y], m1 = m[24 * y + 6], m2 = m[24 * y + 12], m3 = m[24 * y + 18];
        const uint32_t both = y == 1 ? m1 + 4 * start : m1;
        OPQ_IN_ORDER();
        left[y] = both + m2 + 2 * m0;
        right[y] = both - m2 + 2 * m3;
        OPQ_HIDE(left[y]);
        OPQ_HIDE(right[y]);
    }
    m[0] = left[1] - left[2] + 2 * left[3];
    m[6] = right[1] - right[2] + 2 * right[3];
    m[12] = left[1] + left[2] + 2 * left[0];
    m[18] = right[1] + right[2] + 2 * right[0];
}

/* The output of a sum that is 2^`excess` too large: 9 or 11. */
OPQ_INLINE void opq_put_raised(int8_t *out, int32_t sum, int32_t multiplier, int excess)
{
    sum = opq_long_scale(sum, multiplier);
#if OPQ_HAS_DSP
    if (excess == 9) {
        __asm("ssat %0, #8, %1, asr #9" : "=r"(sum) : "r"(sum));
    } else {
        __asm("ssat %0, #8, %1, asr #11" : "=r"(sum) : "r"(sum));
    }
#else
    sum = opq_saturate(sum >> excess, 1);
#endif
    *out = (int8_t)sum;
    OPQ_IN_ORDER(); /* four stores beat building a word */
}

/* The words' sums are four times too large, so the first row's comes out times 2^11, and the others' times
 * 2^9. */
OPQ_INLINE void opq_winograd_outputs(const uint32_t *sums, const int32_t *multipliers, int8_t *out)
{
    const uint32_t p = sums[0], q = sums[2], r = sums[4];
    int32_t a = (int32_t)((p - ((q - (r << 7)) << 7)) << 9);
    OPQ_HIDE(a);
    const int32_t b = (int32_t)(p - (uint32_t)(a >> 9)), c = (int32_t)(q - (uint32_t)(b >> 7));
    opq_put_raised(out, a, multipliers[0], 11);
    opq_put_raised(out + 1, b, multipliers[1], 9);
    opq_put_raised(out + 2, c, multipliers[2], 9);
    opq_put_raised(out + 3, (int32_t)(r - (uint32_t)(c >> 7)), multipliers[3], 9);
}

OPQ_FUNCTION void opq_winograd_square(const opq_winograd_stage_t *stage, uint32_t *sums, int8_t *out,
                                      const uint32_t *apart)
{
    int32_t multipliers[4];
    for (uint32_t word = 0; word < 3; word++) {
        opq_transform_sums(sums + 2 * word, stage->starts[word]);
        OPQ_HIDE(word);
    }
    OPQ_UNROLL
    for (int row = 0; row < 4; row++) {
        multipliers[row] = stage->multipliers[row];
    }
    for (const uint32_t *const end = sums + 4 * 6; sums != end; sums += 6) {
        opq_winograd_outputs(sums, multipliers, out + *apart++);
        OPQ_HIDE(sums);
    }
}

OPQ_FUNCTION void opq_winograd_multiply(const void *tile, const opq_block_t *block, void *out)
{
    const opq_patches_t *const patches = &block->conv->blocks.patches;
    const opq_winograd_stage_t *const stage = tile;
    const opq_u32_t *numbers = block->panel;
    const uint32_t stride = block->stride;
    uint32_t sums[16][6], apart[4];
    apart[2] = 0;
    apart[3] = stride;
    /* Where the output is one row, the row that is not wanted is written first, in the same place. */
    apart[0] = patches->last_y + patches->top < 0 ? 0 : opq_winograd_width(patches) * stride;
    apart[1] = apart[0] + stride;
    for (int32_t left = (int32_t)block->count; left > 0; left -= 2, numbers += block->pitch / 2) {
        opq_winograd_sums((const void *)(stage + 1), numbers + 2, patches->depth / 2, sums);
        opq_winograd_square(stage, (uint32_t *)sums, (int8_t *)out + numbers[0] * stride, apart);
        if (left > 1) {
            opq_winograd_square(stage, (uint32_t *)sums + 1, (int8_t *)out + numbers[1] * stride, apart);
        }
    }
}

#endif
