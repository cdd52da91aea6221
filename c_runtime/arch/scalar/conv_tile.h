/* The micro-kernels for cores without SIMD: four words of weights by OPQ_SCALAR_PIXELS pixels.
 *
 * A word is a + 65536 * b, for rows a and b, so one multiply serves both. The columns come in chunks over
 * which each row's sum provably fits 16 bits. A chunk's sum starts at 0x8000, so that a never borrows from b;
 * after it, the word is added to `both` and its upper half to `high`. */
#ifndef OPQ_SCALAR_CONV_TILE_H
#define OPQ_SCALAR_CONV_TILE_H

#include "core/base.h"

typedef struct {
    uint32_t both[4];
    int32_t high[4];
} OPQ_ALIASING opq_lanes_t;

/* The tile's four words a column follow this. */
typedef struct {
    uint32_t chunks; /* where the tile's list starts */
    int32_t multipliers[8];
    opq_lanes_t start;
} OPQ_ALIASING opq_scalar_header_t;

/* `chunks` lists their lengths, in fours of columns, and ends with 0. */
/* clang-format off */
#if defined(__GNUC__) && defined(__riscv) && __riscv_xlen == 32 && defined(__riscv_mul) && !defined(__riscv_32e)
#define OPQ_SCALAR_PIXELS 4
#define OPQ_EACH_SAVED(op) ".set .Lopq_at, 16\n .irp saved, ra, s0, s1, s2, s3, s4, s5, s6, s7, s8, s9, s10, s11\n" \
    op " \\saved, .Lopq_at(sp)\n .set .Lopq_at, .Lopq_at + 4\n .endr\n"
#define OPQ_PRODUCTS(a, b, c, d, next) \
    "mul ra, s0, a2\n add " a ", " a ", ra\n mul ra, s0, a3\n add " b ", " b ", ra\n" \
    "mul ra, s0, a4\n add " c ", " c ", ra\n mul ra, s0, a5\n" next "\n add " d ", " d ", ra\n"
#define OPQ_FLUSH(a, b, c, d) ".set .Lopq_at, 0\n .irp sum, " a ", " b ", " c ", " d "\n" \
    "lw a4, .Lopq_at(a2)\n lw a5, .Lopq_at + 16(a2)\n add a4, a4, \\sum\n srai \\sum, \\sum, 16\n add a5, a5, \\sum\n" \
    "sw a4, .Lopq_at(a3)\n sw a5, .Lopq_at + 16(a3)\n .set .Lopq_at, .Lopq_at + 4\n .endr\n" \
    "add a2, a2, s0\n addi a3, a3, 32\n"

OPQ_NAKED void opq_scalar_tile(OPQ_UNUSED const int8_t *x,
    OPQ_UNUSED const opq_lanes_t *start, OPQ_UNUSED const uint8_t *chunks, OPQ_UNUSED opq_lanes_t *sums,
    OPQ_UNUSED uint32_t pitch)
{
    __asm volatile(
        "addi sp, sp, -80\n"
        OPQ_EACH_SAVED("sw")
        "sw a3, 4(sp)\n sw a1, 8(sp)\n sw zero, 12(sp)\n" /* the sums, what they add to, and its stride */
        "add a6, a0, a4\n add a7, a6, a4\n add t0, a7, a4\n"
        "lbu s1, 0(a2)\n"
        "addi a1, a1, 32\n"
        "1: sw a2, 0(sp)\n"
        "slli s1, s1, 2\n add s1, s1, a0\n"
        ".irp sum, t1, t2, t3, t4, t5, t6, s2, s3, s4, s5, s6, s7, s8, s9, s10, s11\n lui \\sum, 8\n .endr\n"
        "2: .irp k, 0, 1, 2, 3\n"
        "lb s0, \\k(a0)\n"
        "lw a2, 16 * \\k(a1)\n lw a3, 16 * \\k + 4(a1)\n lw a4, 16 * \\k + 8(a1)\n lw a5, 16 * \\k + 12(a1)\n"
        OPQ_PRODUCTS("t1", "t2", "t3", "t4", "lb s0, \\k(a6)")
        OPQ_PRODUCTS("t5", "t6", "s2", "s3", "lb s0, \\k(a7)")
        OPQ_PRODUCTS("s4", "s5", "s6", "s7", "lb s0, \\k(t0)")
        OPQ_PRODUCTS("s8", "s9", "s10", "s11", "")
        ".endr\n"
        "addi a0, a0, 4\n addi a6, a6, 4\n addi a7, a7, 4\n addi t0, t0, 4\n addi a1, a1, 64\n"
        "bne a0, s1, 2b\n"
        "lw a2, 8(sp)\n lw a3, 4(sp)\n lw s0, 12(sp)\n sw a3, 8(sp)\n"
        OPQ_FLUSH("t1", "t2", "t3", "t4") OPQ_FLUSH("t5", "t6", "s2", "s3")
        OPQ_FLUSH("s4", "s5", "s6", "s7") OPQ_FLUSH("s8", "s9", "s10", "s11")
        "lw a2, 0(sp)\n li s0, 32\n lbu s1, 1(a2)\n sw s0, 12(sp)\n addi a2, a2, 1\n"
        "bnez s1, 1b\n"
        OPQ_EACH_SAVED("lw")
        "addi sp, sp, 80\n"
        "ret\n");
}
#elif defined(__GNUC__) && defined(__thumb__)
#define OPQ_SCALAR_PIXELS 1
#define OPQ_PRODUCTS "ldm r1!, {r4-r7}\n muls r4, r3, r4\n add r8, r4\n muls r5, r3, r5\n add r9, r5\n" \
    "muls r6, r3, r6\n add r10, r6\n muls r7, r3, r7\n add r11, r7\n"

