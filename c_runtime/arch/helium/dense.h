/* The dense micro-kernels for Helium. A block is four rows by 32 columns, and a plane 16 columns of a row. */
#ifndef OPQ_HELIUM_DENSE_H
#define OPQ_HELIUM_DENSE_H

#include "arch/helium/codes.h"
#include "dense/matrix.h"
#include "dense/planes.h"

#if OPQ_HAS_HELIUM
/* The planes of dense/planes.h, in an order where neighbouring instructions use different units and so
 * overlap. q0 holds inputs, q1 the mask, q2 a plane, and q3 to q5 words. */
/* clang-format off */
#define OPQ_Q_LOAD(q) "vldrb.8 q" #q ", [%[codes]], #16\n"
#define OPQ_Q_DOWN(q, shift) "vshr.u8 q2, q" #q ", #" #shift "\n"
#define OPQ_Q_MASK(q) "vand q2, q" #q ", q1\n"
#define OPQ_Q_FOLD(to, from, factor) "vmla.s8 q" #to ", q" #from ", %[" #factor "]\n"
#define OPQ_Q_INPUTS_1 "vldrb.8 q0, [%[x]], #16\n"
#define OPQ_Q_INPUTS_2 "vldrh.16 q0, [%[x]], #16\n"
#define OPQ_Q_DOT_1(row) "vmladava.s8 %" #row ", q2, q0\n"
#define OPQ_Q_DOT_2(plane) OPQ_Q_ROWS_##plane
#define OPQ_Q_ROWS(even, odd) "vmladava.s16 %" #even ", q2, q0\n vshr.s16 q2, q2, #8\n vmladava.s16 %" #odd ", q2, q0\n"
#define OPQ_Q_ROWS_0 OPQ_Q_ROWS(0, 1)
#define OPQ_Q_ROWS_1 OPQ_Q_ROWS(2, 3)
#define OPQ_Q_ROWS_2 OPQ_Q_INPUTS_2 OPQ_Q_ROWS(0, 1)
#define OPQ_Q_ROWS_3 OPQ_Q_ROWS(2, 3)
#define OPQ_Q_PART_ROWS "sub %0, %0, %1, lsl #8\n sub %2, %2, %3, lsl #8\n"
#define OPQ_TWICE(half) half half
#define OPQ_PLANES_2(X, DOT) OPQ_TWICE( \
    OPQ_Q_LOAD(3) OPQ_Q_MASK(3) X DOT(0) OPQ_Q_DOWN(3, 2) OPQ_Q_MASK(2) DOT(1) \
    OPQ_Q_DOWN(3, 4) OPQ_Q_MASK(2) DOT(2) OPQ_Q_DOWN(3, 6) DOT(3))
#define OPQ_PLANES_3(X, DOT) \
    OPQ_Q_LOAD(3) OPQ_Q_DOWN(3, 5) X DOT(0) OPQ_Q_DOWN(3, 2) OPQ_Q_LOAD(4) OPQ_Q_MASK(2) DOT(1) \
    OPQ_Q_DOWN(4, 5) DOT(2) OPQ_Q_LOAD(5) OPQ_Q_FOLD(3, 4, large) OPQ_Q_MASK(3) DOT(3) \
    OPQ_Q_DOWN(4, 2) X OPQ_Q_MASK(2) DOT(0) OPQ_Q_DOWN(5, 5) DOT(1) \
    OPQ_Q_DOWN(5, 2) OPQ_Q_FOLD(5, 4, small) OPQ_Q_MASK(2) DOT(2) OPQ_Q_MASK(5) DOT(3)
#define OPQ_PLANES_4(X, DOT) OPQ_TWICE( \
    OPQ_Q_LOAD(3) OPQ_Q_MASK(3) X DOT(0) OPQ_Q_DOWN(3, 4) DOT(1) OPQ_Q_LOAD(3) OPQ_Q_MASK(3) DOT(2) OPQ_Q_DOWN(3, 4) DOT(3))
#define OPQ_PLANES_5(X, DOT) \
    OPQ_Q_LOAD(3) OPQ_Q_DOWN(3, 3) X DOT(0) OPQ_Q_LOAD(4) OPQ_Q_FOLD(3, 4, large) OPQ_Q_DOWN(4, 3) DOT(1) \
    OPQ_Q_MASK(3) DOT(2) OPQ_Q_LOAD(3) OPQ_Q_DOWN(3, 3) DOT(3) \
    OPQ_Q_LOAD(5) OPQ_Q_FOLD(3, 5, large) OPQ_Q_DOWN(5, 3) OPQ_Q_FOLD(4, 5, small) X DOT(0) OPQ_Q_MASK(3) DOT(1) \
    OPQ_Q_LOAD(3) OPQ_Q_DOWN(3, 3) DOT(2) OPQ_Q_FOLD(3, 4, small) OPQ_Q_MASK(3) DOT(3)
