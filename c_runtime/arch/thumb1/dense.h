/* A dense tile for Armv6-M, where compilers move every value through the high registers and take half as long
 * again. It follows dense_pairs.h, with the sums in r8 to r11. Its constants need an optimized build. */
#ifndef OPQ_THUMB1_DENSE_H
#define OPQ_THUMB1_DENSE_H

#include "weights/pairs.h"

#if OPQ_IS_THUMB1 && defined(__OPTIMIZE__)
#define OPQ_HAS_THUMB1_DENSE 1

/* clang-format off */
/* Leaves the next pair in t. `word` holds the block's word that the pair starts in, and then the next one's. */
#define OPQ_THUMB1_PAIR \
    ".set .Lopq_at, .Lopq_pair * %c[width]\n .set .Lopq_shift, .Lopq_at %% %c[lane]\n" \
    ".set .Lopq_word, .Lopq_at / %c[lane] * 4\n .set .Lopq_rest, .Lopq_shift + %c[width] - %c[lane]\n" \
    ".if %c[lane] == 32 && %c[width] == 8\n" \
    "  ldrb %[t], [%[block], #.Lopq_pair]\n" \
    ".else\n" \
    "  .if .Lopq_shift == 0\n ldr %[word], [%[block], #.Lopq_word]\n .endif\n" \
    "  .if .Lopq_rest > 0\n" \
    "    lsrs %[t], %[word], #.Lopq_shift\n ldr %[word], [%[block], #.Lopq_word + 4]\n" \
    "    .if %c[lane] == 32\n" \
    "      lsls %[u], %[word], #32 - .Lopq_rest\n lsrs %[u], %[u], #32 - %c[width]\n orrs %[t], %[u]\n" \
    "    .else\n" \
    "      lsls %[u], %[word], #16 - .Lopq_shift\n eors %[t], %[u]\n" \
    "    .endif\n" \
    "  .elseif %c[lane] == 32\n" \
    "    lsls %[t], %[word], #0 - .Lopq_rest\n lsrs %[t], %[t], #32 - %c[width]\n" \
    "  .elseif .Lopq_shift\n lsrs %[t], %[word], #.Lopq_shift\n" \
    "  .else\n movs %[t], %[word]\n" \
    "  .endif\n" \
    ".endif\n" \
    ".if %c[lane] == 32\n lsls %[t], %[t], #2\n ldr %[t], [%[key], %[t]]\n .else\n ands %[t], %[key]\n .endif\n" \
    ".set .Lopq_pair, .Lopq_pair + 1\n"

/* For OPQ_TABLE, and OPQ_LINEAR up to seven bits. */
OPQ_INLINE void opq_thumb1_dense_tile(opq_pairs_t *pairs, const void *x, const void *end, uint32_t *sums, int bits, int mode)
{
    uintptr_t even = (uintptr_t)x, odd = (uintptr_t)end, word, t, u;
    /* Marked as changed, or it could share a register. With "+&l", GCC fails if there is a frame pointer. */
    uintptr_t key = mode == OPQ_TABLE ? (uintptr_t)pairs->table : pairs->mask;
    __asm volatile(
        ".syntax unified\n"
        "mov %[t], r9\n push {%[t]}\n" /* a compiler that reserves r9 would not save it */
        "mov r12, %[even]\n mov lr, %[odd]\n"
        "movs %[t], #0\n mov r8, %[t]\n mov r9, %[t]\n mov r10, %[t]\n mov r11, %[t]\n"
        "1: .set .Lopq_pair, 0\n"
        ".rept 2\n"
        "mov %[t], r12\n ldm %[t]!, {%[even]}\n mov r12, %[t]\n"
        "movs %[t], #128\n lsls %[u], %[t], #16\n orrs %[t], %[u]\n" /* 0x00800080, then 0x00FF00FF */
        "lsrs %[odd], %[even], #8\n eors %[even], %[t]\n eors %[odd], %[t]\n"
        "lsrs %[u], %[t], #7\n lsls %[t], %[t], #1\n subs %[t], %[t], %[u]\n"
        "ands %[even], %[t]\n ands %[odd], %[t]\n"
        ".irp sum, r8, r9, r10, r11\n"
        OPQ_THUMB1_PAIR "muls %[t], %[even], %[t]\n lsrs %[t], %[t], #16\n add \\sum, %[t]\n"
        OPQ_THUMB1_PAIR "muls %[t], %[odd], %[t]\n lsrs %[t], %[t], #16\n add \\sum, %[t]\n"
        ".endr\n"
        ".endr\n"
        "adds %[block], #%c[bytes]\n"
        "cmp r12, lr\n beq 2f\n b 1b\n"
        "2: mov %[even], r8\n mov %[odd], r9\n mov %[word], r10\n mov %[t], r11\n"
        "pop {%[u]}\n mov r9, %[u]"
        : [block] "+l"(pairs->block), [even] "+l"(even), [odd] "+l"(odd), [key] "+l"(key),
          [word] "=&l"(word), [t] "=&l"(t), [u] "=&l"(u)
        : [bytes] "i"(4 * bits),
          [width] "i"(mode == OPQ_TABLE ? 2 * bits : bits), [lane] "i"(mode == OPQ_TABLE ? 32 : 16)
        : "r8", "r10", "r11", "r12", "lr", "cc", "memory");
    sums[0] = even, sums[1] = odd, sums[2] = word, sums[3] = t;
}
/* clang-format on */
#else
#define OPQ_HAS_THUMB1_DENSE 0
#endif

#endif
