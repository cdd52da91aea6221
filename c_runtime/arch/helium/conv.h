/* int8 convolution for Helium. A block of codes is eight rows by 16 columns. A tile is its output stage, then
 * the blocks' levels as int8. */
#ifndef OPQ_HELIUM_CONV_H
#define OPQ_HELIUM_CONV_H

#include "conv/fast.h"
#include "arch/helium/codes.h"
#include "arch/helium/output.h"

OPQ_FUNCTION void opq_helium_decode(const void *step, void *arena, uint32_t row, void *tile)
{
    const opq_conv_t *const conv = step;
    opq_helium_stage_t *const stage = tile;
    opq_helium_fill_stage(&conv->weights, row, stage);
    conv->unpack(&conv->weights, row / 8, opq_at(arena, conv->table), stage + 1);
}

#if OPQ_HAS_HELIUM
/* clang-format off */
/* Two rows by two pixels. Loads and products alternate, so that they overlap. */
#define OPQ_HELIUM_STEP(product) \
    "vldrb.8 q0, [r1], #16\n" product " r8, q0, q2\n" \
    "vldrb.8 q3, [r0, #32]\n" product " r10, q0, q3\n" \
    "vldrb.8 q1, [r2], #16\n" product " r4, q1, q2\n" \
    "vldrw.32 q2, [r0, #128]!\n" product " r6, q1, q3\n"
#define OPQ_HELIUM_OUTPUTS(offset, out) \
    "vldrw.32 q0, [sp, #" offset "]\n vadd.i32 q0, q0, q4\n vldrw.32 q1, [sp, #" offset " + 16]\n" \
    "vmulh.s32 q0, q0, q6\n vadd.i32 q1, q1, q5\n vmulh.s32 q1, q1, q7\n" \
    "vqmovnb.s32 q0, q0\n vqmovnt.s32 q0, q1\n vqmovnb.s16 q0, q0\n vstrb.16 q0, [" out "]\n"

/* Reads 16 bytes past the last row's end. An odd last pixel's partner is computed, and not stored. */
OPQ_NAKED void opq_helium_tile(OPQ_UNUSED const void *tile, OPQ_UNUSED const void *panel,
    OPQ_UNUSED uint32_t pitch, OPQ_UNUSED uint32_t count, OPQ_UNUSED int8_t *out, OPQ_UNUSED uint32_t stride)
{
    __asm volatile(
        "push {r4-r11, lr}\n"
        "vpush {d8-d15}\n"
        "sub sp, #68\n"
        "ldr r7, [sp, #168]\n"
        "vldrw.32 q4, [r0]\n mov r9, r1\n vldrw.32 q5, [r0, #16]\n mov r11, r2\n"
        "vldrw.32 q6, [r0, #32]\n lsrs r5, r2, #4\n vldrw.32 q7, [r0, #48]\n subs r5, #1\n"
        "add r12, r0, #64\n"
        "1: .set .Lopq_at, 0\n"
        ".irp row, 0, 4, 1, 5\n" /* with the row two on: the even rows, then the odd */
        "add r0, r12, #16 * \\row\n"
        "mov r1, r9\n"
        "vldrb.8 q2, [r0]\n"
        "add r2, r9, r11\n"
        OPQ_HELIUM_STEP("vmladav.s8")
        "wls lr, r5, 3f\n"
        "2:" OPQ_HELIUM_STEP("vmladava.s8")
        "le lr, 2b\n"
        "3: strd r8, r10, [sp, #.Lopq_at]\n"
        "strd r4, r6, [sp, #.Lopq_at + 32]\n"
        ".set .Lopq_at, .Lopq_at + 8\n"
        ".endr\n"
        "mov r9, r2\n"
        "ldr r0, [sp, #172]\n"
        OPQ_HELIUM_OUTPUTS("0", "r7")
        "add r7, r0\n"
        "subs r3, #2\n"
        "bmi 4f\n"
        OPQ_HELIUM_OUTPUTS("32", "r7")
        "add r7, r0\n"
        "bne 1b\n"
        "4: add sp, #68\n"
        "vpop {d8-d15}\n"
        "pop {r4-r11, pc}\n");
}
/* clang-format on */
#else
OPQ_FUNCTION void opq_helium_tile(const void *tile, const void *panel, uint32_t pitch, uint32_t count,
                                  int8_t *out, uint32_t stride)
{
    const opq_helium_stage_t *const stage = tile;
    const int8_t *const w = (const void *)(stage + 1);
    for (const int8_t *x = panel; count; count--, x += pitch, out += stride) {
        for (uint32_t row = 0; row < 8; row++) {
            int32_t sum = stage->biases[row % 2][row / 2];
            for (size_t at = 0; at < pitch; at += 16)
                for (size_t lane = 0; lane < 16; lane++) sum += x[at + lane] * w[8 * at + 16 * row + lane];
            out[row] = opq_long_output(sum, stage->multipliers[row % 2][row / 2]);
        }
    }
}
#endif

OPQ_FUNCTION void opq_helium_multiply(const opq_conv_t *conv, const void *tile, const void *panel,
                                      uint32_t count, int8_t *out, uint32_t stride)
{
    opq_helium_tile(tile, panel, conv->blocks.patches.pitch, count, out, stride);
}

OPQ_FUNCTION void opq_helium_sweep(const void *step, void *arena, uint32_t row, const void *tile,
                                   uint32_t pixel, uint32_t count)
{
    opq_sweep(step, arena, row, tile, pixel, count, opq_helium_multiply);
}

OPQ_FUNCTION void opq_helium_conv(const opq_conv_t *step, void *arena)
{
    opq_fast_conv(step, arena, opq_helium_decode, opq_helium_sweep);
}

#endif
