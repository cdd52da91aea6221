/* The product of two activations, in integers. Lines are first laid out as 16-bit values around zero. */
#ifndef OPQ_OPS_MATMUL_H
#define OPQ_OPS_MATMUL_H

#include "ops/matmul_step.h"
#include "core/halves.h"
#include "arch/helium/wide_lanes.h"

/* A laid-out value is (widened + offset) >> shift. The shifts leave no sum that can pass 32 bits. */
typedef struct {
    int32_t offset, shift;
} opq_narrowing_t;

typedef struct {
    opq_matmul_shape_t matrices;
    opq_narrowing_t a, b;
    uint32_t scratch; /* two lines of a, then an even number of b's */
    uint32_t pitch;   /* the depth, rounded up to a multiple of four */
    opq_factor_t factor;
} opq_matmul_t;

/* Lays out two lines. Where only one is left, it is repeated. */
OPQ_INLINE void opq_lay_out_lines(const opq_matmul_t *step, const opq_matmul_side_t *matrix,
                                  const opq_narrowing_t *narrowing, const uint8_t *x, uint32_t line,
                                  opq_i16_t *out, int bytes)
{
    const int32_t offset = narrowing->offset, shift = narrowing->shift;
    const uint32_t depth = step->matrices.depth, pitch = step->pitch, stride = matrix->step;
    const uint8_t *const first = x + line * matrix->line_step * (uint32_t)bytes;
    const uint8_t *const second =
        first + (line + 1 < matrix->lines ? matrix->line_step * (uint32_t)bytes : 0);
    opq_i16_t *const other = out + pitch;
    uint32_t i = 0;
#if OPQ_HAS_HELIUM
    for (; stride == 1 && i + 4 <= depth; i += 4) {
        for (int half = 0; half < 2; half++) {
            const int32x4_t stored = opq_load4((half ? second : first) + i * (uint32_t)bytes, bytes);
            const int32x4_t wide = vaddq_n_s32(bytes == 1 ? vshlq_n_s32(stored, 8) : stored, offset);
            vstrhq_s32((int16_t *)(half ? other : out) + i, vshlq_r_s32(wide, -shift));
        }
    }
#endif
    for (int32_t at = (int32_t)(i * stride); i < depth; i++, at += (int32_t)stride) {
        const int32_t upper = opq_load_wide(first, at, bytes), lower = opq_load_wide(second, at, bytes);
        out[i] = (int16_t)((upper + offset) >> shift);
        other[i] = (int16_t)((lower + offset) >> shift);
    }
    for (; i < pitch; i++) {
        out[i] = other[i] = 0;
        OPQ_HIDE(i);
    }
}

