/* A tensor times int8 values, a span of columns and a batch of rows at a time. */
#ifndef OPQ_TENSORS_PRODUCT_H
#define OPQ_TENSORS_PRODUCT_H

#include "arch/dsp/tensor.h"
#include "arch/helium/tensor.h"
#include "core/halves.h"
#include "tensors/integer.h"

/* Levels of 16 bits times inputs of 8 fit a 32-bit sum for 511 columns. */
#define OPQ_SPAN_COLUMNS 256u
#define OPQ_SPAN_ROWS (OPQ_HAS_DSP ? 32u : 8u)
/* With SIMD, inputs are widened to int16, and narrow codes look up two levels at once. */
#define OPQ_HAS_PAIRS(bits) (OPQ_HAS_DSP && (bits) <= 4)
#define OPQ_INPUT_WORDS (OPQ_HAS_DSP ? OPQ_SPAN_COLUMNS / 2 : 0)
/* For the inputs, and after them the table of pairs for codes of up to `bits`. */
#define OPQ_WORK_WORDS(bits) (OPQ_INPUT_WORDS + (OPQ_HAS_PAIRS(bits) ? 1u << 2 * (bits) : 1))

/* Writes the sums of at least one row, and may write up to a multiple of four. Widened inputs end at the
 * table. */
typedef void opq_dot_int_t(const uint8_t *block, uint32_t blocks, uint32_t stride, uint32_t rows,
                           const int16_t *levels, const void *x, int32_t *sums);

#if OPQ_HAS_DSP
/* Adds four columns of two rows. Compilers keep loads apart, and only neighbouring loads overlap. */
OPQ_INLINE void opq_add_codes(uint32_t *totals, const uint8_t *const *codes, uint32_t first,
                              const int16_t *levels, const opq_u32_t *table, const opq_u32_t **in,
                              uint32_t bits, int affine)
{
    uint32_t found[4], a, b;
    if (OPQ_HAS_PAIRS(bits)) {
        OPQ_UNROLL
        for (uint32_t i = 0; i < 4; i++) {
            found[i] = opq_block_codes(codes[i / 2], first + i % 2 * 2, 2, bits);
        }
        __asm volatile(
            "ldr %5, [%6, #4]\n ldr %4, [%6], #8\n ldr %0, [%7, %0, lsl #2]\n ldr %1, [%7, %1, lsl #2]\n"
            "ldr %2, [%7, %2, lsl #2]\n ldr %3, [%7, %3, lsl #2]"
            : "+&r"(found[0]), "+&r"(found[1]), "+&r"(found[2]), "+&r"(found[3]), "=&r"(a), "=&r"(b),
              "+&r"(*in)
            : "r"(table)
            : "memory");
        OPQ_UNROLL
        for (int i = 0; i < 4; i++) {
            totals[i / 2] = opq_dot_halves(found[i], i % 2 ? b : a, totals[i / 2]);
        }
        return;
    }
    __asm volatile("ldr %1, [%2, #4]\n ldr %0, [%2], #8" : "=&r"(a), "=&r"(b), "+r"(*in) : : "memory");
    OPQ_UNROLL
    for (int row = 0; row < 2; row++) {
        OPQ_UNROLL
        for (uint32_t i = 0; i < 4; i++) {
            found[i] = opq_block_code(codes[row], first + i, bits);
        }
        if (!affine) {
            __asm("ldrh %0, [%4, %0, lsl #1]\n ldrh %1, [%4, %1, lsl #1]\n"
                  "ldrh %2, [%4, %2, lsl #1]\n ldrh %3, [%4, %3, lsl #1]"
                  : "+&r"(found[0]), "+&r"(found[1]), "+&r"(found[2]), "+&r"(found[3])
                  : "r"(levels)
                  : "memory");
        }
        __asm volatile(
            "smlabb %0, %1, %5, %0\n smlabt %0, %2, %5, %0\n smlabb %0, %3, %6, %0\n smlabt %0, %4, %6, %0"
            : "+&r"(totals[row])
            : "r"(found[0]), "r"(found[1]), "r"(found[2]), "r"(found[3]), "r"(a), "r"(b));
    }
}
#endif

/* `bits` and `affine` are compile-time constants, and there is at least one block. Affine levels are the
 * codes. */
