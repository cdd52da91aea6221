/* The Thumb-1 micro-kernels: four words of weights by one pixel. r0 is the patch, r1 the weights, r8 to r11
 * the sums, r12 the chunk's end and lr the list of chunks. */
#ifndef OPQ_SCALAR_CONV_THUMB_H
#define OPQ_SCALAR_CONV_THUMB_H

#include "arch/scalar/conv_tile.h"

#if OPQ_HAS_THUMB_TILES
typedef void opq_thumb_tile_t(const opq_lanes_t *start, const opq_block_t *block, void *out,
                              const uint8_t *chunks);

/* clang-format off */
#define OPQ_THUMB_PRODUCTS "ldm r1!, {r4-r7}\n muls r4, r3, r4\n add r8, r4\n muls r5, r3, r5\n add r9, r5\n" \
    "muls r6, r3, r6\n add r10, r6\n muls r7, r3, r7\n add r11, r7\n"

/* Loops over four columns, for each kind of input. */
#define OPQ_THUMB_SIGNED "ldm r0!, {r2}\n sxtb r3, r2\n" OPQ_THUMB_PRODUCTS "sxth r3, r2\n asrs r3, r3, #8\n" OPQ_THUMB_PRODUCTS \
    "lsls r3, r2, #8\n asrs r3, r3, #24\n" OPQ_THUMB_PRODUCTS "asrs r3, r2, #24\n" OPQ_THUMB_PRODUCTS "cmp r0, r12\n bne 3b\n"
#define OPQ_THUMB_HALVES ".rept 2\n ldm r0!, {r2}\n sxth r3, r2\n" OPQ_THUMB_PRODUCTS "asrs r3, r2, #16\n" OPQ_THUMB_PRODUCTS \
    ".endr\n cmp r0, r12\n bne 3b\n"
/* A second copy of the tests passes over zeros, so that only the ends of a run cost a jump. */
#define OPQ_THUMB_SPARSE "ldm r0!, {r2}\n lsls r3, r2, #24\n beq 20f\n uxtb r3, r2\n" OPQ_THUMB_PRODUCTS \
    "uxth r3, r2\n lsrs r3, r3, #8\n beq 21f\n 11:" OPQ_THUMB_PRODUCTS \
    "lsls r3, r2, #8\n lsrs r3, r3, #24\n beq 22f\n 12:" OPQ_THUMB_PRODUCTS \
    "lsrs r3, r2, #24\n beq 23f\n 13:" OPQ_THUMB_PRODUCTS "cmp r0, r12\n bne 3b\n b 4f\n" \
    "20: adds r1, #16\n uxth r3, r2\n lsrs r3, r3, #8\n bne 11b\n" \
    "21: adds r1, #16\n lsls r3, r2, #8\n lsrs r3, r3, #24\n bne 12b\n" \
    "22: adds r1, #16\n lsrs r3, r2, #24\n bne 13b\n" \
    "23: adds r1, #16\n cmp r0, r12\n bne 3b\n"

/* Endings. r1 is the multipliers, r2 the sums of earlier chunks, and r3 the outputs. */
#define OPQ_THUMB_SHORT(sum) "ldm r1!, {r7}\n asrs r6, r7, #20\n muls " sum ", r6, " sum "\n asrs " sum ", " sum ", r7\n"
#define OPQ_THUMB_LONG(sum) "ldm r1!, {r7}\n subs r7, #12\n" OPQ_THUMB1_SCALE(sum, "r0", "r6", "r7")
#define OPQ_THUMB_INT8(sum, at) "sxtb r6, " sum "\n cmp r6, " sum "\n beq 9f\n" \
    "lsrs r6, " sum ", #31\n adds r6, #127\n 9: strb r6, [r3, #" at "]\n"
#define OPQ_THUMB_INT16(sum, at) "sxth r6, " sum "\n cmp r6, " sum "\n beq 9f\n" \
    "movs r6, #1\n lsls r6, r6, #15\n asrs " sum ", " sum ", #31\n subs r6, #1\n eors r6, " sum "\n 9: strh r6, [r3, #2 * " at "]\n"
#define OPQ_THUMB_WORDS(each) ".set .Lopq_at, 0\n .irp word, r8, r9, r10, r11\n" \
    "ldr r4, [r2, #4 * .Lopq_at]\n add r4, \\word\n" each ".set .Lopq_at, .Lopq_at + 1\n .endr\n"
#define OPQ_THUMB_SHARED(scale) OPQ_THUMB_WORDS( \
    "ldr r5, [r2, #4 * .Lopq_at + 16]\n mov r6, \\word\n asrs r6, r6, #16\n adds r5, r5, r6\n lsls r6, r5, #16\n subs r4, r4, r6\n" \
    scale("r4") OPQ_THUMB_INT8("r4", "2 * .Lopq_at") scale("r5") OPQ_THUMB_INT8("r5", "2 * .Lopq_at + 1"))
#define OPQ_THUMB_OWN(store) OPQ_THUMB_WORDS(OPQ_THUMB_LONG("r4") store("r4", ".Lopq_at"))

/* The stack has: 0 the sums, 32 those to add to, 36 `start`, 40 out, 44 the chunks, 48 the stride, 52 the last out,
 * 56 what takes a patch's end to the next one. */