#define OPQ_PLANES_6(X, DOT) OPQ_TWICE( \
    OPQ_Q_LOAD(3) OPQ_Q_DOWN(3, 2) X DOT(0) OPQ_Q_LOAD(4) OPQ_Q_FOLD(3, 4, small) OPQ_Q_DOWN(4, 2) DOT(1) \
    OPQ_Q_LOAD(4) OPQ_Q_FOLD(3, 4, large) OPQ_Q_DOWN(4, 2) DOT(2) OPQ_Q_MASK(3) DOT(3))
#define OPQ_PLANES_7(X, DOT) \
    OPQ_Q_LOAD(3) OPQ_Q_DOWN(3, 1) X DOT(0) OPQ_Q_LOAD(4) OPQ_Q_DOWN(4, 1) DOT(1) \
    OPQ_Q_LOAD(5) OPQ_Q_FOLD(4, 3, small) OPQ_Q_DOWN(5, 1) DOT(2) OPQ_Q_LOAD(3) OPQ_Q_FOLD(5, 4, small) OPQ_Q_DOWN(3, 1) DOT(3) \
    OPQ_Q_LOAD(4) OPQ_Q_FOLD(3, 5, small) OPQ_Q_DOWN(4, 1) X DOT(0) OPQ_Q_LOAD(5) OPQ_Q_FOLD(4, 3, small) OPQ_Q_DOWN(5, 1) DOT(1) \
    OPQ_Q_LOAD(3) OPQ_Q_FOLD(5, 4, small) OPQ_Q_DOWN(3, 1) DOT(2) OPQ_Q_FOLD(3, 5, small) OPQ_Q_MASK(3) DOT(3)
#define OPQ_PLANES_8(X, DOT) OPQ_TWICE(X OPQ_Q_LOAD(2) DOT(0) OPQ_Q_LOAD(2) DOT(1) OPQ_Q_LOAD(2) DOT(2) OPQ_Q_LOAD(2) DOT(3))

#define OPQ_SUM_PLANES(planes, ending, mask) \
    __asm volatile("mov %0, #0\n mov %1, #0\n mov %2, #0\n mov %3, #0\n vmov.i8 q1, #" #mask "\n dls lr, %[blocks]\n" \
        "1:\n" planes "le lr, 1b\n" ending "strd %0, %1, [%[sums]], #8\n strd %2, %3, [%[sums]], #8" \
        : "=&Te"(totals[0]), "=&Te"(totals[1]), "=&Te"(totals[2]), "=&Te"(totals[3]), \
          [codes] "+&r"(*codes), [x] "+&r"(x), [sums] "+&r"(*sums) \
        : [blocks] "r"(blocks), [small] "r"(small), [large] "r"(large) \
        : "lr", "q0", "q1", "q2", "q3", "q4", "q5", "memory")
