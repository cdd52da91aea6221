/* Filters a plane of eight channels. A narrow sum is one vector, and a wide one two: the even channels and
 * the odd ones. */
#ifndef OPQ_HELIUM_DEPTHWISE_FILTER_H
#define OPQ_HELIUM_DEPTHWISE_FILTER_H

#include "depthwise/filter.h"
#include "arch/helium/output.h"

/* A narrow sum stays in 16 bits to the end. It starts at the bias's low 12 bits, and the rest of the bias
 * comes after the multiply: the output is (((sum * mantissa >> 16) + rest) >> exponent) + whole. */
typedef union {
    opq_helium_stage_t wide;
    struct {
        int16_t starts[8], mantissas[8], rests[8], shifts[8], wholes[8];
    } narrow;
} OPQ_ALIASING opq_helium_filter_stage_t;

#if OPQ_HAS_HELIUM
OPQ_FUNCTION void opq_fill_narrow_stage(const opq_weights_t *weights, uint32_t channel,
                                        opq_helium_filter_stage_t *stage)
{
    for (uint32_t lane = 0; lane < 8; lane += 4) {
        const int32x4_t biases = vldrwq_s32((const int32_t *)weights->biases + channel + lane);
        const int32x4_t gains = vldrhq_s32(weights->gains + channel + lane);
        const int32x4_t exponents = gains & 15, high = vrshrq_n_s32(biases, 12), later = high * (gains >> 4);
        const int32x4_t wholes = vrshlq_s32(later, -exponents);
        vstrhq_s32(stage->narrow.starts + lane, vsubq_s32(biases, vshlq_n_s32(high, 12)));
        vstrhq_s32(stage->narrow.mantissas + lane, gains - exponents);
        vstrhq_s32(stage->narrow.rests + lane, later - vshlq_s32(wholes, exponents));
        vstrhq_s32(stage->narrow.shifts + lane, -exponents);
        vstrhq_s32(stage->narrow.wholes + lane, vshrq_n_s32(vqshlq_n_s32(wholes, 16), 16));
    }
}

/* The same from short biases, for which every value fits 16 bits. */
OPQ_INLINE void opq_fill_short_stage(const int16_t *biases, const int16_t *gains,
                                     opq_helium_filter_stage_t *stage)
{
    /* clang-format off */
    __asm volatile(
        "vmov.i16 q1, #15\n vldrh.16 q0, [%1]\n vand q1, q0, q1\n vldrh.16 q2, [%0]\n" /* gains, exponents, biases */
        "vsub.i16 q0, q0, q1\n vstrh.16 q0, [%2, #16]\n vrshr.s16 q3, q2, #12\n vshr.s16 q0, q0, #4\n"
        "vmul.i16 q0, q0, q3\n vshl.i16 q3, q3, #12\n vsub.i16 q2, q2, q3\n vstrh.16 q2, [%2]\n" /* q0 is `later` */
        "vneg.s16 q2, q1\n vstrh.16 q2, [%2, #48]\n vrshl.s16 q2, q0, q2\n vstrh.16 q2, [%2, #64]\n"
        "vshl.s16 q2, q2, q1\n vsub.i16 q0, q0, q2\n vstrh.16 q0, [%2, #32]"
        : : "r"(biases), "r"(gains), "r"(stage) : "q0", "q1", "q2", "q3", "memory");
    /* clang-format on */
}
#endif

OPQ_INLINE void opq_helium_fill_filter_stage(const opq_weights_t *weights, uint32_t channel,
                                             opq_helium_filter_stage_t *stage, int narrow)
{
    if (!OPQ_HAS_HELIUM || !narrow) {
        opq_helium_fill_stage(weights, channel, &stage->wide);
        return;
    }
#if OPQ_HAS_HELIUM
    if (weights->has_short_biases) {
        opq_fill_short_stage((const int16_t *)weights->biases + channel, weights->gains + channel, stage);
    } else {
        opq_fill_narrow_stage(weights, channel, stage);
    }
#endif
}