OPQ_NAKED void opq_scalar_tile(OPQ_UNUSED const int8_t *x,
    OPQ_UNUSED const opq_lanes_t *start, OPQ_UNUSED const uint8_t *chunks, OPQ_UNUSED opq_lanes_t *sums,
    OPQ_UNUSED uint32_t pitch)
{
    __asm volatile(
        ".syntax unified\n"
        "push {r4-r7, lr}\n"
        "mov r4, r8\n mov r5, r9\n mov r6, r10\n mov r7, r11\n"
        "push {r1, r3-r7}\n" /* what the sums add to, and the sums */
        "adds r1, #32\n"
        "ldrb r3, [r2]\n"
        "1: mov lr, r2\n"
        "lsls r3, r3, #2\n adds r3, r3, r0\n mov r12, r3\n"
        "movs r3, #128\n lsls r3, r3, #8\n"
        "mov r8, r3\n mov r9, r3\n mov r10, r3\n mov r11, r3\n"
        "2: ldm r0!, {r2}\n"
        "sxtb r3, r2\n" OPQ_PRODUCTS
        "sxth r3, r2\n asrs r3, r3, #8\n" OPQ_PRODUCTS
        "lsls r3, r2, #8\n asrs r3, r3, #24\n" OPQ_PRODUCTS
        "asrs r3, r2, #24\n" OPQ_PRODUCTS
        "cmp r0, r12\n"
        "bne 2b\n"
        "ldr r2, [sp]\n ldr r3, [sp, #4]\n str r3, [sp]\n"
        "ldm r2!, {r4-r7}\n add r4, r8\n add r5, r9\n add r6, r10\n add r7, r11\n stm r3!, {r4-r7}\n"
        "ldm r2!, {r4-r7}\n"
        "mov r2, r8\n asrs r2, r2, #16\n adds r4, r4, r2\n mov r2, r9\n asrs r2, r2, #16\n adds r5, r5, r2\n"
        "mov r2, r10\n asrs r2, r2, #16\n adds r6, r6, r2\n mov r2, r11\n asrs r2, r2, #16\n adds r7, r7, r2\n"
        "stm r3!, {r4-r7}\n"
        "mov r2, lr\n adds r2, #1\n ldrb r3, [r2]\n"
        "cmp r3, #0\n"
        "bne 1b\n"
        "add sp, #8\n"
        "pop {r4-r7}\n"
        "mov r8, r4\n mov r9, r5\n mov r10, r6\n mov r11, r7\n"
        "pop {r4-r7, pc}\n");
}
/* clang-format on */
#else
#define OPQ_SCALAR_PIXELS 1

OPQ_FUNCTION void opq_scalar_tile(const int8_t *x, const opq_lanes_t *start, const uint8_t *chunks,
                                  opq_lanes_t *sums, uint32_t pitch)
{
    const opq_u32_t *w = (const void *)(start + 1);
    (void)pitch;
    for (; *chunks; chunks++, start = sums) {
        uint32_t words[4] = {0x8000, 0x8000, 0x8000, 0x8000};
        for (const int8_t *const end = x + 4 * *chunks; x != end; x++, w += 4) {
            OPQ_UNROLL for (int index = 0; index < 4; index++)
            {
                const uint32_t word = w[index], value = (uint32_t)*x;
                words[index] += word * value;
            }
        }
        OPQ_UNROLL for (int index = 0; index < 4; index++)
        {
            sums->both[index] = start->both[index] + words[index];
            sums->high[index] = start->high[index] + ((int32_t)words[index] >> 16);
        }
    }
}
#endif

#endif
