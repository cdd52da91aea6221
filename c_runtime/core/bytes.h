/* Copying and filling scratch memory without libc. Each function returns the end of what it wrote. */
#ifndef OPQ_CORE_BYTES_H
#define OPQ_CORE_BYTES_H

#include "core/base.h"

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
        const opq_u32_t *source = (const void *)from;
        opq_u32_t *target = (void *)to;
        if (count & 4) {
            *target++ = *source++;
        }
        if (count & 8) {
            const uint32_t a = source[0], b = source[1];
            target[0] = a;
            target[1] = b;
            source += 2;
            target += 2;
        }
        for (; (uint8_t *)target != end; source += 4, target += 4) {
            const uint32_t a = source[0], b = source[1], c = source[2], d = source[3];
            target[0] = a;
            target[1] = b;
            target[2] = c;
            target[3] = d;
        }
        return end;
    }
#if OPQ_HAS_UNALIGNED
    do {
        ((opq_unaligned_t *)to)->value = ((const opq_unaligned_t *)from)->value, from += 4;
    } while ((to += 4) < end);
#else
    if (count & 1) {
        *to++ = *from++;
    }
    if (count & 2) {
        to[0] = from[0];
        to[1] = from[1];
        to += 2;
        from += 2;
    }
    for (; to != end; to += 4, from += 4) {
        const uint8_t a = from[0], b = from[1], c = from[2], d = from[3];
        to[0] = a;
        to[1] = b;
        to[2] = c;
        to[3] = d;
    }
#endif
#endif
    return end;
}

/* Zeroes what a copy or fill that was not `in_words` may have written past its end. */
OPQ_INLINE void opq_clear_overrun(uint8_t *end)
{
#if OPQ_HAS_UNALIGNED && !OPQ_HAS_HELIUM
    ((opq_unaligned_t *)end)->value = 0;
#else
    (void)end;
#endif
}

/* Repeats the bytes of a word. `in_words` is as for a copy. */
OPQ_INLINE uint8_t *opq_fill_run(uint8_t *to, uint32_t pattern, uint32_t count, int in_words)
{
    uint8_t *const end = to + count;
#if OPQ_HAS_HELIUM
    (void)in_words;
    __asm volatile("vdup.32 q0, %2\n"
                   "wlstp.8 lr, %1, 2f\n"
                   "1: vstrb.8 q0, [%0], #16\n"
                   "letp lr, 1b\n"
                   "2:"
                   : "+&l"(to)
                   : "r"(count), "r"(pattern)
                   : "lr", "q0", "memory");
#else
    while (to < end) {
        if (in_words) {
            *(opq_u32_t *)(void *)to = pattern;
            to += 4;
        } else {
#if OPQ_HAS_UNALIGNED
            ((opq_unaligned_t *)to)->value = pattern;
            to += 4;
#else
            *to++ = (uint8_t)pattern;
            pattern = pattern >> 8 | pattern << 24;
#endif
        }
        OPQ_HIDE(to);
    }
#endif
    return end;
}

#endif
