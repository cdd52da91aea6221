/* The product of two activations, in integers. Lines are first laid out as 16-bit values around zero. */
#ifndef OPQ_OPS_MATMUL_H
#define OPQ_OPS_MATMUL_H

#include "ops/matmul_step.h"
#include "core/long_math.h"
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
    int32_t multiplier,
        bias; /* an output is (sum * multiplier >> 32) + bias, with OPQ_MATMUL_POINT bits to drop */
} opq_matmul_t;

#define OPQ_MATMUL_POINT(y_bytes) ((y_bytes) == 1 ? 8 : 1)

/* Lines are laid out in pairs. On Helium the second follows the first; elsewhere they alternate by words. */
OPQ_INLINE uint32_t opq_second_line(uint32_t pitch) { return OPQ_HAS_HELIUM ? pitch : 2; }

/* Where only one line is left, it is repeated. */
OPQ_INLINE void opq_lay_out_lines(const opq_matmul_t *step, const opq_matmul_side_t *side,
                                  const opq_narrowing_t *narrowing, const uint8_t *x, uint32_t line,
                                  opq_i16_t *out, int bytes)
{
    const int32_t offset = narrowing->offset, shift = narrowing->shift, stride = (int32_t)side->step;
    const uint32_t depth = step->matrices.depth, second = opq_second_line(step->pitch);
    const uint8_t *const upper = x + line * side->line_step * (uint32_t)bytes;
    const uint8_t *const lower = upper + (line + 1 < side->lines ? side->line_step * (uint32_t)bytes : 0);
    uint32_t i = 0;
    int32_t at = 0;
#if OPQ_HAS_HELIUM
    const uint32x4_t places = vmulq_n_u32(vidupq_n_u32(0, 1), (uint32_t)(stride * bytes));
    for (; i + 4 <= depth; i += 4, at += 4 * stride, out += 4) {
        OPQ_UNROLL
        for (uint32_t half = 0; half < 2; half++) {
            const void *const from = (half ? lower : upper) + at * bytes;
            const int32x4_t wide =
                bytes == 1 ? vshlq_n_s32(vldrbq_gather_offset_s32((const int8_t *)from, places), 8)
                           : vldrhq_gather_offset_s32((const int16_t *)from, places);
            vstrhq_s32((int16_t *)out + half * second, vshlq_r_s32(vaddq_n_s32(wide, offset), -shift));
        }
    }
#endif
    for (; i < depth / 2 * 2; i += 2, at += 2 * stride, out += OPQ_HAS_HELIUM ? 2 : 4) {
        OPQ_UNROLL
        for (int32_t k = 0; k < 2; k++) {
            const int32_t a = opq_load_wide(upper, at + k * stride, bytes);
            const int32_t b = opq_load_wide(lower, at + k * stride, bytes);
            out[k] = (int16_t)((a + offset) >> shift);
            out[(int32_t)second + k] = (int16_t)((b + offset) >> shift);
            OPQ_IN_ORDER();
        }
    }
    for (; i < step->pitch; i += 2, out += OPQ_HAS_HELIUM ? 2 : 4) {
        out[0] = (int16_t)(i < depth ? (opq_load_wide(upper, at, bytes) + offset) >> shift : 0);
        out[second] = (int16_t)(i < depth ? (opq_load_wide(lower, at, bytes) + offset) >> shift : 0);
        out[1] = out[second + 1] = 0;
    }
}

OPQ_FUNCTION void opq_lay_out_int8(const opq_matmul_t *step, const opq_matmul_side_t *side,
                                   const opq_narrowing_t *narrowing, const uint8_t *x, uint32_t line,
                                   opq_i16_t *out)
{
    opq_lay_out_lines(step, side, narrowing, x, line, out, 1);
}

OPQ_FUNCTION void opq_lay_out_int16(const opq_matmul_t *step, const opq_matmul_side_t *side,
                                    const opq_narrowing_t *narrowing, const uint8_t *x, uint32_t line,
                                    opq_i16_t *out)
{
    opq_lay_out_lines(step, side, narrowing, x, line, out, 2);
}