OPQ_INLINE void opq_helium_filter(const opq_filter_t *job, int width, int height, int stride, int block,
                                  int narrow, int bytes)
{
    const opq_helium_stage_t *const stage = job->stages;
    uint32_t to = 0;
    (void)height, (void)block, (void)narrow;
    for (uint32_t row = 0; row != job->all_rows; row += job->row_step, to += job->out_skip) {
        for (uint32_t x = 0; x != job->row_bytes; x += 16 * (uint32_t)stride, to += job->out_step) {
            for (uint32_t lane = 0; lane < job->lanes; lane++) {
                const uint8_t *at = job->plane + row + x;
                const int32_t *step = job->steps;
                int32_t sum = stage->biases[lane % 2][lane / 2];
                for (uint32_t first = 0; first != job->slots; first += (uint32_t)width, at += *step++) {
                    for (uint32_t tap = 0; tap < (uint32_t)width; tap++) {
                        sum += opq_load(job->taps, 8 * (first + tap) + lane, 2) *
                               opq_load(at, 8 * tap + lane, 2);
                    }
                }
                sum = opq_long_scale(sum, stage->multipliers[lane % 2][lane / 2]);
                opq_store(job->out + to, lane, opq_saturate(sum, bytes), bytes);
            }
        }
    }
}

#if OPQ_HAS_HELIUM
/* clang-format off */
/* The sums are q0 and up, with a wide one's odd channels in q2 and up. A pass holds taps in q5 and down, as many
 * as there is room for. q6 is a pixel and q7 a product. */
#define OPQ_LANE_FILTER_EACH_SUM(lines) ".irp n, 0, 1, 2, 3, 4\n .if \\n < .Lopq_block\n" lines ".endif\n .endr\n"
#define OPQ_LANE_FILTER_EACH_PRODUCT(lines) OPQ_LANE_FILTER_EACH_SUM( \
    ".irp w, 5, 4, 3\n" \
    "  .set .Lopq_tap, .Lopq_first + 5 - \\w\n" \
    "  .if 5 - \\w < .Lopq_held && .Lopq_tap < .Lopq_width && \\n * .Lopq_stride + .Lopq_tap == .Lopq_pixel\n" \
         lines \
    "  .endif\n" \
    ".endr\n")
#define OPQ_LANE_FILTER_ODD(op, operand) \
    ".if \\n == 0\n" op " q2, q2, " operand "\n .else\n" op " q3, q3, " operand "\n .endif\n"

/* A product is added only after the next pixel is loaded, by when it is ready. */
#define OPQ_LANE_FILTER_ADD_PENDING \
    ".irp sum, 0, 1, 2, 3, 4\n .if .Lopq_pending == \\sum\n vadd.i16 q\\sum, q\\sum, q7\n" \
    ".elseif .Lopq_pending == 8 + \\sum\n vadd.i32 q\\sum, q\\sum, q7\n .endif\n .endr\n .set .Lopq_pending, -1\n"
#define OPQ_LANE_FILTER_SEGMENT \
    ".set .Lopq_first, 0\n .set .Lopq_pending, -1\n" \
    ".rept (.Lopq_width + .Lopq_held - 1) / .Lopq_held\n" \
    "  .set .Lopq_pixel, 0\n" \
    "  .rept (.Lopq_block - 1) * .Lopq_stride + .Lopq_width\n" \
    "    .set .Lopq_is_loaded, 0\n" OPQ_LANE_FILTER_EACH_PRODUCT( \
    "      .if !.Lopq_is_loaded\n vldrw.32 q6, [r0, #16 * .Lopq_pixel]\n .set .Lopq_is_loaded, 1\n .endif\n" \
    "      .if .Lopq_pixel == 0\n ldr r7, [r12], #4\n .endif\n" OPQ_LANE_FILTER_ADD_PENDING \
    "      .if \\n == 0\n vldrh.16 q\\w, [r4], #16\n .endif\n" \
    "      .if .Lopq_narrow\n vmul.i16 q7, q6, q\\w\n .set .Lopq_pending, \\n\n" \
    "      .else\n" \
    "        vmullb.s16 q7, q6, q\\w\n vadd.i32 q\\n, q\\n, q7\n vmullt.s16 q7, q6, q\\w\n .set .Lopq_pending, 10 + \\n\n" \
    "      .endif\n") \
    "    .set .Lopq_pixel, .Lopq_pixel + 1\n" \
    "  .endr\n" \
    "  .set .Lopq_first, .Lopq_first + .Lopq_held\n" \
    ".endr\n" \
    "add r0, r7\n" OPQ_LANE_FILTER_ADD_PENDING

