/* What every kernel relies on: inlining, arena access and saturation. */
#ifndef OPQ_CORE_BASE_H
#define OPQ_CORE_BASE_H

#include <limits.h>
#include <stddef.h>
#include <stdint.h>

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "The kernels need a little-endian core."
#endif

#if defined(INT_MAX) && INT_MAX < 0x7FFFFFFF /* static analysers may skip <limits.h> */
#error "The kernels need a 32-bit int, which 8-bit and 16-bit cores such as AVR and MSP430 lack."
#endif

/* Define OPQ_PLAIN_C for C with no assembly and no intrinsics. It gives the same bits, several times slower.
 */
#if defined(__GNUC__) && !defined(OPQ_PLAIN_C)
#define OPQ_HAS_ASSEMBLY 1
#else
#define OPQ_HAS_ASSEMBLY 0
#if !defined(OPQ_PLAIN_C) && !defined(_MSC_VER)
#warning                                                                                                     \
    "Without GNU C's extensions the kernels are several times slower. Enable them, or define OPQ_PLAIN_C."
#endif
#endif

/* Assembly knows where members lie, and some cores fault on a word that is not aligned. */
typedef struct {
    uint8_t byte;
    uint32_t word;
} opq_padded_t;
#ifdef __GNUC__
__extension__ _Static_assert(offsetof(opq_padded_t, word) == __alignof__(uint32_t),
                             "The kernels cannot use packed structs: build this file with -fno-pack-struct.");
#endif

#ifdef __has_attribute
#if __has_attribute(no_stack_protector)
#define OPQ_NO_CANARY no_stack_protector,
#endif
#if __has_attribute(no_profile_instrument_function)
#define OPQ_NO_COUNTERS no_profile_instrument_function,
#endif
#if __has_attribute(no_sanitize_coverage)
#define OPQ_NO_TRACING no_sanitize_coverage,
#endif
#endif
#ifndef OPQ_NO_CANARY
#define OPQ_NO_CANARY
#if OPQ_HAS_ASSEMBLY && defined(__SSP_ALL__) && (defined(__arm__) || defined(__riscv))
#error                                                                                                       \
    "This compiler puts a stack canary over assembly's arguments: build this file with -fno-stack-protector."
#endif
#endif
#ifndef OPQ_NO_COUNTERS
#define OPQ_NO_COUNTERS
#endif
#ifndef OPQ_NO_TRACING
#define OPQ_NO_TRACING
#endif

#ifdef __GNUC__
/* Inlined even at -Os, so that constant parameters fold away. Instrumenting one would need a copy without. */
#define OPQ_INLINE static inline __attribute__((always_inline, no_instrument_function, unused))
#define OPQ_FUNCTION static __attribute__((noinline, unused))
/* A function that is all assembly, and saves the registers that it uses. It has no frame, so what a flag adds
 * to other functions would overwrite its arguments. */
#define OPQ_NAKED                                                                                            \
    OPQ_FUNCTION __attribute__((OPQ_NO_CANARY OPQ_NO_COUNTERS OPQ_NO_TRACING no_instrument_function, naked))
#define OPQ_ALIASING __attribute__((may_alias))
#define OPQ_ALIGNED __attribute__((aligned(4)))
#define OPQ_UNUSED __attribute__((unused))
#else
#define OPQ_INLINE static inline
#define OPQ_FUNCTION static
#define OPQ_ALIASING
#define OPQ_ALIGNED
#endif

/* Stands before a loop of at most 32 rounds whose index must become a constant. */
#if defined(__clang__)
#define OPQ_UNROLL _Pragma("unroll")
#elif defined(__GNUC__) && __GNUC__ >= 8
#define OPQ_UNROLL _Pragma("GCC unroll 32")
#else
#define OPQ_UNROLL
#endif

/* OPQ_HIDE keeps a value in a register and from the optimizer, which would turn a plain loop into a call of
 * libc. OPQ_IN_ORDER stops loads being hoisted across it until the registers run out. */
#if OPQ_HAS_ASSEMBLY
#define OPQ_HIDE(value) __asm volatile("" : "+r"(value))
#else
#define OPQ_HIDE(value) (void)0
#endif
#if OPQ_HAS_ASSEMBLY && (defined(__arm__) || defined(__riscv))
#define OPQ_IN_ORDER() __asm volatile("" : : : "memory")
#else
#define OPQ_IN_ORDER() (void)0
#endif

/* For text that is longer than the strings that C99 promises. Only clang holds assembly to that. */
#ifdef __clang__
#define OPQ_LONG_ASSEMBLY(...)                                                                               \
    _Pragma("clang diagnostic push")                                                                         \
        _Pragma("clang diagnostic ignored \"-Woverlength-strings\"") __asm volatile(__VA_ARGS__)             \
            _Pragma("clang diagnostic pop")
#else
#define OPQ_LONG_ASSEMBLY(...) __asm volatile(__VA_ARGS__)
#endif

#if defined(__ARM_FEATURE_DSP) && defined(__ARM_FEATURE_SIMD32) && defined(__thumb2__) && OPQ_HAS_ASSEMBLY
#define OPQ_HAS_DSP 1
#else
#define OPQ_HAS_DSP 0
#endif

