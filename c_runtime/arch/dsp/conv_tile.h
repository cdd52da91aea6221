/* The Arm DSP micro-kernels. A step takes two columns: each SMLAD multiplies a word of the tile by one of the
 * panel. A tile is a word of starting sums for each of a step's words, the steps, then a multiplier a row.
 *
 * Levels leave room in a 16-bit half, so word i holds row i + (row i+1 << K), and n words serve n + 1 rows.
 * With sums P0, P1... of the words, P0 - (P1 << K) + (P2 << 2K)... is row 0's sum plus a multiple of 2^(nK).
 * That gives row 0, then P0 less it gives row 1 << K, and so on. With its bias, row 0's sum must fit nK bits,
 * and each other's 32 - K.
 *
 *     three rows: K = 10, two words by three pixels    18 products in 12 cycles
 *     four rows:  K = 8, three words by two pixels     16 products in 12 cycles
 *     wide:       a word a row, four by two pixels     16 products in 16 cycles
 *
 * The first two also read a panel of bytes, which is half the size. They then widen each word as they go, for
 * two steps, and take an eighth longer. */
#ifndef OPQ_DSP_CONV_TILE_H
#define OPQ_DSP_CONV_TILE_H

#include "conv/fast.h"
#include "core/halves.h"

enum { OPQ_THREE_ROWS, OPQ_FOUR_ROWS, OPQ_WIDE_ROWS };

OPQ_INLINE int opq_dsp_rows(int kind) { return kind == OPQ_THREE_ROWS ? 3 : 4; }
OPQ_INLINE int opq_dsp_words(int kind) { return 2 + kind; }
OPQ_INLINE int opq_dsp_spacing(int kind) { return kind == OPQ_THREE_ROWS ? 10 : 8; }

#if OPQ_HAS_DSP
/* clang-format off */
/* Three words at `three` by two at `two`, in 38 bytes. r7 to r12 are the sums, with the two's index the faster. */
#define OPQ_DSP_LOADS(three, three_bytes, two, two_bytes) \
    "ldr.n r5, [" three ", #4]\n ldr.n r6, [" three ", #8]\n ldr.n r3, [" two ", #4]\n" \
    "ldr r4, [" three "], #" three_bytes "\n ldr r2, [" two "], #" two_bytes "\n"
#define OPQ_DSP_PRODUCTS(a, b, c, d, e, f) \
    "smlad r7, r4, r2, " a "\n smlad r9, r5, r2, " c "\n smlad r8, r4, r3, " b "\n" \
    "smlad r11, r6, r2, " e "\n smlad r10, r5, r3, " d "\n smlad r12, r6, r3, " f "\n"
#define OPQ_THREE_STEP(...) OPQ_DSP_LOADS("r1", "12", "r0", "8") OPQ_DSP_PRODUCTS(__VA_ARGS__)
#define OPQ_FOUR_STEP(...) OPQ_DSP_LOADS("r0", "12", "r1", "8") OPQ_DSP_PRODUCTS(__VA_ARGS__)
#define OPQ_DSP_MORE_PRODUCTS OPQ_DSP_PRODUCTS("r7", "r8", "r9", "r10", "r11", "r12")

/* Two steps from a panel of bytes, in 92 and 86 bytes. They need lr, so the loop's last two load it again. */
#define OPQ_DSP_END_AT_LAST ".if .Lopq_left == 0\n ldr lr, [sp, #16]\n .endif\n"
#define OPQ_THREE_STEPS_IN_BYTES(a, b, c, d, e, f) \
    OPQ_DSP_LOADS("r1", "12", "r0", "8") \
    "sxtb16 lr, r4\n smlad r7, lr, r2, " a "\n smlad r8, lr, r3, " b "\n" \
    "sxtb16 lr, r5\n smlad r9, lr, r2, " c "\n smlad r10, lr, r3, " d "\n" \
    "sxtb16 lr, r6\n smlad r11, lr, r2, " e "\n smlad r12, lr, r3, " f "\n" \
    OPQ_DSP_END_AT_LAST "ldr.n r3, [r0, #4]\n ldr r2, [r0], #8\n" \
    "sxtb16 r4, r4, ror #8\n sxtb16 r5, r5, ror #8\n sxtb16 r6, r6, ror #8\n" OPQ_DSP_MORE_PRODUCTS
