/* The skipping micro-kernel of arch/scalar/dense.h for Armv6-M. Its registers sum only 16 rows, and none is
 * left to scan the inputs. So those that count are listed first, and each half of a batch goes down the list.
 */
#ifndef OPQ_THUMB1_DENSE_SKIPPING_H
#define OPQ_THUMB1_DENSE_SKIPPING_H

#include "arch/thumb1/dense.h"

#if OPQ_HAS_THUMB1_DENSE
#define OPQ_LISTED_INPUTS 32

typedef struct {
    const uint32_t *codes; /* where the first entry's distance starts */
    uintptr_t key;         /* the table, or else the mask */
    uint32_t *sums;
    uint32_t entries[OPQ_LISTED_INPUTS + 1]; /* 256 * bytes from the last one's codes + input; then zero */
} opq_input_list_t;

/* Adds to the sums. r0 is the entry, r1 its codes, r2 its input, r3 the key and r4 a word; r6 upwards sum. */
/* clang-format off */
OPQ_INLINE void opq_add_listed_inputs(const opq_input_list_t *list, int bits, int has_table)
{
    __asm volatile(
        ".syntax unified\n"
        ".macro opq_take word\n .if .Lopq_held != \\word\n ldr r4, [r1, #4 * (\\word)]\n .set .Lopq_held, \\word\n .endif\n .endm\n"
        ".macro opq_fold shift, word\n"
        "lsls r4, r4, #\\shift\n ldr r5, [r1, #4 * (\\word)]\n adds r4, r5\n .set .Lopq_held, -1\n .set .Lopq_at, 0\n"
        ".endm\n"
        /* Leaves plane .Lopq_plane in r4, from bit .Lopq_at on. */
        ".macro opq_plane\n"
        ".set .Lopq_last, ((.Lopq_plane + 1) * %c[width] + 7) / 8 - 1\n"
        ".if %c[width] == 3 && .Lopq_plane == 3\n opq_take 1\n opq_fold 2, 0\n"
        ".elseif %c[width] == 3 && .Lopq_plane == 7\n opq_take 1\n opq_fold 1, 2\n"
        ".elseif %c[width] == 5 && (.Lopq_plane == 2 || .Lopq_plane == 5)\n opq_take .Lopq_last\n opq_fold 3, (.Lopq_last-1)\n"
        ".elseif %c[width] == 5 && .Lopq_plane == 7\n opq_take 3\n opq_fold 1, 1\n opq_fold 1, 4\n"
        ".elseif %c[width] == 6 && .Lopq_plane %% 4 == 3\n opq_take .Lopq_last\n opq_fold 2, (.Lopq_last-1)\n opq_fold 2, (.Lopq_last-2)\n"
        ".elseif %c[width] == 7 && .Lopq_plane == 7\n opq_take 0\n .irp word, 1, 2, 3, 4, 5, 6\n opq_fold 1, \\word\n .endr\n"
        ".else\n opq_take .Lopq_last\n .set .Lopq_at, 8 - %c[width]\n"
        "  .if 8 %% %c[width] == 0\n .set .Lopq_at, .Lopq_plane * %c[width] %% 8\n"
        "  .elseif %c[width] == 3 && (.Lopq_plane == 1 || .Lopq_plane == 4 || .Lopq_plane == 6)\n .set .Lopq_at, 2\n .endif\n"
        ".endif\n"
        ".set .Lopq_plane, .Lopq_plane + 1\n"
        ".endm\n"
        ".macro opq_empty sum, low, high\n mov r5, \\sum\n lsrs r5, r5, #16\n adds \\high, r5\n mov r5, \\sum\n uxth r5, r5\n adds \\low, r5\n .endm\n"
        ".macro opq_store even, odd\n"
        "ldm r0!, {r1-r4}\n subs r0, #16\n opq_empty \\even, r1, r3\n opq_empty \\odd, r2, r4\n stm r0!, {r1-r4}\n"
        ".endm\n"
        "push {r0-r7}\n mov r0, %[list]\n mov r1, r9\n push {r0, r1}\n"
        ".set .Lopq_plane, 0\n .set .Lopq_pair, 0\n"
        ".rept 2\n"
        "ldr r0, [sp]\n ldm r0!, {r1, r3, r4}\n movs r6, #0\n"
        ".irp sum, r7, r8, r9, r10, r11, r12, lr\n mov \\sum, r6\n .endr\n"
        "b 2f\n"
        "1: .set .Lopq_held, -1\n"
        ".irp sum, r6, r7, r8, r9, r10, r11, r12, lr\n"
        "  .if .Lopq_pair %% (2 << %c[table]) == 0\n opq_plane\n .else\n .set .Lopq_at, .Lopq_at + 8\n .endif\n"
        "  .if %c[table]\n"
        "    lsls r5, r4, #32 - %c[width] - .Lopq_at\n lsrs r5, r5, #32 - %c[width]\n lsls r5, r5, #2\n ldr r5, [r3, r5]\n"
        "  .elseif .Lopq_at\n lsrs r5, r4, #.Lopq_at\n ands r5, r3\n"
        "  .else\n movs r5, r4\n ands r5, r3\n .endif\n"
        "  muls r5, r2, r5\n add \\sum, r5\n .set .Lopq_pair, .Lopq_pair + 1\n"
        ".endr\n"
        "2: ldm r0!, {r5}\n lsrs r4, r5, #8\n adds r1, r4\n uxtb r2, r5\n cmp r2, #0\n bne 1b\n"
        "ldr r0, [sp]\n ldr r0, [r0, #8]\n adds r0, #8 * .Lopq_pair - 64\n"
        "opq_store r6, r7\n opq_store r8, r9\n opq_store r10, r11\n opq_store r12, lr\n"
        ".endr\n"
        "pop {r0, r1}\n mov r9, r1\n pop {r0-r7}\n"
        ".purgem opq_take\n .purgem opq_fold\n .purgem opq_plane\n .purgem opq_empty\n .purgem opq_store"
        :
        : [list] "l"(list), [width] "i"(bits << has_table), [table] "i"(has_table)
        : "r8", "r10", "r11", "r12", "lr", "cc", "memory");
}
/* clang-format on */

/* Lists inputs from `in` on, until the list is full or their total would pass `room`. Returns the first one
 * left. */
OPQ_FUNCTION const uint8_t *opq_list_inputs(uint32_t *entry, const uint8_t *in, const uint8_t *end,
                                            int32_t room, uint32_t step)
{
    const uint32_t *const last = entry + OPQ_LISTED_INPUTS;
    uint32_t distance = 0;
    do {
        const uint32_t x = *in ^ 128u;
        if (x) {
            if ((room -= (int32_t)x) < 0 || entry == last) {
                break;
            }
            *entry++ = distance + x;
            distance = 0;
        }
        distance += step;
    } while (++in != end);
    *entry = 0;
    return in;
}

/* A matrix has at most 2^19 columns of 32 bytes, so a distance fits its entry. */
OPQ_INLINE void opq_thumb1_skipping_tiles(const uint32_t *codes, uintptr_t key, const uint8_t *in,
                                          const uint8_t *end, int32_t most, uint32_t *sums, int bits,
                                          int has_table)
{
    opq_input_list_t list;
    list.codes = codes;
    list.key = key;
    list.sums = sums;
    do {
        const uint8_t *const next = opq_list_inputs(list.entries, in, end, most, 256 * 4 * (uint32_t)bits);
        opq_add_listed_inputs(&list, bits, has_table);
        list.codes += (next - in) * bits;
        in = next;
    } while (in != end);
}
#endif

#endif
