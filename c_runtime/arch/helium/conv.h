/* Convolution for Helium: eight rows by two pixels, two rows at a time. A tile is its output stage, then int8
 * levels: for rows 0 and 2, 4 and 6, 1 and 3, and 5 and 7, as many of each in turn as a vector has inputs.
 * Larger levels are those times 2^shift, which is applied to the sums. */
#ifndef OPQ_HELIUM_CONV_H
#define OPQ_HELIUM_CONV_H

#include "conv/fast.h"
#include "arch/helium/codes.h"
#include "arch/helium/output.h"

/* Byte lanes of codes of any width. */
OPQ_INLINE void opq_helium_unpack_any(const opq_weights_t *weights, uint32_t number, uint8_t *to)
{
    const uint32_t bits = weights->bits, length = 8u * weights->tile_blocks * bits;
    const uint8_t *const codes = weights->codes, *const heights = weights->heights;
    const uint8_t mask = (uint8_t)((1u << bits) - 1), step = (uint8_t)weights->step,
                  lowest = (uint8_t)weights->lowest;
    for (uint32_t position = number * length, end = position + length; position != end;
         position += bits, to += 16) {
        const uint8_t *const first = codes + position / 8 * 16, *const last =
                                                                    codes + (position + bits - 1) / 8 * 16;
        const int32_t shift = position % 8;
#if OPQ_HAS_HELIUM
        uint8x16_t found = (vshlq_r_u8(opq_vector(first), -shift) | vshlq_r_u8(opq_vector(last), 8 - shift)) &
                           vdupq_n_u8(mask);
        found = heights ? vldrbq_gather_offset_u8(heights, found) : vmulq_n_u8(found, step);
        *(opq_vector_t *)(void *)to = vaddq_n_u8(found, lowest);
#else
        for (int lane = 0; lane < 16; lane++) {
            const int code = (first[lane] | last[lane] << 8) >> shift & mask;
            to[lane] = (uint8_t)((heights ? heights[code] : code * step) + lowest);
        }
#endif
    }
}

OPQ_INLINE void opq_helium_decode(const opq_conv_t *conv, uint32_t number, const void *table, void *tile,
                                  int bits, int gather)
{
    opq_helium_stage_t *const stage = tile;
    if (bits) {
        opq_helium_unpack(&conv->weights, number, table, stage + 1, bits, gather);
    } else {
        opq_helium_unpack_any(&conv->weights, number, (void *)(stage + 1));
    }
    opq_helium_fill_stage(&conv->weights, 8 * number, stage);
}

#if OPQ_HAS_HELIUM
/* clang-format off */
/* Loads and products alternate, so that they overlap. q2 is loaded a step early, so 16 bytes past the tile are read. */
#define OPQ_HELIUM_STEP(product, bits, levels) \
    "vldrw.32 q0, [r1], #16\n" product ".s" bits " r8, q0, q2\n" \
    levels " q3, [r0, #128 / " bits "]\n" product ".s" bits " r10, q0, q3\n" \
    "vldrw.32 q1, [r2], #16\n" product ".s" bits " r4, q1, q2\n" \
    levels " q2, [r0, #256 / " bits "]!\n" product ".s" bits " r6, q1, q3\n"
#define OPQ_HELIUM_ROWS(bits, levels) ".irp at, 0, 8, 16, 24\n" \
    ".if \\at\n ldrd r1, r2, [sp, #68]\n .endif\n" OPQ_HELIUM_STEP("vmladav", bits, levels) \
    "wls lr, r5, 3f\n 2:" OPQ_HELIUM_STEP("vmladava", bits, levels) "le lr, 2b\n" \
    "3: strd r8, r10, [sp, #\\at]\n strd r4, r6, [sp, #32 + \\at]\n .endr\n"

#define OPQ_HELIUM_UNSHIFTED(sums) ""
#define OPQ_HELIUM_SHIFTED(sums) "ldr r4, [sp, #64]\n vshl.s32 " sums ", r4\n"
#define OPQ_HELIUM_INT8(values) "vqmovnb.s16 " values ", " values "\n vstrb.16 " values ", [r7]\n"
#define OPQ_HELIUM_INT16(values) "vstrh.16 " values ", [r7]\n"

