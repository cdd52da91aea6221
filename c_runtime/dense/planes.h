/* Evenly spaced codes as the dense micro-kernels read them. A block of `bits` words holds eight planes, and a
 * plane has a code in each byte. Most planes lie whole in a word. The bits that they leave over make the
 * other planes, as sums of shifted words; the compiler has stored those bits so that the sums come out right.
 *
 * With a table, two neighbouring codes make one index, and a block is four planes of twice the width. */
#ifndef OPQ_DENSE_PLANES_H
#define OPQ_DENSE_PLANES_H

#include "core/base.h"

/* How many of a block's words the planes before this one need. */
OPQ_INLINE int opq_words_before(int plane, int bits) { return (plane * bits + 7) / 8; }

/* Each byte's code is in its low bits, under rubbish. Planes must be taken in order, since words that are
 * done with are folded together to free their registers. */
OPQ_INLINE uint32_t opq_plane(uint32_t *words, int plane, int bits)
{
    const int last = opq_words_before(plane + 1, bits) - 1;
    uint32_t *const w = words + last;
    switch (bits) {
    case 3:
        return plane == 3   ? w[-1] + (w[0] << 2)
               : plane == 7 ? w[0] + (w[-1] << 1)
                            : w[0] >> (plane == 1 || plane == 4 || plane == 6 ? 2 : 5);
    case 5:
        if (plane == 6) {
            words[1] += words[3] << 1;
            OPQ_HIDE(words[1]);
        }
        return plane == 7                 ? w[0] + (words[1] << 1)
               : plane == 2 || plane == 5 ? w[-1] + (w[0] << 3)
                                          : w[0] >> 3;
    case 6:
        if (plane % 4 == 2) {
            w[-2] += w[-1] << 2;
            OPQ_HIDE(w[-2]);
        }
        return plane % 4 == 3 ? w[-2] + (w[0] << 4) : w[0] >> 2;
    case 7:
        if (plane >= 2) {
            words[plane - 1] += words[plane - 2] << 1;
            OPQ_HIDE(words[plane - 1]);
        }
        return plane == 7 ? w[0] : w[0] >> 1;
    default:
        return w[0] >> plane * bits % 8;
    }
}

#endif
