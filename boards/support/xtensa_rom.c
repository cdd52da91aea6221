/* The arithmetic that Debian's Xtensa compiler leaves out of libgcc, because an ESP8266 has it in ROM.
 * An ESP32 has instructions for nearly all of it. Floats are passed as their bits. */
#include <stdint.h>

#define ROUTINE __attribute__((used))
#define SIGN 0x80000000u
#define INFINITE 0x7F800000u
#define NOT_A_NUMBER 0x7FC00000u

uint64_t __udivmoddi4(uint64_t, uint64_t, uint64_t *);
int64_t __divmoddi4(int64_t, int64_t, int64_t *);
uint32_t __floatdisf(int64_t);
uint64_t __fixunssfdi(uint32_t);

ROUTINE uint64_t __umulsidi3(uint32_t a, uint32_t b)
{
    const uint32_t low = (a & 0xFFFF) * (b & 0xFFFF), first = (a >> 16) * (b & 0xFFFF) + (low >> 16);
    const uint32_t second = (a & 0xFFFF) * (b >> 16) + (first & 0xFFFF);
    const uint32_t high = (a >> 16) * (b >> 16) + (first >> 16) + (second >> 16);
    return (uint64_t)high << 32 | a * b;
}

ROUTINE uint64_t __muldi3(uint64_t a, uint64_t b)
{
    const uint32_t across = (uint32_t)a * (uint32_t)(b >> 32) + (uint32_t)(a >> 32) * (uint32_t)b;
    return __umulsidi3((uint32_t)a, (uint32_t)b) + ((uint64_t)across << 32);
}

ROUTINE uint32_t __udivsi3(uint32_t a, uint32_t b)
{
    uint32_t quotient = 0;
    for (int bit = a < b ? -1 : __builtin_clz(b) - __builtin_clz(a); bit >= 0; bit--) {
        if (a >= b << bit) {
            a -= b << bit;
            quotient |= 1u << bit;
        }
    }
    return quotient;
}

ROUTINE uint32_t __umodsi3(uint32_t a, uint32_t b) { return a - b * __udivsi3(a, b); }

ROUTINE uint32_t __divsi3(uint32_t a, uint32_t b)
{
    const uint32_t quotient = __udivsi3(a & SIGN ? -a : a, b & SIGN ? -b : b);
    return (a ^ b) & SIGN ? -quotient : quotient;
}

ROUTINE uint64_t __udivdi3(uint64_t a, uint64_t b) { return __udivmoddi4(a, b, &a); }
ROUTINE int64_t __divdi3(int64_t a, int64_t b) { return __divmoddi4(a, b, &a); }
ROUTINE uint64_t __umoddi3(uint64_t a, uint64_t b) { return a - b * __udivdi3(a, b); }
ROUTINE uint32_t __floatsisf(int32_t whole) { return __floatdisf(whole); }
ROUTINE uint32_t __floatunsisf(uint32_t whole) { return __floatdisf(whole); }
ROUTINE uint32_t __fixunssfsi(uint32_t x) { return (uint32_t)__fixunssfdi(x); }

/* A finite float is digits * 2^(exponent - 150). */
static int exponent_of(uint32_t x) { return x & INFINITE ? (int)(x >> 23 & 0xFF) : 1; }
static uint32_t digits_of(uint32_t x) { return (x & 0x7FFFFF) | (x & INFINITE ? 0x800000 : 0); }

/* The float nearest to digits * 2^(exponent - 150), ties to even. The digits are below 2^62. */
static uint32_t rounded(uint32_t sign, uint64_t digits, int exponent)
{
    int shift = digits ? 40 - __builtin_clzll(digits) : 63;
    shift = exponent + shift < 1 ? 1 - exponent : shift;
    if (shift > 62) {
        return sign;
    }
    if (exponent + shift > 254) {
        return sign | INFINITE;
    }
    if (shift > 0) {
        digits = (digits + (1ull << (shift - 1)) - 1 + (digits >> shift & 1)) >> shift;
    } else {
        digits <<= -shift;
    }
    return sign | (((uint32_t)(exponent + shift - 1) << 23) + (uint32_t)digits);
}

ROUTINE uint32_t __mulsf3(uint32_t a, uint32_t b)
{
    const uint32_t sign = (a ^ b) & SIGN, left = a & ~SIGN, right = b & ~SIGN;
    if (left >= INFINITE || right >= INFINITE) {
        return left > INFINITE || right > INFINITE || !left || !right ? NOT_A_NUMBER : sign | INFINITE;
    }
    return rounded(sign, __umulsidi3(digits_of(a), digits_of(b)), exponent_of(a) + exponent_of(b) - 150);
}

ROUTINE uint32_t __addsf3(uint32_t a, uint32_t b)
{
    const uint32_t large = (a & ~SIGN) < (b & ~SIGN) ? b : a, small = a ^ b ^ large;
    const int gap = exponent_of(large) - exponent_of(small);
    uint64_t digits;
    if ((large & INFINITE) == INFINITE) {
        return (a ^ b) == SIGN ? NOT_A_NUMBER : large;
    }
    if ((a ^ b) == SIGN) {
        return 0;
    }
    if (gap > 30) {
        return large;
    }
    digits = (uint64_t)digits_of(large) << gap;
    digits = (a ^ b) & SIGN ? digits - digits_of(small) : digits + digits_of(small);
    return rounded(large & SIGN, digits, exponent_of(small));
}

ROUTINE uint32_t __subsf3(uint32_t a, uint32_t b) { return __addsf3(a, b ^ SIGN); }
