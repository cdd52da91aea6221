/* The RISC-V micro-kernel: four words of weights by four pixels. A tile's frame, which all kinds of input
 * share, calls a loop over the columns of each chunk, and then makes the outputs.
 *
 * In the loops, a0, a6, a7 and t0 are the patches, a1 the weights, and t1 to t6 and s2 to s11 the sums. */
#ifndef OPQ_SCALAR_CONV_RISCV_H
#define OPQ_SCALAR_CONV_RISCV_H

#include "arch/scalar/conv_tile.h"

#if OPQ_HAS_RISCV_TILES
/* clang-format off */
/* The stack starts with the sums of earlier chunks, an opq_lanes_t a pixel. The last chunk's follow, then these. */
#define OPQ_RISCV_LAST_SUMS "128"
#define OPQ_RISCV_CHUNK_END "176(sp)"
#define OPQ_RISCV_RETURN "180(sp)"
#define OPQ_RISCV_CHUNK "184(sp)"
#define OPQ_RISCV_EARLIER "188(sp)" /* what a chunk adds to: the tile's start, or the stack's */
#define OPQ_RISCV_PATCH "192(sp)"
#define OPQ_RISCV_PITCH "196(sp)"
#define OPQ_RISCV_OUT "200(sp)"
#define OPQ_RISCV_LAST_OUT "204(sp)"
#define OPQ_RISCV_STRIDE "208(sp)"
#define OPQ_RISCV_START "212(sp)"
#define OPQ_RISCV_CHUNKS "216(sp)"
#define OPQ_RISCV_LOOP "220(sp)"
#define OPQ_RISCV_LATER_SUMS "t5, t6, s2, s3, s4, s5, s6, s7, s8, s9, s10, s11"

/* Four columns. Each input is loaded while the one before it is used. `use` gets a number for its labels, the
 * input and the pixel's sums. */
#define OPQ_RISCV_COLUMNS(load, size, use) ".irp k, 0, 1, 2, 3\n" \
    "lw a2, 16 * \\k(a1)\n lw a3, 16 * \\k + 4(a1)\n lw a4, 16 * \\k + 8(a1)\n lw a5, 16 * \\k + 12(a1)\n" \
    load " s1, " size " * \\k(a6)\n" use("0\\k", "s0", "t1", "t2", "t3", "t4") \
    load " s0, " size " * \\k(a7)\n" use("1\\k", "s1", "t5", "t6", "s2", "s3") \
    load " s1, " size " * \\k(t0)\n" use("2\\k", "s0", "s4", "s5", "s6", "s7") \
    load " s0, " size " * \\k + " size "(a0)\n" use("3\\k", "s1", "s8", "s9", "s10", "s11") ".endr\n" \
    "lw ra, " OPQ_RISCV_CHUNK_END "\n addi a1, a1, 64\n .irp x, a0, a6, a7, t0\n addi \\x, \\x, 4 * " size "\n .endr\n bne a0, ra, 2b\n"
#define OPQ_RISCV_PRODUCTS(number, x, a, b, c, d) \
    "mul ra, " x ", a2\n add " a ", " a ", ra\n mul ra, " x ", a3\n add " b ", " b ", ra\n" \
    "mul ra, " x ", a4\n add " c ", " c ", ra\n mul " x ", " x ", a5\n add " d ", " d ", " x "\n"

/* Zeros come in runs, so a second copy of the loop passes over them, and only a run's ends cost a jump. */
#define OPQ_RISCV_UNLESS_ZERO(number, x, a, b, c, d) \
    "beqz " x ", 2" number "\\()f\n 1" number ":" OPQ_RISCV_PRODUCTS(number, x, a, b, c, d)
#define OPQ_RISCV_WHILE_ZERO(number, x, a, b, c, d) "bnez " x ", 1" number "\\()b\n 2" number ":\n"

/* Sums a chunk of s1 fours of columns. Only the frame can call it. */
#define OPQ_RISCV_CHUNK_LOOP(name, load, log_size, loop) \
    OPQ_NAKED void name(void) \
    { \
        __asm volatile( \
            "sw ra, " OPQ_RISCV_RETURN "\n slli s1, s1, 2 + " log_size "\n add s1, s1, a0\n" \
            load " s0, 0(a0)\n sw s1, " OPQ_RISCV_CHUNK_END "\n 2:\n" loop); \
    }
#define OPQ_RISCV_LEAVE "lw ra, " OPQ_RISCV_RETURN "\n lw a2, " OPQ_RISCV_CHUNK "\n ret\n"

OPQ_RISCV_CHUNK_LOOP(opq_signed_chunk, "lb", "0", OPQ_RISCV_COLUMNS("lb", "1", OPQ_RISCV_PRODUCTS) OPQ_RISCV_LEAVE)
OPQ_RISCV_CHUNK_LOOP(opq_sparse_chunk, "lbu", "0", OPQ_RISCV_COLUMNS("lbu", "1", OPQ_RISCV_UNLESS_ZERO) OPQ_RISCV_LEAVE
                     OPQ_RISCV_COLUMNS("lbu", "1", OPQ_RISCV_WHILE_ZERO) OPQ_RISCV_LEAVE)