/* clang-format off */
#define OPQ_MATMUL_WORDS(multiply, into) \
    "ldr %[x], [%[a], #4]\n ldr %[z], [%[b], #4]\n ldr %[w], [%[a]], #8\n ldr %[y], [%[b]], #8\n" \
    multiply " %[s0], %[w], %[y]" into("s0") multiply " %[s1], %[w], %[z]" into("s1") \
    multiply " %[s2], %[x], %[y]" into("s2") multiply " %[s3], %[x], %[z]" into("s3")
#define OPQ_MATMUL_STARTS(sum) "\n"
#define OPQ_MATMUL_ADDS(sum) ", %[" sum "]\n"
#define OPQ_MATMUL_MORE OPQ_MATMUL_WORDS("smlad", OPQ_MATMUL_ADDS)
#define OPQ_MATMUL_LOOP(rest) \
    __asm(OPQ_MATMUL_WORDS("smuad", OPQ_MATMUL_STARTS) rest "cmp %[b], %[end]\n beq 2f\n" \
          "1:" OPQ_MATMUL_MORE rest "cmp %[b], %[end]\n bne 1b\n 2:" \
          : [a] "+&r"(a), [b] "+&r"(b), [s0] "=&r"(s0), [s1] "=&r"(s1), [s2] "=&r"(s2), [s3] "=&r"(s3), \
            [w] "=&r"(w), [x] "=&r"(x), [y] "=&r"(y), [z] "=&r"(z) \
          : [end] "r"(end) \
          : "cc", "memory")
/* clang-format on */

#if OPQ_IS_THUMB1
/* Armv6-M has registers for only one line of a pair times a pair. */
OPQ_FUNCTION void opq_matmul_line(const opq_i16_t *a, const opq_i16_t *b, const opq_i16_t *end, int32_t *sums)
{
    uintptr_t t = (uintptr_t)end;
    int32_t low = 0, high, w;
    /* clang-format off */
#define OPQ_MATMUL_HALVES(sum) \
    "ldmia %[b]!, {%[w]}\n sxth %[t], %[w]\n asrs %[w], %[w], #16\n muls %[t], %[low], %[t]\n" \
    "muls %[w], %[high], %[w]\n add " sum ", %[t]\n add " sum ", %[w]\n"
#define OPQ_MATMUL_WORD(at) \
    "ldr %[high], [%[a], #" at "]\n sxth %[low], %[high]\n asrs %[high], %[high], #16\n" \
    OPQ_MATMUL_HALVES("r8") OPQ_MATMUL_HALVES("r10")
    __asm(".syntax unified\n mov ip, %[t]\n mov r8, %[low]\n mov r10, %[low]\n"
          "1:" OPQ_MATMUL_WORD("0") OPQ_MATMUL_WORD("8")
          "adds %[a], #16\n cmp %[b], ip\n bne 1b\n mov %[low], r8\n mov %[high], r10"
          : [a] "+l"(a), [b] "+l"(b), [low] "+l"(low), [high] "=&l"(high), [w] "=&l"(w), [t] "+l"(t)
          :
          : "r8", "r10", "ip", "cc", "memory");
    /* clang-format on */
    sums[0] = low;
    sums[1] = high;
}
#endif