#define OPQ_LANE_FILTER_OUTPUT \
    ".if .Lopq_narrow\n vshl.s16 q\\n, q\\n, q5\n" \
    ".else\n vmulh.s32 q\\n, q\\n, q6\n vqmovnb.s32 q\\n, q\\n\n" OPQ_LANE_FILTER_ODD("vmulh.s32", "q7") ".endif\n" \
    ".if .Lopq_block > 1\n subs r10, #16 * .Lopq_stride\n .endif\n" \
    ".if .Lopq_narrow\n vqadd.s16 q\\n, q\\n, q6\n" \
    ".elseif \\n == 0\n vqmovnt.s32 q0, q2\n .else\n vqmovnt.s32 q1, q3\n .endif\n" \
    "add r1, r6\n" \
    ".if .Lopq_bytes == 1\n vqmovnb.s16 q\\n, q\\n\n vpst\n vstrbt.16 q\\n, [r1]\n" \
    ".else\n vpst\n vstrht.16 q\\n, [r1]\n .endif\n" \
    ".if .Lopq_block > 1\n beq 4f\n .endif\n"

/* r0 to r11 start as the job. r1 points to the last output, r4 to the next tap and r12 to the next step. r9 is
 * where the row of windows ends. The stack has out_skip, row_step and where the last row ends. */
#define OPQ_LANE_FILTER_BODY \
    ".set .Lopq_held, 6 - .Lopq_block\n" \
    ".if !.Lopq_narrow\n .set .Lopq_held, 2\n .elseif .Lopq_held > 3\n .set .Lopq_held, 3\n .endif\n" \
    "push {r0, r4-r11}\n ldm %0, {r0-r11}\n vctp.16 r4\n" \
    "sub r1, r6\n add r4, r0, r8\n add r10, r4\n push {r7, r9, r10}\n mov r9, r4\n" \
    "mov r4, #.Lopq_width\n udiv r11, r11, r4\n" \
    "2: vldrw.32 q0, [r3]\n mov r4, r2\n" \
    ".if !.Lopq_narrow\n vldrw.32 q2, [r3, #16]\n .endif\n" \
    "mov r12, r5\n" \
    ".if .Lopq_block > 1\n vmov q1, q0\n .endif\n" \
    ".if .Lopq_block > 2\n vldrw.32 q2, [r3]\n .endif\n" \
    ".if .Lopq_block > 3\n vmov q3, q0\n .elseif .Lopq_block > 1 && !.Lopq_narrow\n vldrw.32 q3, [r3, #16]\n .endif\n" \
    ".if .Lopq_block > 4\n vldrw.32 q4, [r3]\n .endif\n" \
    "dls lr, r11\n" \
    "3:" OPQ_LANE_FILTER_SEGMENT "le lr, 3b\n" \
    ".if .Lopq_narrow\n vldrw.32 q6, [r3, #16]\n .else\n vldrw.32 q6, [r3, #32]\n .endif\n" \
    "sub r10, r9, r0\n" \
    ".if .Lopq_narrow\n" \
    "  vldrw.32 q7, [r3, #32]\n" OPQ_LANE_FILTER_EACH_SUM("vmulh.s16 q\\n, q\\n, q6\n vadd.i16 q\\n, q\\n, q7\n") \
    "  vldrw.32 q5, [r3, #48]\n" \
    ".endif\n" \
    ".if .Lopq_block > 1\n add r0, #16 * .Lopq_block * .Lopq_stride\n .endif\n" \
    ".if .Lopq_narrow\n vldrw.32 q6, [r3, #64]\n .else\n vldrw.32 q7, [r3, #48]\n .endif\n" \
    OPQ_LANE_FILTER_EACH_SUM(OPQ_LANE_FILTER_OUTPUT) \
    ".if .Lopq_block > 1\n b 2b\n .endif\n" \
    "4: ldm sp, {r4, r7, r10}\n add r1, r4\n add r9, r7\n sub r0, r9, r8\n cmp r9, r10\n bne 2b\n" \
    "add sp, #12\n pop {r0, r4-r11}\n"

#define opq_helium_filter(job, width, height, stride, block, narrow, bytes) \
    OPQ_LONG_ASSEMBLY(OPQ_FILTER_VARIANT(width, height, stride, block, narrow, bytes) OPQ_LANE_FILTER_BODY \
                   : : "r"(job) \
                   : "r1", "r2", "r3", "r12", "lr", "q0", "q1", "q2", "q3", "q4", "q5", "q6", "q7", "cc", "memory")
/* clang-format on */
#endif

#endif
