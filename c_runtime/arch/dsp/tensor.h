/* Tiles of four rows of a 4-bit tensor for Arm DSP, where a byte of codes looks up a pair of levels.
 * It needs every register. */
#ifndef OPQ_DSP_TENSOR_H
#define OPQ_DSP_TENSOR_H

#include "core/base.h"

#if OPQ_HAS_DSP && !OPQ_HAS_HELIUM
/* A tile's rows start 0, s, 2 s and t bytes from its first, and the next tile 4 s. The first three sums come
 * as s, t and the number of tiles. The int16 inputs are whole blocks, and end at `table`. */
/* clang-format off */
OPQ_NAKED void opq_dsp_dot_4bit(OPQ_UNUSED const uint8_t *block, OPQ_UNUSED const opq_u32_t *x,
                                OPQ_UNUSED const opq_u32_t *table, OPQ_UNUSED int32_t *sums)
{
    __asm volatile(
        "push {r4-r11, lr}\n ldm r3, {r5, r6, r7}\n mov r12, r5\n mov lr, r6\n add r7, r3, r7, lsl #4\n push {r1, r3, r7}\n"
        "subs r4, r2, r1\n"
        "5: mov r8, #0\n mov r9, #0\n mov r10, #0\n mov r11, #0\n"
        "ands r4, #48\n beq 4f\n cmp r4, #32\n blo 1f\n beq 2f\n b 3f\n"
        ".irp label, 4, 3, 2, 1\n" /* as many blocks before the end of the loop */
        "\\label:\n"
        ".rept 4\n"
        "ldrb r4, [r0, r12]\n ldrb r5, [r0, r12, lsl #1]\n ldrb r6, [r0, lr]\n ldrb r3, [r0], #1\n ldr r7, [r1], #4\n"
        "ldr r4, [r2, r4, lsl #2]\n ldr r5, [r2, r5, lsl #2]\n ldr r6, [r2, r6, lsl #2]\n ldr r3, [r2, r3, lsl #2]\n"
        "smlad r8, r3, r7, r8\n smlad r9, r4, r7, r9\n smlad r10, r5, r7, r10\n smlad r11, r6, r7, r11\n"
        ".endr\n"
        ".endr\n"
        "cmp r1, r2\n bne 4b\n"
        "ldm sp, {r1, r3, r7}\n stm r3!, {r8-r11}\n str r3, [sp, #4]\n"
        "subs r4, r2, r1\n sub r0, r0, r4, lsr #2\n add r0, r0, r12, lsl #2\n cmp r3, r7\n bne 5b\n"
        "add sp, #12\n pop {r4-r11, pc}\n");
}
/* clang-format on */

OPQ_INLINE void opq_dsp_dot(const uint8_t *block, uint32_t stride, uint32_t rows, const opq_u32_t *x,
                            const opq_u32_t *table, int32_t *sums)
{
    const uint32_t tiled = rows / 4 * 4, rest = rows % 4;
    if (tiled) {
        sums[0] = (int32_t)stride;
        sums[1] = (int32_t)(3 * stride);
        sums[2] = (int32_t)(rows / 4);
        opq_dsp_dot_4bit(block, x, table, sums);
    }
    if (rest) {
        sums += tiled;
        sums[0] = (int32_t)(rest == 3 ? stride : 0);
        sums[1] = (int32_t)((rest - 1) * stride);
        sums[2] = 1;
        opq_dsp_dot_4bit(block + tiled * stride, x, table, sums);
        sums[rest - 1] = sums[3];
    }
}
#endif

#endif