OPQ_RISCV_CHUNK_LOOP(opq_halves_chunk, "lh", "1", OPQ_RISCV_COLUMNS("lh", "2", OPQ_RISCV_PRODUCTS) OPQ_RISCV_LEAVE)

/* Adds a pixel's sums to those at a3, which then moves on by s0. */
#define OPQ_RISCV_FLUSH(pixel, sums) ".set .Lopq_at, 0\n .irp sum, " sums "\n" \
    "lw a4, .Lopq_at(a3)\n lw a5, .Lopq_at + 16(a3)\n add a4, a4, \\sum\n srai \\sum, \\sum, 16\n add a5, a5, \\sum\n" \
    "sw a4, 32 * " pixel " + .Lopq_at(sp)\n sw a5, 32 * " pixel " + .Lopq_at + 16(sp)\n .set .Lopq_at, .Lopq_at + 4\n .endr\n" \
    ".if " pixel " < 3\n add a3, a3, s0\n .endif\n"

/* Endings take a pixel's sums in t1 to t4, and write at t6. s2 to s9 are the multipliers, and s11 and ra the least
 * and the greatest output. Half of all outputs may be below the range and few are above it, which 7 mends. */
#define OPQ_RISCV_OUTPUT(store, sum, multiplier, row, at) \
    "mulh " sum ", " sum ", " multiplier "\n" store " s11, " at "(t6)\n blt " sum ", s11, 9f\n blt ra, " sum ", 7" row "f\n" \
    store " " sum ", " at "(t6)\n 9: 8" row ":\n"
#define OPQ_RISCV_TOO_HIGH(store, rows, bytes) \
    ".irp row, " rows "\n 7\\row:" store " ra, " bytes " * \\row(t6)\n j 8\\row\\()b\n .endr\n"
#define OPQ_RISCV_PAIR(sum, both, high, first, second, first_multiplier, second_multiplier) \
    "srai s0, " sum ", 16\n add s0, s0, " high "\n add " sum ", " sum ", " both "\n slli a4, s0, 16\n sub " sum ", " sum ", a4\n" \
    OPQ_RISCV_OUTPUT("sb", sum, first_multiplier, first, first) OPQ_RISCV_OUTPUT("sb", "s0", second_multiplier, second, second)
#define OPQ_RISCV_SHARED \
    OPQ_RISCV_PAIR("t1", "a0", "a6", "0", "1", "s2", "s3") OPQ_RISCV_PAIR("t2", "a1", "a7", "2", "3", "s4", "s5") \
    OPQ_RISCV_PAIR("t3", "a2", "t0", "4", "5", "s6", "s7") OPQ_RISCV_PAIR("t4", "a5", "s10", "6", "7", "s8", "s9")
#define OPQ_RISCV_OWN(store, bytes) \
    "add t1, t1, a0\n add t2, t2, a1\n add t3, t3, a2\n add t4, t4, a5\n" \
    OPQ_RISCV_OUTPUT(store, "t1", "s2", "0", "0") OPQ_RISCV_OUTPUT(store, "t2", "s3", "1", bytes) \
    OPQ_RISCV_OUTPUT(store, "t3", "s4", "2", "2 * " bytes) OPQ_RISCV_OUTPUT(store, "t4", "s5", "3", "3 * " bytes)

/* Applies `op` to each register and the next word. */
#define OPQ_RISCV_EACH(op, registers, offset, base) \
    ".set .Lopq_at, " offset "\n .irp each, " registers "\n" op " \\each, .Lopq_at(" base ")\n .set .Lopq_at, .Lopq_at + 4\n .endr\n"
#define OPQ_RISCV_SAVED(op) OPQ_RISCV_EACH(op, "ra, s0, s1, s2, s3, s4, s5, s6, s7, s8, s9, s10, s11", "224", "sp")

