#ifndef OPQ_TENSORS_TYPE_H
#define OPQ_TENSORS_TYPE_H

#include <stdint.h>

/* A matrix in format 1: weight = levels[code] * scale or, where there are zeros, (code - zero) * scale. */
typedef struct {
    uint32_t rows, columns;
    uint32_t group_size;          /* weights that share a scale; `columns` if the whole row does */
    const uint8_t *codes;         /* least significant bit first; each row starts on a new byte */
    const int16_t *levels;        /* one for each code */
    const float *scales;          /* one for the tensor, or one for each row */
    const uint16_t *group_scales; /* NULL, or a normal float16 for each group, times scales[0] */
    const int16_t *zeros;         /* NULL, or one for each scale or group scale */
    const float *values;          /* the weights themselves, if bits is 32 */
    int16_t exponent;             /* integer results count units of 2^exponent */
    uint8_t shift;                /* the further fraction bits of their sums */
    uint8_t bits;                 /* 2 to 8, or 32 */
    uint8_t has_one_scale;        /* whether scales[0] serves every row */
} opq_tensor_t;

#endif