/* Follows a pointer's step. A Thumb-2 load or store takes it for nothing, and neighbouring loads overlap,
 * where compilers would rather use doubles and add to the pointer once a turn. */
#if OPQ_HAS_DSP
#define OPQ_STEP_IN_PLACE(pointer) OPQ_HIDE(pointer)
#else
#define OPQ_STEP_IN_PLACE(pointer) (void)0
#endif

#if defined(__thumb__) && !defined(__thumb2__) && OPQ_HAS_ASSEMBLY
#define OPQ_IS_THUMB1 1
#else
#define OPQ_IS_THUMB1 0
#endif

#if defined(__ARM_FEATURE_MVE) && OPQ_HAS_ASSEMBLY
#define OPQ_HAS_HELIUM 1
#else
#define OPQ_HAS_HELIUM 0
#endif

/* The arena's bytes change type from layer to layer, so it is accessed through these alone. */
typedef int16_t OPQ_ALIASING opq_i16_t;
typedef int32_t OPQ_ALIASING opq_i32_t;
typedef uint32_t OPQ_ALIASING opq_u32_t;
typedef float OPQ_ALIASING opq_f32_t;

/* An input that is either in the arena or in flash. */
typedef struct {
    const void *constant;
    uint32_t offset;
} opq_operand_t;

/* GCC must not see that two places share a base. It would address one as a multiple of the other from zero,
 * take that for a null pointer, and drop the whole call. */
OPQ_INLINE void *opq_at(void *base, uint32_t offset)
{
#if !defined(__GNUC__) || defined(__clang__)
    void *place = (uint8_t *)base + offset;
#elif OPQ_HAS_ASSEMBLY
    void *place = (uint8_t *)base + offset;
    __asm("" : "+r"(place));
#else
    void *volatile place = (uint8_t *)base + offset;
#endif
    return place;
}

OPQ_INLINE const void *opq_operand(const opq_operand_t *operand, void *arena)
{
    return operand->constant ? operand->constant : opq_at(arena, operand->offset);
}

OPQ_INLINE int32_t opq_min(int32_t a, int32_t b) { return a < b ? a : b; }
OPQ_INLINE int32_t opq_max(int32_t a, int32_t b) { return a > b ? a : b; }

/* Clamps to the range of a signed integer of 1 or 2 bytes. */
OPQ_INLINE int32_t opq_saturate(int32_t x, int bytes)
{
#if OPQ_HAS_DSP
    if (bytes == 1) {
        __asm("ssat %0, #8, %1" : "=r"(x) : "r"(x));
    } else {
        __asm("ssat %0, #16, %1" : "=r"(x) : "r"(x));
    }
    return x;
#elif OPQ_IS_THUMB1
    int32_t narrow = bytes == 1 ? (int8_t)x : (int16_t)x;
    OPQ_HIDE(narrow); /* or the comparison becomes a longer range check */
    return narrow == x ? x : (x >> 31) ^ (bytes == 1 ? 0x7F : 0x7FFF);
#else
    /* After a ReLU about half of all values are too low, and few are too high. */
    const int32_t top = bytes == 1 ? 0x7F : 0x7FFF;
#if OPQ_HAS_ASSEMBLY && defined(__riscv) && !defined(__riscv_zbb)
    /* Left alone, the compiler copies each value, and takes two branches for each that fits. */
    if (__builtin_expect(x > top, 0)) {
        x = top;
        OPQ_HIDE(x);
    }
    __asm("bge %0, %1, 1f\n mv %0, %1\n 1:" : "+r"(x) : "r"(-top - 1));
    return x;
#else
    return opq_min(opq_max(x, -top - 1), top);
#endif
#endif
}

OPQ_INLINE int32_t opq_load(const void *values, uint32_t index, int bytes)
{
    return bytes == 1 ? ((const int8_t *)values)[index] : ((const opq_i16_t *)values)[index];
}

OPQ_INLINE void opq_store(void *values, uint32_t index, int32_t x, int bytes)
{
    if (bytes == 1) {
        ((int8_t *)values)[index] = (int8_t)x;
    } else {
        ((opq_i16_t *)values)[index] = (int16_t)x;
    }
}

/* After a ReLU about half of all values are too low. On RISC-V, storing the least first takes the fewest
 * jumps. */
OPQ_INLINE void opq_store_saturated(void *values, uint32_t index, int32_t x, int bytes)
{
#if OPQ_HAS_ASSEMBLY && defined(__riscv) && !defined(__riscv_zbb)
    const int32_t top = bytes == 1 ? 0x7F : 0x7FFF;
    opq_store(values, index, -top - 1, bytes);
    OPQ_IN_ORDER();
    if (__builtin_expect(x >= -top - 1, 1)) {
        if (__builtin_expect(x > top, 0)) {
            x = top;
            OPQ_HIDE(x);
        }
        opq_store(values, index, x, bytes);
    }
#elif OPQ_IS_THUMB1
    if (__builtin_expect(x != (bytes == 1 ? (int8_t)x : (int16_t)x), 0)) {
        x = (x >> 31) ^ (bytes == 1 ? 0x7F : 0x7FFF);
    }
    opq_store(values, index, x, bytes);
#else
    opq_store(values, index, opq_saturate(x, bytes), bytes);
#endif
}

#endif
