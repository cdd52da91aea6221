/* Writes runs of input into a panel of patches, in the form that a micro-kernel reads. */
#ifndef OPQ_CONV_PANEL_H
#define OPQ_CONV_PANEL_H

#include "core/bytes.h"
#include "core/halves.h"

/* What becomes of each word of a patch. */
enum {
    OPQ_COPIED,
    OPQ_UNSIGNED, /* 128 is added to each byte */
    OPQ_WIDENED,  /* four int8 become two words of int16 */
    OPQ_SPLIT     /* the same, with bytes 0 and 2 in the first word */
};

/* The words of `lanes` neighbouring patches take turns in the panel. */
OPQ_INLINE int opq_is_plain(int change, int lanes) { return change == OPQ_COPIED && lanes == 1; }

OPQ_INLINE uint32_t opq_unaligned_word(const uint8_t *from)
{
#if OPQ_HAS_UNALIGNED
    return ((const opq_unaligned_t *)from)->value;
#else
    return from[0] | (uint32_t)from[1] << 8 | (uint32_t)from[2] << 16 | (uint32_t)from[3] << 24;
#endif
}

/* Each of these functions returns where the patch goes on. */
OPQ_INLINE uint8_t *opq_put_word(uint8_t *to, uint32_t word, int change, int lanes)
{
    opq_u32_t *const words = (void *)to;
    if (change == OPQ_COPIED || change == OPQ_UNSIGNED) {
        words[0] = change == OPQ_COPIED ? word : word ^ 0x80808080u;
        return to + 4 * lanes;
    }
    const uint32_t even = opq_signed_halves(word, 0), odd = opq_signed_halves(word, 1);
    words[0] = change == OPQ_SPLIT ? even : (even & 0xFFFFu) | odd << 16;
    words[lanes] = change == OPQ_SPLIT ? odd : even >> 16 | (odd & 0xFFFF0000u);
    return to + 8 * lanes;
}

/* `count` bytes, which only a plain copy can take other than `in_words`. */
OPQ_INLINE uint8_t *opq_put_run(uint8_t *to, const uint8_t *from, uint32_t count, int in_words, int change,
                                int lanes)
{
    if (opq_is_plain(change, lanes)) {
        return opq_copy_run(to, from, count, in_words);
    }
    const opq_u32_t *source = (const void *)from, *const end = source + count / 4;
    if (count & 4) {
        to = opq_put_word(to, *source++, change, lanes);
    }
    if (count & 8) {
        const uint32_t a = source[0], b = source[1];
        to = opq_put_word(opq_put_word(to, a, change, lanes), b, change, lanes);
        source += 2;
    }
    for (; source != end; source += 4) {
        const uint32_t a = source[0], b = source[1], c = source[2], d = source[3];
        OPQ_IN_ORDER();
        to = opq_put_word(opq_put_word(to, a, change, lanes), b, change, lanes);
        OPQ_IN_ORDER();
        to = opq_put_word(opq_put_word(to, c, change, lanes), d, change, lanes);
        OPQ_HIDE(source);
    }
    return to;
}

/* The last word of a patch, which has `held` bytes, and zeros for the rest. */
OPQ_INLINE void opq_put_last_word(uint8_t *to, uint32_t word, uint32_t held, int change, int lanes)
{
    const uint32_t mask = 0xFFFFFFFFu >> (32 - 8 * held) % 32;
    opq_put_word(to, (word & mask) | (change == OPQ_UNSIGNED ? 0x80808080u & ~mask : 0), change, lanes);
}

/* Small patches are `height` runs that are `down` apart. Their size is a constant, so no loop is left. */
OPQ_INLINE void opq_put_small_words(uint8_t *to, const uint8_t *from, uint32_t down, int change, int lanes,
                                    int height, int run)
{
    uint32_t word = 0;
    OPQ_UNROLL
    for (int y = 0; y < height; y++, from += down) {
        OPQ_UNROLL
        for (int at = 0; at < run; at += 4) {
            const int held = (y * run + at) % 4, fresh = run - at < 4 ? run - at : 4;
            const uint32_t bytes =
                fresh == 1 ? from[at] : opq_unaligned_word(from + at) & 0xFFFFFFFFu >> (32 - 8 * fresh);
            word |= bytes << 8 * held;
            if (held + fresh >= 4) {
                to = opq_put_word(to, word, change, lanes);
                word = held + fresh == 4 ? 0 : bytes >> (32 - 8 * held) % 32;
            }
        }
    }
    if (height * run % 4) {
        opq_put_last_word(to, word, (uint32_t)(height * run % 4), change, lanes);
    }
}