#define OPQ_THUMB_TILE(name, log_size, loop, ending) \
    OPQ_NAKED void name(OPQ_UNUSED const opq_lanes_t *start, OPQ_UNUSED const opq_block_t *block, \
        OPQ_UNUSED void *out, OPQ_UNUSED const uint8_t *chunks) \
    { \
        __asm volatile( \
            ".syntax unified\n" \
            "push {r4-r7, lr}\n mov r4, r8\n mov r5, r9\n mov r6, r10\n mov r7, r11\n push {r4-r7}\n" \
            "ldm r1!, {r4-r6}\n adds r6, r6, r2\n ldr r7, [r1, #12]\n negs r7, r7\n push {r0, r2, r3, r5-r7}\n sub sp, #36\n mov r12, r4\n" \
            "1: mov r0, r12\n ldr r1, [sp, #36]\n str r1, [sp, #32]\n adds r1, #32\n" \
            "ldr r2, [sp, #44]\n mov lr, r2\n ldrb r3, [r2]\n lsls r3, r3, #2 + " log_size "\n add r12, r3\n" \
            "2: movs r3, #128\n lsls r3, r3, #8\n mov r8, r3\n mov r9, r3\n mov r10, r3\n mov r11, r3\n" \
            "3:\n" loop \
            "4: mov r4, lr\n ldr r2, [sp, #32]\n ldrb r3, [r4, #1]\n lsls r3, r3, #2 + " log_size "\n beq 5f\n" \
            "add r12, r3\n adds r4, #1\n mov lr, r4\n mov r3, sp\n str r3, [sp, #32]\n" \
            "ldm r2!, {r4-r7}\n add r4, r8\n add r5, r9\n add r6, r10\n add r7, r11\n stm r3!, {r4-r7}\n" \
            "ldm r2!, {r4-r7}\n" \
            "mov r2, r8\n asrs r2, r2, #16\n adds r4, r4, r2\n mov r2, r9\n asrs r2, r2, #16\n adds r5, r5, r2\n" \
            "mov r2, r10\n asrs r2, r2, #16\n adds r6, r6, r2\n mov r2, r11\n asrs r2, r2, #16\n adds r7, r7, r2\n" \
            "stm r3!, {r4-r7}\n b 2b\n" \
            "5: ldr r1, [sp, #36]\n subs r1, #32\n ldr r3, [sp, #40]\n" ending \
            "add r4, sp, #48\n ldm r4, {r4-r6}\n cmp r3, r5\n beq 6f\n add r12, r6\n adds r3, r3, r4\n str r3, [sp, #40]\n b 1b\n" \
            "6: add sp, #60\n pop {r4-r7}\n mov r8, r4\n mov r9, r5\n mov r10, r6\n mov r11, r7\n pop {r4-r7, pc}\n"); \
    }

OPQ_THUMB_TILE(opq_signed_short_tile, "0", OPQ_THUMB_SIGNED, OPQ_THUMB_SHARED(OPQ_THUMB_SHORT))
OPQ_THUMB_TILE(opq_signed_long_tile, "0", OPQ_THUMB_SIGNED, OPQ_THUMB_SHARED(OPQ_THUMB_LONG))
OPQ_THUMB_TILE(opq_signed_int8_tile, "0", OPQ_THUMB_SIGNED, OPQ_THUMB_OWN(OPQ_THUMB_INT8))
OPQ_THUMB_TILE(opq_signed_int16_tile, "0", OPQ_THUMB_SIGNED, OPQ_THUMB_OWN(OPQ_THUMB_INT16))
OPQ_THUMB_TILE(opq_sparse_short_tile, "0", OPQ_THUMB_SPARSE, OPQ_THUMB_SHARED(OPQ_THUMB_SHORT))
OPQ_THUMB_TILE(opq_sparse_long_tile, "0", OPQ_THUMB_SPARSE, OPQ_THUMB_SHARED(OPQ_THUMB_LONG))
OPQ_THUMB_TILE(opq_sparse_int8_tile, "0", OPQ_THUMB_SPARSE, OPQ_THUMB_OWN(OPQ_THUMB_INT8))
OPQ_THUMB_TILE(opq_sparse_int16_tile, "0", OPQ_THUMB_SPARSE, OPQ_THUMB_OWN(OPQ_THUMB_INT16))
OPQ_THUMB_TILE(opq_halves_int8_tile, "1", OPQ_THUMB_HALVES, OPQ_THUMB_OWN(OPQ_THUMB_INT8))
OPQ_THUMB_TILE(opq_halves_int16_tile, "1", OPQ_THUMB_HALVES, OPQ_THUMB_OWN(OPQ_THUMB_INT16))

OPQ_INLINE opq_thumb_tile_t *opq_thumb_tile(int input, int ending)
{
    const int is_signed = input == OPQ_SIGNED_BYTES, is_sparse = input == OPQ_SPARSE_BYTES;
    switch (ending) {
    case OPQ_SHARED_SHORT: return is_signed ? opq_signed_short_tile : opq_sparse_short_tile;
    case OPQ_SHARED_LONG: return is_signed ? opq_signed_long_tile : opq_sparse_long_tile;
    case OPQ_OWN_INT8: return is_signed ? opq_signed_int8_tile : is_sparse ? opq_sparse_int8_tile : opq_halves_int8_tile;
    default: return is_signed ? opq_signed_int16_tile : is_sparse ? opq_sparse_int16_tile : opq_halves_int16_tile;
    }
}
/* clang-format on */
#endif

#endif
