/* Steps through the outer axes of two strided tensors at once. */
#ifndef OPQ_CORE_AXES_H
#define OPQ_CORE_AXES_H

#include "core/base.h"

#define OPQ_MOST_AXES 10

/* `axes` has three numbers for each axis, innermost first: its length, and how far each tensor moves
 * when it advances and the axes before it rewind. A zero ends the list. */
OPQ_INLINE void opq_axes_start(const int32_t *axes, int32_t *left)
{
    for (; *axes; axes += 3) {
        *left++ = *axes;
    }
}

/* Returns the axis that advanced, or NULL after the last position. */
OPQ_INLINE const int32_t *opq_axes_next(const int32_t *axes, int32_t *left)
{
    for (; *axes; axes += 3, left++) {
        if (--*left) {
            return axes;
        }
        *left = *axes;
    }
    return NULL;
}

#endif
