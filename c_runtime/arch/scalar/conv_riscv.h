/* The RISC-V micro-kernel: the sums of four words of weights by four pixels. */
#ifndef OPQ_SCALAR_CONV_RISCV_H
#define OPQ_SCALAR_CONV_RISCV_H

#include "arch/scalar/conv_tile.h"

#if OPQ_HAS_RISCV_TILES
#define OPQ_SCALAR_PIXELS 4

/* clang-format off */
/* Four columns. Each input is loaded while the one before it is used. `use` gets a number for its labels, the
 * input and the pixel's sums. */
#define OPQ_RISCV_COLUMNS(load, size, use) ".irp k, 0, 1, 2, 3\n" \
    "lw a2, 16 * \\k(a1)\n lw a3, 16 * \\k + 4(a1)\n lw a4, 16 * \\k + 8(a1)\n lw a5, 16 * \\k + 12(a1)\n" \
    load " s1, " size " * \\k(a6)\n" use("0\\k", "s0", "t1", "t2", "t3", "t4") \
    load " s0, " size " * \\k(a7)\n" use("1\\k", "s1", "t5", "t6", "s2", "s3") \
    load " s1, " size " * \\k(t0)\n" use("2\\k", "s0", "s4", "s5", "s6", "s7") \
    load " s0, " size " * \\k + " size "(a0)\n" use("3\\k", "s1", "s8", "s9", "s10", "s11") ".endr\n" \
    "lw ra, 68(sp)\n addi a1, a1, 64\n .irp x, a0, a6, a7, t0\n addi \\x, \\x, 4 * " size "\n .endr\n bne a0, ra, 2b\n"
#define OPQ_RISCV_PRODUCTS(number, x, a, b, c, d) \
    "mul ra, " x ", a2\n add " a ", " a ", ra\n mul ra, " x ", a3\n add " b ", " b ", ra\n" \
    "mul ra, " x ", a4\n add " c ", " c ", ra\n mul " x ", " x ", a5\n add " d ", " d ", " x "\n"

/* Zeros come in runs, so a second copy of the loop passes over them, and only a run's ends cost a jump. */
#define OPQ_RISCV_UNLESS_ZERO(number, x, a, b, c, d) \
    "beqz " x ", 2" number "\\()f\n 1" number ":" OPQ_RISCV_PRODUCTS(number, x, a, b, c, d)
#define OPQ_RISCV_WHILE_ZERO(number, x, a, b, c, d) "bnez " x ", 1" number "\\()b\n 2" number ":\n"

#define OPQ_RISCV_SAVED(op) ".set .Lopq_at, 16\n .irp saved, ra, s0, s1, s2, s3, s4, s5, s6, s7, s8, s9, s10, s11\n" \
    op " \\saved, .Lopq_at(sp)\n .set .Lopq_at, .Lopq_at + 4\n .endr\n"
#define OPQ_RISCV_FLUSH(a, b, c, d) ".set .Lopq_at, 0\n .irp sum, " a ", " b ", " c ", " d "\n" \
    "lw a4, .Lopq_at(a2)\n lw a5, .Lopq_at + 16(a2)\n add a4, a4, \\sum\n srai \\sum, \\sum, 16\n add a5, a5, \\sum\n" \
    "sw a4, .Lopq_at(a3)\n sw a5, .Lopq_at + 16(a3)\n .set .Lopq_at, .Lopq_at + 4\n .endr\n" \
    "add a2, a2, s0\n addi a3, a3, 32\n"

/* The stack has: 0 the chunk, 4 the sums, 8 what they add to, 12 its stride, 16 the registers, 68 the chunk's end. */
#define OPQ_RISCV_SUMS(name, load, log_size, loop) \
    OPQ_NAKED void name(OPQ_UNUSED const void *x, OPQ_UNUSED const opq_lanes_t *start, \
        OPQ_UNUSED const uint8_t *chunks, OPQ_UNUSED opq_lanes_t *sums, OPQ_UNUSED uint32_t pitch) \
    { \
        __asm volatile( \
            "addi sp, sp, -80\n" OPQ_RISCV_SAVED("sw") \
            "sw a3, 4(sp)\n sw a1, 8(sp)\n sw zero, 12(sp)\n" \
            "lbu s1, 0(a2)\n add a6, a0, a4\n add a7, a6, a4\n add t0, a7, a4\n addi a1, a1, 32\n" \
            "1: sw a2, 0(sp)\n slli s1, s1, 2 + " log_size "\n add s1, s1, a0\n sw s1, 68(sp)\n" load " s0, 0(a0)\n" \
            ".irp sum, t1, t2, t3, t4, t5, t6, s2, s3, s4, s5, s6, s7, s8, s9, s10, s11\n lui \\sum, 8\n .endr\n" \
            "2:\n" loop \
            "3: lw a2, 8(sp)\n lw a3, 4(sp)\n lw s0, 12(sp)\n sw a3, 8(sp)\n" \
            OPQ_RISCV_FLUSH("t1", "t2", "t3", "t4") OPQ_RISCV_FLUSH("t5", "t6", "s2", "s3") \
            OPQ_RISCV_FLUSH("s4", "s5", "s6", "s7") OPQ_RISCV_FLUSH("s8", "s9", "s10", "s11") \
            "lw a2, 0(sp)\n li s0, 32\n lbu s1, 1(a2)\n sw s0, 12(sp)\n addi a2, a2, 1\n bnez s1, 1b\n" \
            OPQ_RISCV_SAVED("lw") "addi sp, sp, 80\n ret\n"); \
    }

OPQ_RISCV_SUMS(opq_signed_sums, "lb", "0", OPQ_RISCV_COLUMNS("lb", "1", OPQ_RISCV_PRODUCTS))
OPQ_RISCV_SUMS(opq_sparse_sums, "lbu", "0", OPQ_RISCV_COLUMNS("lbu", "1", OPQ_RISCV_UNLESS_ZERO) "j 3f\n"
               OPQ_RISCV_COLUMNS("lbu", "1", OPQ_RISCV_WHILE_ZERO))
OPQ_RISCV_SUMS(opq_halves_sums, "lh", "1", OPQ_RISCV_COLUMNS("lh", "2", OPQ_RISCV_PRODUCTS))
/* clang-format on */
#endif

#endif