#define OPQ_RISCV_TILE(name, highest, multipliers, earlier, ending, too_high) \
    OPQ_NAKED void name(OPQ_UNUSED const opq_lanes_t *start, OPQ_UNUSED const opq_block_t *block, \
        OPQ_UNUSED void *out, OPQ_UNUSED const uint8_t *chunks, OPQ_UNUSED void (*loop)(void)) \
    { \
        OPQ_LONG_ASSEMBLY( \
            "addi sp, sp, -288\n" OPQ_RISCV_SAVED("sw") \
            "sw a0, " OPQ_RISCV_START "\n sw a3, " OPQ_RISCV_CHUNKS "\n sw a4, " OPQ_RISCV_LOOP "\n" \
            "lw a3, 4(a1)\n lw a4, 8(a1)\n lw a5, 12(a1)\n lw s0, 24(a1)\n lw a0, 0(a1)\n add a4, a4, a2\n sub a5, a5, s0\n" \
            "sw a3, " OPQ_RISCV_STRIDE "\n sw a4, " OPQ_RISCV_LAST_OUT "\n sw a5, " OPQ_RISCV_PITCH "\n" \
            /* Four pixels, from the patch at a0 to the outputs at a2. */ \
            "1: sw a2, " OPQ_RISCV_OUT "\n lw a4, " OPQ_RISCV_PITCH "\n lw a2, " OPQ_RISCV_CHUNKS "\n lw a3, " OPQ_RISCV_START "\n" \
            "add a6, a0, a4\n add a7, a6, a4\n add t0, a7, a4\n add a4, a4, t0\n sw a4, " OPQ_RISCV_PATCH "\n" \
            "lbu s1, 0(a2)\n addi a1, a3, 32\n sw a3, " OPQ_RISCV_EARLIER "\n j 3f\n" \
            /* Between chunks. */ \
            "2: sub s0, a3, sp\n seqz s0, s0\n slli s0, s0, 5\n sw sp, " OPQ_RISCV_EARLIER "\n addi a2, a2, 1\n" \
            OPQ_RISCV_FLUSH("0", "t1, t2, t3, t4") OPQ_RISCV_FLUSH("1", "t5, t6, s2, s3") \
            OPQ_RISCV_FLUSH("2", "s4, s5, s6, s7") OPQ_RISCV_FLUSH("3", "s8, s9, s10, s11") \
            "3: lw ra, " OPQ_RISCV_LOOP "\n sw a2, " OPQ_RISCV_CHUNK "\n" \
            ".irp sum, t1, t2, t3, t4, " OPQ_RISCV_LATER_SUMS "\n lui \\sum, 8\n .endr\n jalr ra\n" \
            "lbu s1, 1(a2)\n lw a3, " OPQ_RISCV_EARLIER "\n bnez s1, 2b\n" \
            /* The last chunk. s1 is the last pixel's outputs, and t5 points to the next pixel's sums. */ \
            OPQ_RISCV_EACH("sw", OPQ_RISCV_LATER_SUMS, OPQ_RISCV_LAST_SUMS, "sp") \
            "lw a4, " OPQ_RISCV_START "\n lw a5, " OPQ_RISCV_STRIDE "\n lw t6, " OPQ_RISCV_OUT "\n lw a0, " OPQ_RISCV_LAST_OUT "\n" \
            OPQ_RISCV_EACH("lw", multipliers, "-32", "a4") \
            "slli s1, a5, 1\n add s1, s1, a5\n add s1, s1, t6\n bltu s1, a0, 4f\n mv s1, a0\n" \
            "4: addi t5, sp, " OPQ_RISCV_LAST_SUMS "\n li ra, " highest "\n not s11, ra\n beq a3, sp, 5f\n" \
            /* If it is the only one, all pixels add it to the same. */ \
            OPQ_RISCV_EACH("lw", earlier, "0", "a3") "li a3, 0\n j 6f\n" \
            "5:" OPQ_RISCV_EACH("lw", earlier, "0", "a3") "addi a3, a3, 32\n" \
            "6:" ending "lw a4, " OPQ_RISCV_STRIDE "\n beq t6, s1, 4f\n" \
            OPQ_RISCV_EACH("lw", "t1, t2, t3, t4", "0", "t5") "add t6, t6, a4\n addi t5, t5, 16\n beqz a3, 6b\n j 5b\n" \
            too_high \
            "4: lw a5, " OPQ_RISCV_LAST_OUT "\n lw a0, " OPQ_RISCV_PATCH "\n add a2, t6, a4\n bne t6, a5, 1b\n" \
            OPQ_RISCV_SAVED("lw") "addi sp, sp, 288\n ret\n"); \
    }

OPQ_RISCV_TILE(opq_shared_tile, "127", "s2, s3, s4, s5, s6, s7, s8, s9", "a0, a1, a2, a5, a6, a7, t0, s10",
               OPQ_RISCV_SHARED, OPQ_RISCV_TOO_HIGH("sb", "0, 1, 2, 3, 4, 5, 6, 7", "1"))
OPQ_RISCV_TILE(opq_own_int8_tile, "127", "s2, s3, s4, s5", "a0, a1, a2, a5",
               OPQ_RISCV_OWN("sb", "1"), OPQ_RISCV_TOO_HIGH("sb", "0, 1, 2, 3", "1"))
OPQ_RISCV_TILE(opq_own_int16_tile, "32767", "s2, s3, s4, s5", "a0, a1, a2, a5",
               OPQ_RISCV_OWN("sh", "2"), OPQ_RISCV_TOO_HIGH("sh", "0, 1, 2, 3", "2"))
/* clang-format on */
#endif

#endif
