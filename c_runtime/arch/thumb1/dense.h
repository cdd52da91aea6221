/* A tile of arch/scalar/dense.h for Armv6-M, where compilers move every value through the high registers and
 * take half as long again. The sums are in r8 and r10 to r12, and r9 keeps a word for a summed plane. Its
 * constants need an optimized build. */
#ifndef OPQ_THUMB1_DENSE_H
#define OPQ_THUMB1_DENSE_H

#include "core/base.h"

#if OPQ_IS_THUMB1 && defined(__OPTIMIZE__)
#define OPQ_HAS_THUMB1_DENSE 1

/* `key` is the table, or else the mask. `input_bytes` is 0 for crossed products. */
/* clang-format off */
OPQ_INLINE void opq_thumb1_dense_tile(const uint32_t **block, uintptr_t key, const void *x, const void *end, uint32_t *sums,
                                      int bits, int has_table, int input_bytes)
{
    uintptr_t even = (uintptr_t)end, odd = (uintptr_t)x, word, t, u;
    __asm volatile(
        ".syntax unified\n"
        /* The next pair, from bit `at` of the word. */
        ".macro opq_pair to, at\n"
        ".if %c[table]\n"
        "  lsls \\to, %[word], #32 - %c[width] - \\at\n lsrs \\to, \\to, #32 - %c[width]\n"
        "  lsls \\to, \\to, #2\n ldr \\to, [%[key], \\to]\n"
        ".else\n"
        "  .if \\at\n lsrs \\to, %[word], #\\at\n .else\n movs \\to, %[word]\n .endif\n"
        "  .if %c[width] < 8\n ands \\to, %[key]\n .endif\n"
        ".endif\n"
        ".endm\n"
        /* Adds the products of two pairs, or of a plane's four bytes. */
        ".macro opq_pairs first, second\n"
        ".if %c[bytes]\n"
        "  movs %[t], #.Lopq_plane * %c[bytes]\n"
        "  .if %c[bytes] == 1\n ldrsb %[even], [%[odd], %[t]]\n .else\n ldrsh %[even], [%[odd], %[t]]\n .endif\n"
        "  opq_pair %[t], \\first\n lsrs %[u], %[t], #16\n muls %[u], %[even], %[u]\n add r11, %[u]\n"
        "  .if %c[table]\n opq_pair %[u], \\second\n .else\n lsrs %[u], %[t], #8\n .endif\n"
        "  muls %[t], %[even], %[t]\n add r8, %[t]\n"
        "  lsrs %[t], %[u], #16\n muls %[t], %[even], %[t]\n add r12, %[t]\n muls %[u], %[even], %[u]\n add r10, %[u]\n"
        ".else\n"
        "  .if .Lopq_plane %% 4 == 0\n"
        "    mov %[t], lr\n ldr %[even], [%[t], #.Lopq_plane]\n ldr %[t], [sp]\n ldr %[u], [sp, #4]\n"
        "    eors %[even], %[t]\n lsrs %[odd], %[even], #8\n ands %[even], %[u]\n ands %[odd], %[u]\n"
        "  .endif\n"
        "  opq_pair %[t], \\first\n muls %[t], %[even], %[t]\n opq_pair %[u], \\second\n muls %[u], %[odd], %[u]\n"
        "  .if %c[width] == 7 || %c[table]\n lsrs %[t], %[t], #16\n lsrs %[u], %[u], #16\n adds %[t], %[u]\n"
        "  .else\n adds %[t], %[u]\n lsrs %[t], %[t], #16\n .endif\n"
        "  .if .Lopq_plane %% 4 == 0\n add r8, %[t]\n .elseif .Lopq_plane %% 4 == 1\n add r10, %[t]\n"
        "  .elseif .Lopq_plane %% 4 == 2\n add r11, %[t]\n .else\n add r12, %[t]\n .endif\n"
        ".endif\n"
        ".set .Lopq_plane, .Lopq_plane + 1\n"
        ".endm\n"
        /* Uses the plane that starts at bit `at` of the word. */
        ".macro opq_use at\n"
        "opq_pairs \\at, (\\at+8)\n .if %c[table]\n opq_pairs (\\at+16), (\\at+24)\n .endif\n"
        ".endm\n"
        ".macro opq_next\n ldr %[word], [%[block], #.Lopq_word]\n .set .Lopq_word, .Lopq_word + 4\n .endm\n"
        ".macro opq_sum shift\n lsls %[word], %[word], #\\shift\n add %[word], r9\n opq_use 0\n .endm\n"
        "mov %[t], r9\n push {%[t]}\n push {%[even]}\n"
        ".if %c[bytes] == 0\n" /* 0x00FF00FF and 0x80808080 */
        "  mov lr, %[odd]\n movs %[t], #255\n lsls %[u], %[t], #16\n orrs %[t], %[u]\n push {%[t]}\n"
        "  lsls %[u], %[t], #1\n bics %[u], %[t]\n lsls %[t], %[u], #7\n lsrs %[u], %[u], #1\n orrs %[t], %[u]\n push {%[t]}\n"
        ".endif\n"
        "movs %[t], #0\n mov r8, %[t]\n mov r10, %[t]\n mov r11, %[t]\n mov r12, %[t]\n"
        "1: .set .Lopq_plane, 0\n .set .Lopq_word, 0\n"
        ".if %c[width] == 3\n"
        "  opq_next\n opq_use 5\n opq_use 2\n mov r9, %[word]\n opq_next\n opq_use 5\n opq_sum 2\n"
        "  ldr %[word], [%[block], #4]\n opq_use 2\n mov r9, %[word]\n add r9, r9\n"
        "  opq_next\n opq_use 5\n opq_use 2\n add %[word], r9\n opq_use 0\n"
        ".elseif %c[width] == 5\n"
        "  .rept 2\n opq_next\n opq_use 3\n mov r9, %[word]\n opq_next\n opq_use 3\n opq_sum 3\n .endr\n"
        "  opq_next\n opq_use 3\n ldr %[t], [%[block], #12]\n ldr %[u], [%[block], #4]\n"
        "  lsls %[t], %[t], #1\n adds %[t], %[u]\n lsls %[t], %[t], #1\n adds %[word], %[t]\n opq_use 0\n"
        ".elseif %c[width] == 6\n"
        "  .rept 2 - %c[table]\n"
        "  opq_next\n opq_use 2\n mov r9, %[word]\n opq_next\n opq_use 2\n lsls %[word], %[word], #2\n add r9, %[word]\n"
        "  opq_next\n opq_use 2\n opq_sum 4\n"
        "  .endr\n"
        ".elseif %c[width] == 7\n"
        "  opq_next\n opq_use 1\n mov r9, %[word]\n .rept 6\n opq_next\n opq_use 1\n add r9, r9\n add r9, %[word]\n .endr\n"
        "  mov %[word], r9\n opq_use 0\n"
        ".else\n"
        "  .rept %c[width] >> %c[table]\n"
        "  opq_next\n opq_use 0\n .if %c[width] == 2\n opq_use 2\n opq_use 4\n opq_use 6\n .elseif %c[width] == 4\n opq_use 4\n .endif\n"
        "  .endr\n"
        ".endif\n"
        "adds %[block], #.Lopq_word\n"
        ".if %c[bytes]\n adds %[odd], #8 * %c[bytes]\n ldr %[t], [sp]\n cmp %[t], %[odd]\n"
        ".else\n movs %[t], #8\n add lr, %[t]\n ldr %[t], [sp, #8]\n cmp %[t], lr\n .endif\n"
        "beq 2f\n b 1b\n"
        "2: .if %c[bytes]\n add sp, #4\n .else\n add sp, #12\n .endif\n"
        "pop {%[t]}\n mov r9, %[t]\n mov %[even], r8\n mov %[odd], r10\n mov %[word], r11\n mov %[t], r12\n"
        ".purgem opq_pair\n .purgem opq_pairs\n .purgem opq_use\n .purgem opq_next\n .purgem opq_sum"
        /* `key` is marked as changed, or it could share a register. With "+&l", GCC fails if there is a frame pointer. */
        : [block] "+l"(*block), [even] "+l"(even), [odd] "+l"(odd), [key] "+l"(key), [word] "=&l"(word), [t] "=&l"(t), [u] "=&l"(u)
        : [width] "i"(bits << has_table), [table] "i"(has_table), [bytes] "i"(input_bytes)
        : "r8", "r10", "r11", "r12", "lr", "cc", "memory");
    sums[0] = even; sums[1] = odd; sums[2] = word; sums[3] = t;
}
/* clang-format on */
#else
#define OPQ_HAS_THUMB1_DENSE 0
#endif

#endif