/* A pair of lines times a pair. Returns the pair after `b`. `words` is 2 or 4, and divides half the pitch. */
OPQ_INLINE const opq_i16_t *opq_matmul_tile(const opq_i16_t *a, const opq_i16_t *b, uint32_t pitch,
                                            int32_t *sums, int words)
{
    const opq_i16_t *const end = b + 2 * pitch;
    int32_t s0 = 0, s1 = 0, s2 = 0, s3 = 0;
#if OPQ_HAS_HELIUM
    const opq_i16_t *c = a + pitch, *d = b + pitch;
    (void)words;
    __asm("dlstp.16 lr, %[pitch]\n"
          "1: vldrh.16 q0, [%[a]], #16\n"
          "vldrh.16 q1, [%[b]], #16\n"
          "vmladava.s16 %[s0], q0, q1\n"
          "vldrh.16 q2, [%[d]], #16\n"
          "vmladava.s16 %[s1], q0, q2\n"
          "vldrh.16 q0, [%[c]], #16\n"
          "vmladava.s16 %[s2], q0, q1\n"
          "vmladava.s16 %[s3], q0, q2\n"
          "letp lr, 1b"
          : [a] "+r"(a), [b] "+r"(b), [c] "+r"(c), [d] "+r"(d), [s0] "+Te"(s0), [s1] "+Te"(s1),
            [s2] "+Te"(s2), [s3] "+Te"(s3)
          : [pitch] "r"(pitch)
          : "lr", "q0", "q1", "q2", "memory");
#elif OPQ_HAS_DSP
    uint32_t w, x, y, z;
    if (words == 4) {
        OPQ_MATMUL_LOOP(OPQ_MATMUL_MORE OPQ_MATMUL_MORE OPQ_MATMUL_MORE);
    } else {
        OPQ_MATMUL_LOOP(OPQ_MATMUL_MORE);
    }
#elif OPQ_IS_THUMB1
    (void)words;
    opq_matmul_line(a, b, end, sums);
    opq_matmul_line(a + 2, b, end, sums + 2);
    s0 = sums[0];
    s1 = sums[1];
    s2 = sums[2];
    s3 = sums[3];
#else
    (void)words;
    do {
        OPQ_UNROLL
        for (int i = 0; i < 8; i += i % 2 ? 3 : 1) {
            s0 += a[i] * b[i];
            s1 += a[i] * b[i + 2];
            s2 += a[i + 2] * b[i];
            s3 += a[i + 2] * b[i + 2];
            OPQ_IN_ORDER();
        }
        a += 8;
        b += 8;
    } while (b != end);
#endif
    sums[0] = s0;
    sums[1] = s1;
    sums[2] = s2;
    sums[3] = s3;
    return end;
}

OPQ_INLINE void opq_matmul_output(uint8_t *y, uint32_t index, int32_t sum, int32_t multiplier, int32_t bias,
                                  int bytes)
{
    const int32_t scaled = opq_add_upper_product(sum, multiplier, bias);
    opq_store(y, index, opq_saturate(scaled >> OPQ_MATMUL_POINT(bytes), bytes), bytes);
}

/* Two rows of the output, which are one if the line of a was repeated. */
OPQ_INLINE void opq_matmul_rows(const opq_matmul_t *step, const opq_i16_t *a, uint8_t *upper, uint8_t *lower,
                                int y_bytes, int words)
{
    const opq_i16_t *b = a + 2 * step->pitch;
    for (int32_t left = (int32_t)step->matrices.b.lines;; upper += 2 * y_bytes, lower += 2 * y_bytes) {
        int32_t sums[4];
        b = opq_matmul_tile(a, b, step->pitch, sums, words);
        const int32_t multiplier = step->multiplier, bias = step->bias;
        opq_matmul_output(upper, 0, sums[0], multiplier, bias, y_bytes);
        opq_matmul_output(lower, 0, sums[2], multiplier, bias, y_bytes);
        if ((left -= 2) < 0) {
            return;
        }
        opq_matmul_output(upper, 1, sums[1], multiplier, bias, y_bytes);
        opq_matmul_output(lower, 1, sums[3], multiplier, bias, y_bytes);
        if (!left) {
            return;
        }
    }
}

OPQ_INLINE void opq_matmul(const opq_matmul_t *restrict step, void *arena, int a_bytes, int b_bytes,
                           int y_bytes, int words)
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
            opq_i16_t *const out = scratch + (2 + line) * step->pitch;
            (b_bytes == 1 ? opq_lay_out_int8 : opq_lay_out_int16)(step, &m->b, &step->b, b, line, out);
        }
        for (uint32_t line = 0; line < m->a.lines; line += 2) {
            const uint32_t below = line + 1 < m->a.lines ? row_bytes : 0;
            (a_bytes == 1 ? opq_lay_out_int8 : opq_lay_out_int16)(step, &m->a, &step->a, a, line, scratch);
            opq_matmul_rows(step, scratch, y, y + below, y_bytes, words);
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