OPQ_INLINE void opq_put_small_patch(uint8_t *to, const uint8_t *from, uint32_t down, int change, int lanes,
                                    int height, int run)
{
#if OPQ_HAS_HELIUM
    if (opq_is_plain(change, lanes)) { /* a vector a run, then one of zeros: up to 16 bytes past the patch */
        OPQ_UNROLL
        for (int y = 0; y < height; y++, to += run) {
            __asm volatile("vldrb.8 q0, [%0]\n add %0, %2\n vstrb.8 q0, [%1]"
                           : "+&r"(from)
                           : "r"(to), "r"(down)
                           : "q0", "memory");
        }
        __asm volatile("vmov.i8 q0, #0\n vstrb.8 q0, [%0]" : : "r"(to) : "q0", "memory");
        return;
    }
#elif !OPQ_HAS_UNALIGNED
    if (opq_is_plain(change, lanes)) {
        for (int y = 0; y < height; y++, from += down, to += run) {
            OPQ_UNROLL
            for (int at = 1; at < run; at += 2) {
                const uint8_t a = from[at - 1], b = from[at];
                to[at - 1] = a;
                to[at] = b;
            }
            if (run % 2) {
                to[run - 1] = from[run - 1];
            }
        }
        return;
    }
#endif
    opq_put_small_words(to, from, down, change, lanes, height, run);
}

/* The patches of `count` neighbouring pixels, `lanes` at a time. Lanes past the last pixel repeat it. */
OPQ_INLINE void opq_put_pixels(uint8_t *panel, uint32_t pitch, const uint8_t *from, uint32_t depth,
                               uint32_t count, int in_words, int change, int lanes)
{
    const uint8_t *const last = from + (count - 1) * depth;
    const uint32_t whole = depth & ~7u;
    for (;; panel += (uint32_t)lanes * pitch, from += depth) {
        const uint8_t *pixels[3], *const end = from + whole;
        uint32_t words[3][2];
        uint8_t *to = panel, *next = to;
        OPQ_UNROLL
        for (int lane = 0; lane < lanes; lane++) {
            pixels[lane] = from = lane && from != last ? from + depth : from;
        }
        for (; pixels[0] != end; to = next) {
            OPQ_UNROLL
            for (int lane = 0; lane < lanes; lane++) {
                OPQ_UNROLL
                for (int index = 0; index < 2; index++) {
                    const uint8_t *const at = pixels[lane];
                    words[lane][index] =
                        in_words ? *(const opq_u32_t *)(const void *)at : opq_unaligned_word(at);
                    pixels[lane] += 4;
                    OPQ_HIDE(pixels[lane]); /* so that the load advances it */
                }
            }
            OPQ_UNROLL
            for (int lane = lanes - 1; lane >= 0; lane--) {
                OPQ_IN_ORDER();
                next = opq_put_word(to + 4 * lane, words[lane][0], change, lanes);
                next = opq_put_word(next, words[lane][1], change, lanes);
            }
            OPQ_HIDE(next);
        }
        if (depth != whole) {
            OPQ_UNROLL
            for (int lane = 0; lane < lanes; lane++) {
                next = to + 4 * lane;
                if (in_words || depth & 4) {
                    next = opq_put_word(next, opq_unaligned_word(pixels[lane]), change, lanes);
                }
                if (!in_words) {
                    opq_put_last_word(next, opq_unaligned_word(pixels[lane] + (depth & 4)), depth % 4, change,
                                      lanes);
                }
            }
        }
        if (from == last) {
            break;
        }
    }
}

#endif