/* An odd last pixel's partner is computed, and not stored. The stack has 16 sums, 64 the shift, 68 the patches. */
#define OPQ_HELIUM_TILE(name, bits, levels, shifted, store) \
    OPQ_NAKED void name(OPQ_UNUSED const void *tile, OPQ_UNUSED const opq_block_t *block, OPQ_UNUSED void *out, \
        OPQ_UNUSED uint32_t shift) \
    { \
        __asm volatile( \
            "push {r4-r11, lr}\n vpush {d8-d15}\n sub sp, #76\n" \
            "vldrw.32 q4, [r0]\n str r3, [sp, #64]\n vldrw.32 q5, [r0, #16]\n mov r7, r2\n" \
            "vldrw.32 q6, [r0, #32]\n ldr r3, [r1, #20]\n vldrw.32 q7, [r0, #48]\n add r12, r0, #64\n" \
            "ldr r5, [r1, #12]\n ldr r4, [r1, #24]\n ldrd r1, r9, [r1]\n subs r2, r5, r4\n sub r11, r2, r4\n add r2, r1\n" \
            "lsrs r5, r5, #4\n subs r5, #1\n" \
            "1: mov r0, r12\n" levels " q2, [r0]\n strd r1, r2, [sp, #68]\n" OPQ_HELIUM_ROWS(bits, levels) \
            "vldrw.32 q0, [sp]\n" shifted("q0") "vadd.i32 q0, q0, q4\n vldrw.32 q1, [sp, #16]\n" shifted("q1") \
            "vmulh.s32 q0, q0, q6\n vadd.i32 q1, q1, q5\n vldrw.32 q2, [sp, #32]\n" shifted("q2") \
            "vqmovnb.s32 q0, q0\n vmulh.s32 q1, q1, q7\n vadd.i32 q2, q2, q4\n vldrw.32 q3, [sp, #48]\n" shifted("q3") \
            "vqmovnt.s32 q0, q1\n vmulh.s32 q2, q2, q6\n" store("q0") \
            "vadd.i32 q3, q3, q5\n vmulh.s32 q3, q3, q7\n vqmovnb.s32 q2, q2\n subs r3, #2\n bmi 4f\n" \
            "vqmovnt.s32 q2, q3\n add r7, r9\n" store("q2") \
            "add r7, r9\n add r1, r11\n add r2, r11\n bne 1b\n" \
            "4: add sp, #76\n vpop {d8-d15}\n pop {r4-r11, pc}\n"); \
    }

OPQ_HELIUM_TILE(opq_helium_tile, "8", "vldrb.8", OPQ_HELIUM_UNSHIFTED, OPQ_HELIUM_INT8)
OPQ_HELIUM_TILE(opq_helium_tile_8_8, "8", "vldrb.8", OPQ_HELIUM_SHIFTED, OPQ_HELIUM_INT8)
OPQ_HELIUM_TILE(opq_helium_tile_8_16, "8", "vldrb.8", OPQ_HELIUM_SHIFTED, OPQ_HELIUM_INT16)
OPQ_HELIUM_TILE(opq_helium_tile_16_8, "16", "vldrb.s16", OPQ_HELIUM_SHIFTED, OPQ_HELIUM_INT8)
OPQ_HELIUM_TILE(opq_helium_tile_16_16, "16", "vldrb.s16", OPQ_HELIUM_SHIFTED, OPQ_HELIUM_INT16)

/* Patches of one vector. Four rows stay in registers, and each pixel is finished between the next one's products.
 * The even rows are stored first, then the odd. One patch past the last is read. */
#define OPQ_SHORT_PRODUCTS(a, b, c) "vmladav.s8 r4, q4, q0\n" a "vmladav.s8 r8, q4, q2\n" b "vmladav.s8 r6, q4, q1\n" c \
    "vmladav.s8 r10, q4, q3\n vmov q5[2], q5[0], r4, r8\n"
#define OPQ_SHORT_NEXT "vmov q5[3], q5[1], r6, r10\n vldrw.32 q4, [r5], #16\n"
#define OPQ_SHORT_SCALE "vadd.i32 q5, q5, q6\n vmulh.s32 q5, q5, q7\n vqmovnb.s32 q5, q5\n"
#define OPQ_SHORT_NARROW "vqmovnb.s16 q5, q5\n"
#define OPQ_SHORT_STORE "vstrb.32 q5, [r7]\n"
OPQ_NAKED void opq_helium_short_tile(OPQ_UNUSED const void *tile, OPQ_UNUSED const opq_block_t *block, OPQ_UNUSED void *out)
{
    __asm volatile(
        "push {r4-r8, r10, lr}\n vpush {d8-d15}\n"
        "add r12, r0, #64\n"
        "1: vldrw.32 q0, [r12], #16\n ldr r5, [r1]\n vldrw.32 q1, [r12], #16\n ldr r3, [r1, #4]\n"
        "vldrw.32 q2, [r12], #16\n ldr lr, [r1, #20]\n vldrw.32 q3, [r12], #16\n mov r7, r2\n"
        "vldrw.32 q7, [r0, #32]\n sub lr, lr, #1\n vldrw.32 q4, [r5], #16\n"
        OPQ_SHORT_PRODUCTS("vldrw.32 q6, [r0], #16\n", "adds r2, #4\n", "") OPQ_SHORT_NEXT
        "wls lr, lr, 3f\n"
        "2:" OPQ_SHORT_PRODUCTS(OPQ_SHORT_SCALE, OPQ_SHORT_NARROW, OPQ_SHORT_STORE) "add r7, r3\n" OPQ_SHORT_NEXT
        "le lr, 2b\n"
        "3:" OPQ_SHORT_SCALE "sub r4, r12, r0\n" OPQ_SHORT_NARROW OPQ_SHORT_STORE
        "cmp r4, #64 + 128 - 32\n bne 1b\n"
        "vpop {d8-d15}\n pop {r4-r8, r10, pc}\n");
}
/* clang-format on */
#endif

OPQ_INLINE void opq_helium_multiply(const void *tile, const opq_block_t *block, void *out, int input_bytes,
                                    int bytes, int shifts, int is_short)
{
    const uint32_t shift = shifts ? block->conv->shift : 0;
#if OPQ_HAS_HELIUM
    if (is_short) {
        opq_helium_short_tile(tile, block, out);
    } else if (input_bytes == 2) {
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
         left--, x += block->pitch - block->overlap, out = (uint8_t *)out + block->stride) {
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
            opq_store(out, is_short ? index : index % 4 * 2 + index / 4, opq_saturate(sum, bytes), bytes);
        }
    }
#endif
}

#endif
