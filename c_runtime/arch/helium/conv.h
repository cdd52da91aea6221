/* Convolution for Helium: eight rows by two pixels, two rows at a time. A tile is its output stage, then int8
 * levels: for rows 0 and 2, 4 and 6, 1 and 3, and 5 and 7, as many of each in turn as a vector has inputs.
 * Larger levels are those times 2^shift, which is applied to the sums. */
#ifndef OPQ_HELIUM_CONV_H
#define OPQ_HELIUM_CONV_H

#include "conv/fast.h"
#include "arch/helium/codes.h"
#include "arch/helium/output.h"

OPQ_INLINE void opq_helium_decode(const opq_conv_t *conv, uint32_t number, const void *table, void *tile,
                                  int bits, int gather)
{
    opq_helium_stage_t *const stage = tile;
    opq_helium_fill_stage(&conv->weights, 8 * number, stage);
    opq_helium_unpack(&conv->weights, number, table, stage + 1, bits, gather);
}

#if OPQ_HAS_HELIUM
/* clang-format off */
/* Loads and products alternate, so that they overlap. q2 is loaded a step early, so 16 bytes past the tile are read. */
#define OPQ_HELIUM_STEP(product, bits, levels, first, second) \
    "vldrw.32 q0, [" first "], #16\n" product ".s" bits " r8, q0, q2\n" \
    levels " q3, [r0, #128 / " bits "]\n" product ".s" bits " r10, q0, q3\n" \
    "vldrw.32 q1, [" second "], #16\n" product ".s" bits " r4, q1, q2\n" \
    levels " q2, [r0, #256 / " bits "]!\n" product ".s" bits " r6, q1, q3\n"
/* Two rows. They leave `first` at the second pixel, so the pointers change places. */
#define OPQ_HELIUM_ROWS(at, bits, levels, first, second, move) \
    OPQ_HELIUM_STEP("vmladav", bits, levels, first, second) \
    "wls lr, r5, 3f\n 2:" OPQ_HELIUM_STEP("vmladava", bits, levels, first, second) "le lr, 2b\n" \
    "3: strd r8, r10, [sp, #" at "]\n strd r4, r6, [sp, #32 + " at "]\n" move ", r11\n"

#define OPQ_HELIUM_UNSHIFTED(sums) ""
#define OPQ_HELIUM_SHIFTED(sums) "ldr r4, [sp, #64]\n vshl.s32 " sums ", r4\n"
#define OPQ_HELIUM_INT8(values) "vqmovnb.s16 " values ", " values "\n vstrb.16 " values ", [r7]\n"
#define OPQ_HELIUM_INT16(values) "vstrh.16 " values ", [r7]\n"

/* An odd last pixel's partner is computed, and not stored. */
#define OPQ_HELIUM_TILE(name, bits, levels, shifted, store) \
    OPQ_NAKED void name(OPQ_UNUSED const void *tile, OPQ_UNUSED const opq_block_t *block, OPQ_UNUSED void *out, \
        OPQ_UNUSED uint32_t shift) \
    { \
        __asm volatile( \
            "push {r4-r11, lr}\n vpush {d8-d15}\n sub sp, #68\n" \
            "vldrw.32 q4, [r0]\n str r3, [sp, #64]\n vldrw.32 q5, [r0, #16]\n mov r7, r2\n" \
            "vldrw.32 q6, [r0, #32]\n ldr r3, [r1, #20]\n vldrw.32 q7, [r0, #48]\n add r12, r0, #64\n" \
            "ldr r5, [r1, #12]\n ldrd r1, r9, [r1]\n adds r2, r1, r5\n lsl r11, r5, #1\n lsrs r5, r5, #4\n subs r5, #1\n" \
            "1: mov r0, r12\n" levels " q2, [r0]\n subs r3, #2\n" \
            OPQ_HELIUM_ROWS("0", bits, levels, "r1", "r2", "sub r2, r2") \
            OPQ_HELIUM_ROWS("8", bits, levels, "r2", "r1", "sub r1, r1") \
            OPQ_HELIUM_ROWS("16", bits, levels, "r1", "r2", "sub r2, r2") \
            OPQ_HELIUM_ROWS("24", bits, levels, "r2", "r1", "add r2, r2") \
            "vldrw.32 q0, [sp]\n" shifted("q0") "vadd.i32 q0, q0, q4\n vldrw.32 q1, [sp, #16]\n" shifted("q1") \
            "vmulh.s32 q0, q0, q6\n vadd.i32 q1, q1, q5\n vldrw.32 q2, [sp, #32]\n" shifted("q2") \
            "vqmovnb.s32 q0, q0\n vmulh.s32 q1, q1, q7\n vadd.i32 q2, q2, q4\n vldrw.32 q3, [sp, #48]\n" shifted("q3") \
            "vqmovnt.s32 q0, q1\n vmulh.s32 q2, q2, q6\n" store("q0") \
            "vadd.i32 q3, q3, q5\n vmulh.s32 q3, q3, q7\n vqmovnb.s32 q2, q2\n bmi 4f\n" \
            "vqmovnt.s32 q2, q3\n add r7, r9\n" store("q2") \
            "add r7, r9\n bne 1b\n" \
            "4: add sp, #68\n vpop {d8-d15}\n pop {r4-r11, pc}\n"); \
    }