#define OPQ_FOUR_STEPS_IN_BYTES(a, b, c, d, e, f) \
    OPQ_DSP_LOADS("r0", "12", "r1", "8") \
    "sxtb16 lr, r2\n smlad r7, r4, lr, " a "\n smlad r9, r5, lr, " c "\n smlad r11, r6, lr, " e "\n" \
    "sxtb16 lr, r3\n smlad r8, r4, lr, " b "\n smlad r10, r5, lr, " d "\n smlad r12, r6, lr, " f "\n" \
    OPQ_DSP_END_AT_LAST "ldr.n r5, [r0, #4]\n ldr.n r6, [r0, #8]\n ldr r4, [r0], #12\n" \
    "sxtb16 r2, r2, ror #8\n sxtb16 r3, r3, ror #8\n" OPQ_DSP_MORE_PRODUCTS

/* Eight steps, which keeps a kernel and its decoder within a flash cache of 1 KB. lr is where the weights end. */
#define OPQ_DSP_LOOP(step, in_bytes) \
    ".balign 4\n .set .Lopq_left, 8 >> " #in_bytes "\n" \
    "2: .rept .Lopq_left\n .set .Lopq_left, .Lopq_left - 1\n" step("r7", "r8", "r9", "r10", "r11", "r12") ".endr\n" \
    "cmp r0, lr\n bne 2b\n .set .Lopq_left, 1\n"

/* The first step, at 1, starts from the biases. The loop is then entered part of the way through, so that it ends
 * on the last column. The stack has: 0 the tile, 4 out, 8 its stride, 12 the last pixel's out, 16 where the
 * weights end, 20 the loop's entry. */
#define OPQ_DSP_ENTER(words, code_bytes, in_bytes) \
    "push {r4-r11, lr}\n" \
    "ldm r1, {r1, r3, r4, r6}\n add r4, r2\n" \
    "adds r5, r6, #4 >> " #in_bytes "\n movs r7, #" #words " << " #in_bytes "\n mla r5, r5, r7, r0\n" \
    "rsb r6, r6, #4\n ubfx r6, r6, #2, #3 - " #in_bytes "\n" \
    "movs r7, #" #code_bytes "\n adr.w r8, 2f + 1\n mla r6, r6, r7, r8\n" \
    "push {r0, r2-r6}\n" \
    "b 1f\n"
#define OPQ_DSP_LEAVE "ldr pc, [sp, #20]\n 3: add sp, #24\n pop {r4-r11, pc}\n"
#define OPQ_DSP_TILE(name) OPQ_NAKED void name(OPQ_UNUSED const void *tile, OPQ_UNUSED const opq_block_t *block, OPQ_UNUSED void *out)

/* Stores a row whose sum is 2^`excess` too large. An int16 output counts sums 256 times. */
#define OPQ_DSP_OUTPUT(sum, multiplier, excess, row, bytes) \
    "smmul r0, " sum ", " multiplier "\n" \
    ".if " #bytes " == 1\n ssat r0, #8, r0, asr #" excess "\n strb r0, [r5, #" row "]\n" \
    ".elseif " excess " == 8\n ssat r0, #16, r0\n strh r0, [r5, #2 * " row "]\n" \
    ".else\n ssat r0, #16, r0, asr #" excess " - 8\n strh r0, [r5, #2 * " row "]\n .endif\n"

#define OPQ_THREE_OUTPUTS(p, q, bytes) \
    "sub r0, " p ", " q ", lsl #10\n lsl r0, r0, #12\n" \
    "sub " p ", " p ", r0, asr #12\n sub " q ", " q ", " p ", asr #10\n" \
    OPQ_DSP_OUTPUT("r0", "r2", "12", "0", bytes) OPQ_DSP_OUTPUT(p, "r3", "10", "1", bytes) \
    OPQ_DSP_OUTPUT(q, "r4", "10", "2", bytes)
#define OPQ_THREE_ROWS_CODE(step, code_bytes, in_bytes, bytes) \
    OPQ_DSP_ENTER(2, code_bytes, in_bytes) OPQ_DSP_LOOP(step, in_bytes) \
    "ldr r2, [r0]\n ldr r3, [r0, #4]\n ldr r4, [r0, #8]\n ldr r5, [sp, #4]\n ldr r6, [sp, #8]\n ldr lr, [sp, #12]\n" \
    OPQ_THREE_OUTPUTS("r7", "r8", bytes) "add r5, r6\n cmp r5, lr\n bhi 3f\n" \
    OPQ_THREE_OUTPUTS("r9", "r10", bytes) "beq 3f\n add r5, r6\n" \
    OPQ_THREE_OUTPUTS("r11", "r12", bytes) "cmp r5, lr\n beq 3f\n add r5, r6\n str r5, [sp, #4]\n" \
    "1: ldr r0, [sp]\n ldr lr, [sp, #16]\n ldr r12, [r0, #4]\n ldr r11, [r0], #8\n" \
    step("r11", "r12", "r11", "r12", "r11", "r12") OPQ_DSP_LEAVE