OPQ_INLINE void opq_dot_int(const uint8_t *block, uint32_t blocks, uint32_t stride, uint32_t rows,
                            const int16_t *levels, const void *x, int32_t *sums, uint32_t bits, int affine)
{
#if OPQ_HAS_DSP
    const opq_u32_t *const table = (const opq_u32_t *)x + 4 * blocks;
#if OPQ_HAS_HELIUM
    if (bits <= 4 || bits == 8) {
        for (uint32_t row = 0; row < rows; row += 4) {
            opq_helium_dot(block + row * stride, blocks, stride, rows - row, levels, table, sums + row, bits,
                           affine);
        }
        return;
    }
#else
    if (bits == 4) {
        opq_dsp_dot(block, stride, rows, x, table, sums);
        return;
    }
#endif
    for (uint32_t row = 0; row < rows; row += 2, sums += 2) {
        const uint8_t *codes[2];
        const opq_u32_t *in = x;
        uint32_t totals[2];
        codes[0] = block + row * stride;
        codes[1] = codes[0] + (row + 1 < rows ? stride : 0);
        totals[0] = totals[1] = 0;
        do {
            opq_add_codes(totals, codes, 0, levels, table, &in, bits, affine);
            opq_add_codes(totals, codes, 4, levels, table, &in, bits, affine);
            codes[0] += bits;
            codes[1] += bits;
        } while (in != table);
        sums[0] = (int32_t)totals[0];
        sums[1] = (int32_t)totals[1];
    }
#else
    for (uint32_t row = 0; row < rows; row++) {
        const uint8_t *codes = block + row * stride, *const end = codes + blocks * bits;
        const int8_t *in = x;
        int32_t sum = 0;
        do {
            OPQ_UNROLL
            for (uint32_t i = 0; i < 8; i++) {
                const uint32_t code = opq_block_code(codes, i, bits);
                sum += (affine ? (int32_t)code : levels[code]) * in[i];
            }
            in += 8;
        } while ((codes += bits) != end);
        sums[row] = sum;
    }
#endif
}