OPQ_HELIUM_TILE(opq_helium_tile, "8", "vldrb.8", OPQ_HELIUM_UNSHIFTED, OPQ_HELIUM_INT8)
OPQ_HELIUM_TILE(opq_helium_tile_8_8, "8", "vldrb.8", OPQ_HELIUM_SHIFTED, OPQ_HELIUM_INT8)
OPQ_HELIUM_TILE(opq_helium_tile_8_16, "8", "vldrb.8", OPQ_HELIUM_SHIFTED, OPQ_HELIUM_INT16)
OPQ_HELIUM_TILE(opq_helium_tile_16_8, "16", "vldrb.s16", OPQ_HELIUM_SHIFTED, OPQ_HELIUM_INT8)
OPQ_HELIUM_TILE(opq_helium_tile_16_16, "16", "vldrb.s16", OPQ_HELIUM_SHIFTED, OPQ_HELIUM_INT16)
/* clang-format on */
#endif

OPQ_INLINE void opq_helium_multiply(const void *tile, const opq_block_t *block, void *out, int input_bytes,
                                    int bytes, int shifts)
{
    const uint32_t shift = shifts ? block->conv->shift : 0;
#if OPQ_HAS_HELIUM
    if (input_bytes == 2) {
        (bytes == 2 ? opq_helium_tile_16_16 : opq_helium_tile_16_8)(tile, block, out, shift);
    } else {
        (bytes == 2 ? opq_helium_tile_8_16
         : shifts   ? opq_helium_tile_8_8
                    : opq_helium_tile)(tile, block, out, shift);
    }
#else
    const opq_helium_stage_t *const stage = tile;
    const uint32_t lanes = 16 / (uint32_t)input_bytes, columns = block->pitch / (uint32_t)input_bytes;
    const uint8_t *x = block->panel;
    for (uint32_t left = block->count; left;
         left--, x += block->pitch, out = (uint8_t *)out + block->stride) {
        for (uint32_t index = 0; index < 8; index++) {
            const int8_t *w = (const int8_t *)(stage + 1) + index / 2 * 2 * columns + index % 2 * lanes;
            int32_t sum = 0;
            for (uint32_t at = 0; at < columns; at += lanes) {
                for (uint32_t lane = 0; lane < lanes; lane++) {
                    sum += opq_load(x, at + lane, input_bytes) * w[2 * at + lane];
                }
            }
            sum = sum * (1 << shift) + stage->biases[index / 4][index % 4];
            sum = opq_long_scale(sum, stage->multipliers[index / 4][index % 4]);
            opq_store(out, index % 4 * 2 + index / 4, opq_saturate(sum, bytes), bytes);
        }
    }
#endif
}

#endif