#define OPQ_FOUR_OUTPUTS(p, q, r, bytes) \
    "sub r0, " q ", " r ", lsl #8\n sub r0, " p ", r0, lsl #8\n lsl r0, r0, #8\n" \
    "sub " p ", " p ", r0, asr #8\n sub " q ", " q ", " p ", asr #8\n sub " r ", " r ", " q ", asr #8\n" \
    OPQ_DSP_OUTPUT("r0", "r2", "8", "0", bytes) OPQ_DSP_OUTPUT(p, "r3", "8", "1", bytes) \
    OPQ_DSP_OUTPUT(q, "r4", "8", "2", bytes) OPQ_DSP_OUTPUT(r, "r6", "8", "3", bytes)
#define OPQ_FOUR_ROWS_CODE(step, code_bytes, in_bytes, bytes) \
    OPQ_DSP_ENTER(3, code_bytes, in_bytes) OPQ_DSP_LOOP(step, in_bytes) \
    "ldr r2, [r0]\n ldr r3, [r0, #4]\n ldr r4, [r0, #8]\n ldr r6, [r0, #12]\n ldr r5, [sp, #4]\n ldr lr, [sp, #8]\n" \
    OPQ_FOUR_OUTPUTS("r7", "r9", "r11", bytes) "ldr r7, [sp, #12]\n add r5, lr\n cmp r5, r7\n bhi 3f\n" \
    OPQ_FOUR_OUTPUTS("r8", "r10", "r12", bytes) "beq 3f\n add r5, lr\n str r5, [sp, #4]\n" \
    "1: ldr r0, [sp]\n ldr lr, [sp, #16]\n ldr r10, [r0, #4]\n ldr r12, [r0, #8]\n ldr r8, [r0], #12\n" \
    step("r8", "r8", "r10", "r10", "r12", "r12") OPQ_DSP_LEAVE

/* 50 bytes. r4 to r7 are the first pixel's sums, and r8 to r11 the second's. */
#define OPQ_WIDE_STEP(a, b, c, d) \
    "ldr.n r2, [r1, #4]\n ldr.n r3, [r0, #12]\n ldr.w lr, [r0, #8]\n ldr r12, [r1], #8\n" \
    "smlad r10, r2, lr, " c "\n smlad r11, r2, r3, " d "\n smlad r6, r12, lr, r6\n smlad r7, r12, r3, r7\n" \
    "ldr.n r3, [r0, #4]\n ldr lr, [r0], #16\n" \
    "smlad r8, r2, lr, " a "\n smlad r9, r2, r3, " b "\n smlad r4, r12, lr, r4\n smlad r5, r12, r3, r5\n"
#define OPQ_WIDE_OUTPUTS(sums, bytes) \
    ".set .Lopq_at, 0\n .irp sum, " sums "\n ssat r0, #8 * " #bytes ", \\sum\n" \
    ".if " #bytes " == 1\n strb r0, [r2, #.Lopq_at]\n .else\n strh r0, [r2, #.Lopq_at]\n .endif\n" \
    ".set .Lopq_at, .Lopq_at + " #bytes "\n .endr\n"
#define OPQ_WIDE_ROWS_CODE(bytes) \
    OPQ_DSP_ENTER(4, 50, 0) ".balign 4\n 2: .rept 8\n" OPQ_WIDE_STEP("r8", "r9", "r10", "r11") ".endr\n" \
    "ldr r2, [sp, #16]\n cmp r0, r2\n bne 2b\n" \
    "ldm r0, {r2, r3, r12, lr}\n" \
    "smmul r4, r4, r2\n smmul r5, r5, r3\n smmul r6, r6, r12\n smmul r7, r7, lr\n" \
    "smmul r8, r8, r2\n smmul r9, r9, r3\n smmul r10, r10, r12\n smmul r11, r11, lr\n" \
    "ldr r2, [sp, #4]\n ldr r3, [sp, #8]\n ldr lr, [sp, #12]\n" \
    OPQ_WIDE_OUTPUTS("r4, r5, r6, r7", bytes) "add r2, r3\n cmp r2, lr\n bhi 3f\n" \
    OPQ_WIDE_OUTPUTS("r8, r9, r10, r11", bytes) "beq 3f\n add r2, r3\n str r2, [sp, #4]\n" \
    "1: ldr r0, [sp]\n ldm r0!, {r4-r7}\n" OPQ_WIDE_STEP("r4", "r5", "r6", "r7") OPQ_DSP_LEAVE