/* For each two neighbouring codes, their levels in the halves of a word. */
OPQ_INLINE void opq_fill_level_pairs(const opq_tensor_t *tensor, opq_u32_t *table)
{
    static const int16_t codes[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    const uint16_t *const levels = (const uint16_t *)(tensor->zeros ? codes : tensor->levels);
    const uint32_t count = 1u << tensor->bits;
    for (uint32_t first = 0; first < count; first += 4) {
        const uint32_t a = levels[first], b = levels[first + 1], c = levels[first + 2], d = levels[first + 3];
        opq_u32_t *to = table + first;
        for (const uint16_t *high = levels; high != levels + count; high += 4) {
            const uint32_t uppers[4] = {high[0], high[1], high[2], high[3]};
            OPQ_UNROLL
            for (int i = 0; i < 4; i++, to += count) {
                to[0] = a | uppers[i] << 16;
                to[1] = b | uppers[i] << 16;
                to[2] = c | uppers[i] << 16;
                to[3] = d | uppers[i] << 16;
            }
        }
    }
}

/* Whole blocks of inputs, as the micro-kernels want them. */
OPQ_INLINE const void *opq_widen_span(const int8_t *x, uint32_t blocks, opq_u32_t *table, int is_done)
{
#if OPQ_HAS_DSP
    for (opq_u32_t *to = table - 4 * blocks; !is_done && to != table; x += 8, to += 4) {
#if OPQ_HAS_HELIUM
        vstrhq_s16((int16_t *)to, vldrbq_s16(x));
#else
        typedef uint32_t OPQ_ALIASING __attribute__((aligned(1))) loose32_t;
        const uint32_t words[2] = {((const loose32_t *)x)[0], ((const loose32_t *)x)[1]};
        OPQ_UNROLL
        for (int i = 0; i < 2; i++) {
            uint32_t even = opq_signed_halves(words[i], 0), odd = opq_signed_halves(words[i], 1), first;
            __asm("pkhbt %0, %1, %2, lsl #16\n pkhtb %2, %2, %1, asr #16"
                  : "=&r"(first), "+r"(even), "+r"(odd));
            to[2 * i] = first;
            to[2 * i + 1] = odd;
        }
#endif
    }
    return table - 4 * blocks;
#else
    (void)blocks, (void)table, (void)is_done;
    return x;
#endif
}

/* The few columns before or after a group's whole blocks. */
OPQ_FUNCTION void opq_dot_singly(const opq_tensor_t *tensor, uint32_t first, uint32_t rows, const int8_t *x,
                                 uint32_t column, uint32_t end, int32_t *sums)
{
    for (uint32_t row = 0; row < rows; row++) {
        const uint8_t *const codes = opq_row_codes(tensor, first + row);
        int32_t sum = 0;
        uint32_t at = column;
        do {
            sum += opq_level(tensor, opq_code_at(codes, at, tensor->bits), 0) * x[at];
        } while (++at != end);
        sums[row] = sum;
    }
}

/* A batch of rows, and what they have summed so far. */
typedef struct {
    uint32_t rows;
    uint32_t group, groups; /* the first row's group, and how many further the next row's is */
    int32_t sums[OPQ_SPAN_ROWS];
    int64_t totals[OPQ_SPAN_ROWS];
} opq_batch_t;

/* A zero point times a span's inputs is within 2^30, and the sum of its codes within 2^23. */
OPQ_FUNCTION void opq_subtract_zeros(const opq_tensor_t *tensor, opq_batch_t *batch, const int8_t *x,
                                     uint32_t count)
{
    int32_t inputs = 0;
    for (uint32_t column = 0; column < count; column++) {
        inputs += x[column];
    }
    for (uint32_t row = 0; row < batch->rows; row++) {
        batch->sums[row] -= tensor->zeros[batch->group + row * batch->groups] * inputs;
    }
}

/* What the multipliers depend on, in a copy that no store can change. */
OPQ_INLINE void opq_copy_scaling(opq_tensor_t *copy, const opq_tensor_t *tensor, const uint16_t *group_scales)
{
    copy->scales = tensor->scales;
    copy->group_scales = group_scales;
    copy->exponent = tensor->exponent;
    copy->shift = tensor->shift;
}

/* Groups are scaled now. A row that has one scale is scaled once, at its end. */
OPQ_FUNCTION void opq_add_span(const opq_tensor_t *tensor, opq_batch_t *batch, int is_first)
{
    const int32_t *sum = batch->sums, *const end = sum + batch->rows;
    int64_t *total = batch->totals;
    opq_tensor_t scaling;
    opq_copy_scaling(&scaling, tensor, tensor->group_scales);
    if (scaling.group_scales) {
        for (uint32_t group = batch->group; sum != end; total++, group += batch->groups) {
            *total = (is_first ? 0 : *total) + (int64_t)*sum++ * opq_group_multiplier(&scaling, group);
        }
    } else if (is_first) {
        while (sum != end) {
            *total++ = *sum++;
        }
    } else {
        while (sum != end) {
            *total++ += *sum++;
        }
    }
}

OPQ_FUNCTION void opq_end_batch(const opq_tensor_t *tensor, const opq_batch_t *batch, uint32_t first,
                                int32_t *y)
{
    const int64_t *total = batch->totals, *const end = total + batch->rows;
    const uint32_t groups = batch->groups;
    opq_tensor_t scaling;
    opq_copy_scaling(&scaling, tensor, NULL);
    if (tensor->group_scales) {
        while (total != end) {
            *y++ = opq_round_total(*total++, scaling.shift);
        }
    }
    for (const float *scale = scaling.scales + (total == end ? 0 : first * groups); total != end;
         scale += groups) {
        *y++ = opq_round_total(*total++ * opq_float_multiplier(&scaling, scale), scaling.shift);
    }
}

/* `work` has OPQ_WORK_WORDS. */
OPQ_INLINE void opq_multiply_int(const opq_tensor_t *tensor, const int8_t *x, int32_t *y, opq_u32_t *work,
                                 opq_dot_int_t *dot)
{
    const uint32_t columns = tensor->columns, bits = tensor->bits, stride = opq_packed_size(columns, bits);
    opq_u32_t *const table = work + OPQ_INPUT_WORDS;
    uint32_t widened = columns; /* where the span in `work` starts */
    opq_batch_t batch;
    if (!columns) {
        opq_multiply_values_int(tensor, x, y); /* which reads nothing, and writes zeros */
        return;
    }
    if (OPQ_HAS_PAIRS(bits)) {
        opq_fill_level_pairs(tensor, table);
    }
    batch.groups = opq_first_group(tensor, 1);
    for (uint32_t first = 0; first < tensor->rows; first += OPQ_SPAN_ROWS) {
        batch.rows = opq_span_end(first, OPQ_SPAN_ROWS, tensor->rows) - first;
        batch.group = first * batch.groups;
        for (uint32_t column = 0; column < columns; batch.group++) {
            const uint32_t group_end = opq_span_end(column, tensor->group_size, columns);
            do {
                const uint32_t blocks =
                    opq_whole_blocks(column, opq_span_end(column, OPQ_SPAN_COLUMNS, group_end));
                const uint32_t end =
                    blocks ? column + 8 * blocks : opq_span_end(column, 8 - column % 8, group_end);
                if (blocks) {
                    dot(opq_row_codes(tensor, first) + column / 8 * bits, blocks, stride, batch.rows,
                        tensor->levels, opq_widen_span(x + column, blocks, table, widened == column),
                        batch.sums);
                    widened = column;
                } else {
                    opq_dot_singly(tensor, first, batch.rows, x, column, end, batch.sums);
                }
                if (tensor->zeros) {
                    opq_subtract_zeros(tensor, &batch, x + column, end - column);
                }
                opq_add_span(tensor, &batch, column == 0);
                column = end;
            } while (column < group_end);
        }
        opq_end_batch(tensor, &batch, first, y + first);
    }
}

#endif