/* Two lines times two lines. */
OPQ_INLINE void opq_matmul_tile(const opq_i16_t *a, const opq_i16_t *b, uint32_t pitch, int32_t *sums)
{
    const opq_i16_t *c = a + pitch, *d = b + pitch;
    uint32_t ab = 0, ad = 0, cb = 0, cd = 0;
#if OPQ_HAS_HELIUM
    __asm("dlstp.16 lr, %[pitch]\n"
          "1: vldrh.16 q0, [%[a]], #16\n"
          "vldrh.16 q1, [%[b]], #16\n"
          "vmladava.s16 %[ab], q0, q1\n"
          "vldrh.16 q2, [%[d]], #16\n"
          "vmladava.s16 %[ad], q0, q2\n"
          "vldrh.16 q0, [%[c]], #16\n"
          "vmladava.s16 %[cb], q0, q1\n"
          "vmladava.s16 %[cd], q0, q2\n"
          "letp lr, 1b"
          : [a] "+r"(a), [b] "+r"(b), [c] "+r"(c), [d] "+r"(d), [ab] "+Te"(ab), [ad] "+Te"(ad),
            [cb] "+Te"(cb), [cd] "+Te"(cd)
          : [pitch] "r"(pitch)
          : "lr", "q0", "q1", "q2", "memory");
#else
    const opq_i16_t *const end = c;
    do {
        OPQ_UNROLL for (int i = 0; i < 4; i += OPQ_HAS_DSP ? 2 : 1)
        {
#if OPQ_HAS_DSP
            const uint32_t w = *(const opq_u32_t *)(const void *)(a + i);
            const uint32_t x = *(const opq_u32_t *)(const void *)(b + i);
            const uint32_t y = *(const opq_u32_t *)(const void *)(c + i);
            const uint32_t z = *(const opq_u32_t *)(const void *)(d + i);
            ab = opq_dot_halves(w, x, ab), ad = opq_dot_halves(w, z, ad);
            cb = opq_dot_halves(y, x, cb), cd = opq_dot_halves(y, z, cd);
#else
            ab += (uint32_t)(a[i] * b[i]), ad += (uint32_t)(a[i] * d[i]);
            cb += (uint32_t)(c[i] * b[i]), cd += (uint32_t)(c[i] * d[i]);
#endif
            OPQ_IN_ORDER();
        }
        a += 4, b += 4, c += 4, d += 4;
    } while (a != end);
#endif
    sums[0] = (int32_t)ab, sums[1] = (int32_t)ad, sums[2] = (int32_t)cb, sums[3] = (int32_t)cd;
}

/* Two rows of the output, `below` bytes apart. A repeated line's results are written twice. */
OPQ_INLINE void opq_matmul_rows(const opq_matmul_t *step, const opq_i16_t *a, uint8_t *y, uint32_t below,
                                int y_bytes)
{
    const int32_t multiplier = step->factor.multiplier, shift = step->factor.shift, zero = step->factor.zero;
    const uint32_t pitch = step->pitch;
    const opq_i16_t *b = a + 2 * pitch;
    for (int32_t left = (int32_t)step->matrices.b.lines; left > 0; left -= 2, b += 2 * pitch) {
        const uint32_t next = left > 1 ? 1 : 0;
        int32_t sums[4];
        opq_matmul_tile(a, b, pitch, sums);
        OPQ_UNROLL for (uint32_t i = 0; i < 4; i++)
        {
            const int32_t value = opq_saturate(opq_factor(sums[i], multiplier, shift, zero), y_bytes);
            opq_store(y + i / 2 * below, i % 2 * next, value, y_bytes);
        }
        y += (1 + next) * (uint32_t)y_bytes;
    }
}

OPQ_INLINE void opq_matmul(const opq_matmul_t *restrict step, void *arena, int a_bytes, int b_bytes,
                           int y_bytes)
{
    const opq_matmul_shape_t *const m = &step->matrices;
    const uint8_t *a = opq_operand(&m->a.values, arena), *b = opq_operand(&m->b.values, arena);
    const uint32_t row_bytes = m->b.lines * (uint32_t)y_bytes;
    uint8_t *y = opq_at(arena, m->y);
    opq_i16_t *const scratch = opq_at(arena, step->scratch);
    int32_t left[OPQ_MOST_AXES];
    opq_axes_start(m->axes, left);
    for (;;) {
        for (uint32_t line = 0; line < m->b.lines; line += 2) {
            opq_lay_out_lines(step, &m->b, &step->b, b, line, scratch + (2 + line) * step->pitch, b_bytes);
        }
        for (uint32_t line = 0; line < m->a.lines; line += 2) {
            const uint32_t below = line + 1 < m->a.lines ? row_bytes : 0;
            opq_lay_out_lines(step, &m->a, &step->a, a, line, scratch, a_bytes);
            opq_matmul_rows(step, scratch, y, below, y_bytes);
            y += row_bytes + below;
        }
        const int32_t *axis = opq_axes_next(m->axes, left);
        if (!axis) {
            return;
        }
        a += axis[1] * a_bytes;
        b += axis[2] * b_bytes;
    }
}

#endif