OPQ_DSP_TILE(opq_three_rows_int8) { __asm volatile(OPQ_THREE_ROWS_CODE(OPQ_THREE_STEP, 38, 0, 1)); }
OPQ_DSP_TILE(opq_three_rows_int16) { __asm volatile(OPQ_THREE_ROWS_CODE(OPQ_THREE_STEP, 38, 0, 2)); }
OPQ_DSP_TILE(opq_three_rows_in_bytes) { __asm volatile(OPQ_THREE_ROWS_CODE(OPQ_THREE_STEPS_IN_BYTES, 92, 1, 1)); }
OPQ_DSP_TILE(opq_four_rows_int8) { __asm volatile(OPQ_FOUR_ROWS_CODE(OPQ_FOUR_STEP, 38, 0, 1)); }
OPQ_DSP_TILE(opq_four_rows_int16) { __asm volatile(OPQ_FOUR_ROWS_CODE(OPQ_FOUR_STEP, 38, 0, 2)); }
OPQ_DSP_TILE(opq_four_rows_in_bytes) { __asm volatile(OPQ_FOUR_ROWS_CODE(OPQ_FOUR_STEPS_IN_BYTES, 86, 1, 1)); }
OPQ_DSP_TILE(opq_wide_rows_int8) { __asm volatile(OPQ_WIDE_ROWS_CODE(1)); }
OPQ_DSP_TILE(opq_wide_rows_int16) { __asm volatile(OPQ_WIDE_ROWS_CODE(2)); }
/* clang-format on */

OPQ_INLINE void opq_dsp_multiply(const void *tile, const opq_block_t *block, void *out, int kind, int bytes,
                                 int in_bytes)
{
    if (in_bytes) {
        (kind == OPQ_THREE_ROWS ? opq_three_rows_in_bytes : opq_four_rows_in_bytes)(tile, block, out);
    } else if (kind == OPQ_THREE_ROWS) {
        (bytes == 1 ? opq_three_rows_int8 : opq_three_rows_int16)(tile, block, out);
    } else if (kind == OPQ_FOUR_ROWS) {
        (bytes == 1 ? opq_four_rows_int8 : opq_four_rows_int16)(tile, block, out);
    } else {
        (bytes == 1 ? opq_wide_rows_int8 : opq_wide_rows_int16)(tile, block, out);
    }
}
#else
/* Turns the sums of a packed tile's words into those of its rows. */
OPQ_INLINE void opq_separate_rows(uint32_t *sums, int words, int spacing)
{
    uint32_t folded = 0;
    OPQ_UNROLL
    for (int word = words - 1; word >= 0; word--) {
        folded = sums[word] - (folded << spacing);
    }
    int32_t row = (int32_t)(folded << (32 - words * spacing)) >> (32 - words * spacing);
    OPQ_UNROLL
    for (int word = 0; word < words; word++) {
        const int32_t next = (int32_t)(sums[word] - (uint32_t)row) >> spacing;
        sums[word] = (uint32_t)row;
        row = next;
    }
    sums[words] = (uint32_t)row;
}

OPQ_INLINE void opq_dsp_multiply(const void *tile, const opq_block_t *block, void *out, int kind, int bytes,
                                 int in_bytes)
{
    const int words = opq_dsp_words(kind);
    const uint32_t lanes = kind == OPQ_THREE_ROWS ? 3 : 2, length = block->pitch / 4;
    for (uint32_t pixel = 0; pixel < block->count; pixel++) {
        const opq_u32_t *w = tile,
                        *x = (const opq_u32_t *)block->panel + pixel / lanes * lanes * length + pixel % lanes;
        uint32_t sums[5];
        OPQ_UNROLL
        for (int word = 0; word < words; word++) {
            sums[word] = *w++;
        }
        for (uint32_t step = 0; step < length << in_bytes; step++, w += words) {
            const uint32_t inputs = x[(step >> in_bytes) * lanes];
            const uint32_t halves = in_bytes ? opq_signed_halves(inputs, (int)(step % 2)) : inputs;
            OPQ_UNROLL
            for (int word = 0; word < words; word++) {
                sums[word] = opq_dot_halves(w[word], halves, sums[word]);
            }
        }
        if (kind != OPQ_WIDE_ROWS) {
            opq_separate_rows(sums, words, opq_dsp_spacing(kind));
        }
        OPQ_UNROLL
        for (int row = 0; row < opq_dsp_rows(kind); row++) {
            const int32_t sum = (int32_t)(sums[row] << (kind != OPQ_WIDE_ROWS && bytes == 2 ? 8 : 0));
            opq_store(opq_at(out, pixel * block->stride), (uint32_t)row,
                      opq_saturate(opq_long_scale(sum, (int32_t)w[row]), bytes), bytes);
        }
    }
}
#endif

#endif
