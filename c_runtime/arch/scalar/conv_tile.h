/* The tile of the micro-kernels for cores without SIMD: four words of weights a column.
 *
 * A word may be a + 65536 * b, for rows a and b, so that one multiply serves both. The columns come in chunks
 * over which each row's sum provably fits 16 bits. A chunk's sum starts at 0x8000, so that a never borrows
 * from b; after it, the word is added to `both` and its upper half to `high`. A tile's list of chunks gives
 * their lengths, in fours of columns, and ends with 0. */
#ifndef OPQ_SCALAR_CONV_TILE_H
#define OPQ_SCALAR_CONV_TILE_H

#include "conv/fast.h"

enum {
    OPQ_SIGNED_BYTES,
    OPQ_SPARSE_BYTES, /* unsigned, and often 0, which is skipped */
    OPQ_HALVES
};

/* Whether rows share a word, and how their sums become outputs. */
enum {
    OPQ_SHARED_SHORT, /* int8, from sums within 2^20, whose product with a mantissa fits a word */
    OPQ_SHARED_LONG,
    OPQ_OWN_INT8,
    OPQ_OWN_INT16
};

typedef struct {
    uint32_t both[4], high[4];
} OPQ_ALIASING opq_lanes_t;

/* The columns follow this. */
typedef struct {
    uint32_t chunks; /* where the tile's list starts */
    int32_t multipliers[8];
    opq_lanes_t start;
} OPQ_ALIASING opq_scalar_header_t;

#if OPQ_HAS_ASSEMBLY && defined(__thumb__)
#define OPQ_HAS_THUMB_TILES 1
#else
#define OPQ_HAS_THUMB_TILES 0
#endif
#if OPQ_HAS_ASSEMBLY && defined(__riscv) && __riscv_xlen == 32 && defined(__riscv_mul) &&                    \
    !defined(__riscv_32e)
#define OPQ_HAS_RISCV_TILES 1
#else
#define OPQ_HAS_RISCV_TILES 0
#endif

/* Thumb's has the mantissa from bit 20 up, and the whole shift in its low byte. */
OPQ_INLINE int32_t opq_scalar_multiplier(int32_t gain)
{
    return OPQ_HAS_THUMB_TILES ? (gain & ~15) * 65536 + (gain & 15) + 12 : opq_long_multiplier(gain);
}

#endif