#define OPQ_PLANES_CASE(width, mask) \
    case width: \
        if (input_bytes == 1) { OPQ_SUM_PLANES(OPQ_PLANES_##width(OPQ_Q_INPUTS_1, OPQ_Q_DOT_1), "", mask); } \
        else { OPQ_SUM_PLANES(OPQ_PLANES_##width(OPQ_Q_INPUTS_2, OPQ_Q_DOT_2), OPQ_Q_PART_ROWS, mask); } \
        break;

OPQ_INLINE void opq_sum_planes(const uint8_t **codes, const void *x, uint32_t blocks, uint32_t **sums, int bits, int input_bytes)
{
    uint32_t totals[4];
    const uint32_t small = bits == 6 ? 4 : 2, large = bits == 3 ? 4 : bits == 5 ? 8 : bits == 6 ? 16 : 2;
    switch (bits) {
        OPQ_PLANES_CASE(2, 3) OPQ_PLANES_CASE(3, 7) OPQ_PLANES_CASE(4, 15) OPQ_PLANES_CASE(5, 31) OPQ_PLANES_CASE(6, 63) OPQ_PLANES_CASE(7, 127) OPQ_PLANES_CASE(8, 255)
    }
}
/* clang-format on */
#else
OPQ_INLINE void opq_sum_planes(const uint8_t **codes, const void *x, uint32_t blocks, uint32_t **sums,
                               int bits, int input_bytes)
{
    uint32_t *const totals = *sums;
    totals[0] = totals[1] = totals[2] = totals[3] = 0;
    *sums += 4;
    for (uint32_t start = 0; start != 32 * blocks; start += 32, *codes += 16 * bits) {
        for (uint32_t lane = 0; lane < 16; lane++) {
            uint32_t words[8];
            OPQ_UNROLL
            for (int word = 0; word < bits; word++) {
                words[word] = (*codes)[16 * (uint32_t)word + lane];
            }
            OPQ_UNROLL
            for (uint32_t plane = 0; plane < 8; plane++) {
                const uint32_t code = opq_plane(words, (int)plane, bits) & ((1u << bits) - 1);
                const uint32_t row = input_bytes == 1 ? plane % 4 : plane % 2 * 2 + lane % 2;
                const uint32_t column = input_bytes == 1 ? plane / 4 * 16 + lane : plane / 2 * 8 + lane / 2;
                const int32_t height = input_bytes == 1 || row % 2 ? (int8_t)code : (int32_t)code;
                totals[row] += (uint32_t)(height * opq_load(x, start + column, input_bytes));
            }
        }
    }
}
#endif

/* For evenly spaced codes. At 8 bits, heights are signed, less 128. With int16 inputs only odd rows' are, and
 * a plane is eight columns of two rows: the even row takes 16-bit lanes whole, and then loses what the odd
 * row added. */
OPQ_INLINE void opq_helium_tiles(const opq_matvec_t *matvec, const uint32_t *codes, uint32_t tiles,
                                 uint32_t *sums, int bits, int input_bytes)
{
    const uint8_t *from = (const uint8_t *)codes;
    const void *const x = matvec->x;
    const uint32_t blocks = matvec->blocks, lift = 128 * (uint32_t)matvec->total;
    const uint32_t *const end = sums + 4 * tiles;
    do {
        opq_sum_planes(&from, x, blocks, &sums, bits, input_bytes);
        if (bits == 8 && input_bytes == 2) {
            sums[-3] += lift;
            sums[-1] += lift;
        }
    } while (sums != end);
}

/* For heights that are gathered from a table. It adds 128 to int8 inputs. With int16 inputs, a plane's even
 * lanes hold its first eight columns. */
OPQ_INLINE void opq_gathering_tiles(const opq_matvec_t *matvec, const uint32_t *codes, uint32_t tiles,
                                    uint32_t *sums, int bits, int gather, int input_bytes)
{
    const uint8_t *block = (const uint8_t *)codes;
    const uint8_t *const end = (const uint8_t *)matvec->x + 32 * (uint32_t)input_bytes * matvec->blocks;
    const void *const table = gather == OPQ_GATHER_BYTES ? matvec->matrix->weights.heights : matvec->table;
    for (; tiles; tiles--, sums += 4) {
        const uint8_t *in = matvec->x;
        uint32_t totals[4];
        totals[0] = totals[1] = totals[2] = totals[3] = 0; /* an initializer may call memset */
#if OPQ_HAS_HELIUM
        uint8x16_t held = vdupq_n_u8(0);
#endif
        do {
            OPQ_UNROLL
            for (int half = 0; half < 2; half++, in += 16 * input_bytes) {
#if OPQ_HAS_HELIUM
                const uint8x16_t first = opq_vector(in) + (uint8_t)(input_bytes == 1 ? 128 : 0);
                const uint8x16_t second = opq_vector(in + 16 * (input_bytes - 1));
#endif
                OPQ_UNROLL
                for (int row = 0; row < 4; row++) {
#if OPQ_HAS_HELIUM
                    const uint8x16_t heights =
                        opq_helium_heights(&block, &held, table, 4 * half + row, bits, gather);
                    if (input_bytes == 1) {
                        totals[row] = vmladavaq_u8(totals[row], heights, first);
                    } else {
                        const int32_t sum = vmladavaq_s16((int32_t)totals[row],
                                                          (int16x8_t)vmovlbq_u8(heights), (int16x8_t)first);
                        totals[row] =
                            (uint32_t)vmladavaq_s16(sum, (int16x8_t)vmovltq_u8(heights), (int16x8_t)second);
                    }
                    __asm volatile("" : "+Te"(totals[row]) : : "memory");
#else
                    for (int lane = 0; lane < 16; lane++) {
                        const int32_t x = input_bytes == 1
                                              ? in[lane] ^ 128
                                              : opq_load(in, (uint32_t)(lane % 2 * 8 + lane / 2), 2);
                        totals[row] +=
                            opq_helium_height(block, table, 4 * half + row, lane, bits, gather) * (uint32_t)x;
                    }
#endif
                }
            }
            block += OPQ_HAS_HELIUM ? 0 : 16 * bits; /* which Helium has passed already */
            OPQ_HIDE(block);
            OPQ_HIDE(in);
        } while (in != end);
        OPQ_UNROLL
        for (int row = 0; row < 4; row++) {
            sums[row] = totals[row];
        }
    }
}

#endif
