/* Copying and filling scratch memory without libc. Each function returns the end of what it wrote. */
#ifndef OPQ_BYTES_H
#define OPQ_BYTES_H

#include "base.h"

/* Hides a pointer's value, or the compiler would turn the loop around it into a call of libc. */
#ifdef __GNUC__
#define OPQ_HIDE(value) __asm("" : "+r"(value))
#else
#define OPQ_HIDE(value) (void)0
#endif

#if defined(__ARM_FEATURE_UNALIGNED) && defined(__GNUC__)
#define OPQ_HAS_UNALIGNED 1
typedef struct __attribute__((packed, may_alias)) {
    uint32_t value;
} opq_unaligned_t;
#else
#define OPQ_HAS_UNALIGNED 0
#endif

/* Copies at least one byte. With `in_words`, the pointers and the count are multiples of four; without, up to
 * three bytes past the end may be read and written. */
OPQ_INLINE uint8_t *opq_copy_run(uint8_t *to, const uint8_t *from, uint32_t count, int in_words)
{
    uint8_t *const end = to + count;
#if OPQ_HAS_HELIUM
    (void)in_words;
    __asm volatile("dlstp.8 lr, %2\n"
                   "1: vldrb.8 q0, [%1], #16\n"
                   "vstrb.8 q0, [%0], #16\n"
                   "letp lr, 1b"
                   : "+l"(to), "+l"(from)
                   : "r"(count)
                   : "lr", "q0", "memory");
#else
    if (in_words) {
        for (; count >= 16; count -= 16, to += 16, from += 16) {
            const opq_u32_t *const source = (const void *)from;
            opq_u32_t *const target = (void *)to;
            const uint32_t a = source[0], b = source[1], c = source[2], d = source[3];
            target[0] = a, target[1] = b, target[2] = c, target[3] = d;
        }
        for (; to != end; to += 4, from += 4)
            *(opq_u32_t *)(void *)to = *(const opq_u32_t *)(const void *)from;
        return end;
    }
    do {
#if OPQ_HAS_UNALIGNED
        ((opq_unaligned_t *)to)->value = ((const opq_unaligned_t *)from)->value;
        to += 4, from += 4;
#else
        *to++ = *from++;
#endif
    } while (to < end);
#endif
    return end;
}

/* Fills with a word, or unless `in_words` with its low half where `to` and `count` are even or its bytes are
 * equal. */
OPQ_INLINE uint8_t *opq_fill_run(uint8_t *to, uint32_t pattern, uint32_t count, int in_words)
{
    uint8_t *const end = to + count;
    while (to != end) {
        if (in_words)
            *(opq_u32_t *)(void *)to = pattern, to += 4;
        else
            *to++ = (uint8_t)pattern, pattern = pattern >> 8 | pattern << 24;
        OPQ_HIDE(to);
    }
    return end;
}

#endif
