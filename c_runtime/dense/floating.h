/* A quantized matrix times one float vector, four rows at a time, for dense and recurrent layers. Levels meet
 * the inputs as they are, and a row's scale multiplies its sum. The codes come column by column within a
 * tile. */
#ifndef OPQ_DENSE_FLOATING_H
#define OPQ_DENSE_FLOATING_H

#include "arch/helium/floats.h"
#include "core/floats.h"
#include "weights/codes.h"

typedef struct {
    const void *codes;
    const int16_t *levels; /* NULL where codes are their levels, in two's complement */
    const float *scales, *biases;
    uint32_t columns;
} opq_float_matrix_t;

/* Neighbouring loads overlap on Arm, and compilers would part them. */
#if OPQ_HAS_ASSEMBLY && defined(__arm__) && defined(__ARM_FP)
#define OPQ_HIDE_FOUR(x)                                                                                     \
    __asm volatile("" : "+r"((x)[0]), "+r"((x)[1]), "+r"((x)[2]), "+r"((x)[3]) : : "memory")
#else
#define OPQ_HIDE_FOUR(x) (void)0
#endif

OPQ_INLINE void opq_sum_float_tile(const opq_float_matrix_t *matrix, uint32_t tile, const opq_f32_t *x,
                                   float *sums, int bits, int has_levels)
{
    const opq_f32_t *const end = x + matrix->columns;
    const int16_t *const levels = matrix->levels;
    uint32_t position = tile * matrix->columns * 4 * (uint32_t)bits;
    const uint8_t *bytes = (const uint8_t *)matrix->codes + (8 % bits ? 0 : position / 8);
    sums[0] = sums[1] = sums[2] = sums[3] = 0; /* an initializer may call memset */
    for (; x != end; x++) {
        uint32_t codes[4];
        float weights[4];
        if (8 % bits) {
            opq_four_codes(bytes, position, (uint32_t)bits, codes);
            position += 4 * (uint32_t)bits;
        } else {
            OPQ_UNROLL
            for (int row = 0; row < 4; row++) {
                codes[row] = (uint32_t)bytes[row * bits / 8] >> row * bits % 8 & ((1u << bits) - 1);
            }
            bytes += bits / 2;
        }
        int32_t found[4];
        OPQ_UNROLL
        for (int row = 0; row < 4; row++) {
            found[row] =
                has_levels ? (int32_t)codes[row] : (int32_t)(codes[row] << (32 - bits)) >> (32 - bits);
        }
        if (has_levels) {
            OPQ_HIDE_FOUR(found);
            OPQ_UNROLL
            for (int row = 0; row < 4; row++) {
                found[row] = levels[found[row]];
            }
        }
        const float value = *x;
        OPQ_HIDE_FOUR(found);
        OPQ_UNROLL
        for (int row = 0; row < 4; row++) {
            weights[row] = (float)found[row];
        }
        opq_add_four_products(sums, weights, value);
    }
}

#if OPQ_HAS_HELIUM_FLOATS
/* The same with a row in each lane, for inputs that are coarse. */
OPQ_INLINE void opq_sum_float_lanes(const opq_float_matrix_t *matrix, uint32_t tile, const opq_f32_t *x,
                                    float *sums, int bits, int has_levels)
{
    typedef uint32_t OPQ_ALIASING __attribute__((aligned(1))) loose32_t;
    const opq_f32_t *const end = x + matrix->columns;
    const int16_t *const levels = matrix->levels;
    const int32x4_t shifts = {32 - bits, 32 - 2 * bits, 32 - 3 * bits, 32 - 4 * bits};
    uint32_t nibble = tile * matrix->columns * (uint32_t)bits;
    const uint8_t *bytes = (const uint8_t *)matrix->codes + (bits % 2 ? 0 : nibble / 2);
    float32x4_t totals = vdupq_n_f32(0);
    do {
        int32x4_t found;
        if (bits == 8) {
            found = has_levels ? (int32x4_t)vldrbq_u32(bytes) : vldrbq_s32((const int8_t *)bytes);
        } else {
            const uint32_t word = bits % 2 ? *(const loose32_t *)(bytes + nibble / 2) >> nibble % 2 * 4
                                           : *(const loose32_t *)bytes;
            const uint32x4_t highest = vshlq_u32(vdupq_n_u32(word), shifts);
            found = has_levels ? (int32x4_t)(highest >> (uint32_t)(32 - bits))
                               : (int32x4_t)highest >> (int32_t)(32 - bits);
        }
        if (has_levels) {
            found = vldrhq_gather_shifted_offset_s32(levels, (uint32x4_t)found);
        }
        totals = opq_add_products(totals, vcvtq_f32_s32(found), *x);
        nibble += (uint32_t)bits;
        bytes += bits % 2 ? 0 : bits / 2;
    } while (++x != end);
    vstrwq_f32(sums, totals);
}
#endif

/* Writes rows `first` to `end` - 1 at their places in `out`. */
typedef void opq_float_rows_of_t(const opq_float_matrix_t *matrix, uint32_t first, uint32_t end,
                                 const opq_f32_t *x, opq_f32_t *out);

OPQ_INLINE void opq_float_rows_of(const opq_float_matrix_t *matrix, uint32_t first, uint32_t end,
                                  const opq_f32_t *x, opq_f32_t *out, int bits, int has_levels)
{
#if OPQ_HAS_HELIUM_FLOATS
    const int is_coarse = opq_is_coarse((const float *)x, matrix->columns);
#endif
    for (uint32_t tile = first / 4; 4 * tile < end; tile++) {
        float sums[4];
#if OPQ_HAS_HELIUM_FLOATS
        if (is_coarse) {
            opq_sum_float_lanes(matrix, tile, x, sums, bits, has_levels);
        } else
#endif
        {
            opq_sum_float_tile(matrix, tile, x, sums, bits, has_levels);
        }
        for (uint32_t row = 4 * tile; row < 4 * tile + 4 && row < end; row++) {
            if (row >= first) {
                out[row] = opq_product(sums[0], matrix->scales[row]) + matrix->biases[row];
            }
            sums[0] = sums[1];
            sums[1] = sums[2];
            sums[2] = sums[3];
        }
    }
}

typedef struct {
    opq_float_matrix_t matrix;
    opq_float_rows_of_t *rows_of;
    uint32_t input, output, rows;
    float low, high;
} opq_float_dense_t;

OPQ_FUNCTION void opq_float_dense(const opq_float_dense_t *step, void *arena)
{
    opq_f32_t *const out = opq_at(arena, step->output);
    step->rows_of(&step->matrix, 0, step->rows, opq_at(arena, step->input), out);
    for (uint32_t row = 0; row < step->rows; row++) {
        out[row] = opq_clampf(out[row], step->low, step->high);
    }
}

#endif
