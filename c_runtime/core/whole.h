/* A float as an index, with no floating-point instruction. */
#ifndef OPQ_CORE_WHOLE_H
#define OPQ_CORE_WHOLE_H

#include "core/base.h"

/* Drops the fraction of the float that has these bits, and saturates at 2^30. NaN gives 0. */
OPQ_INLINE int32_t opq_whole_part(uint32_t bits)
{
    const uint32_t magnitude = bits & 0x7FFFFFFFu, exponent = magnitude >> 23;
    if (exponent < 127 || magnitude > 0x7F800000u) {
        return 0;
    }
    const int32_t whole =
        exponent >= 157 ? 0x40000000 : (int32_t)((bits << 8 | 0x80000000u) >> (158 - exponent));
    return bits >> 31 ? -whole : whole;
}

#endif
