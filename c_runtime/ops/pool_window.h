/* Moves a pooling window over channels-last images. Positions and distances count elements. */
#ifndef OPQ_OPS_POOL_WINDOW_H
#define OPQ_OPS_POOL_WINDOW_H

#include "core/bytes.h"

/* What is known of every window: nothing; that it is inside the image; that it also has two rows of two
 * taps; or that it is the only one, and a single row. */
enum { OPQ_POOL_BORDERED, OPQ_POOL_INSIDE, OPQ_POOL_QUAD, OPQ_POOL_WHOLE };

typedef struct {
    int32_t start, stop, stride; /* of the windows; the start is negative with padding */
    int32_t taps, tap_step;
    int32_t extent; /* of the image */
} opq_pool_axis_t;

typedef struct {
    uint32_t x, y;
    int32_t channels, size; /* the size of all the images together */
    opq_pool_axis_t down, across;
} opq_pool_t;

typedef struct {
    int32_t image, top, left;
} opq_pool_cursor_t;

/* The part of a window that is inside the image. */
typedef struct {
    int32_t first, rows, columns, row_step, column_step;
} opq_pool_taps_t;

OPQ_INLINE void opq_pool_start(opq_pool_cursor_t *at, const opq_pool_t *pool, int form)
{
    at->image = 0;
    at->top = form == OPQ_POOL_BORDERED ? pool->down.start : 0;
    at->left = form == OPQ_POOL_BORDERED ? pool->across.start : 0;
}

/* Returns zero after the last window. */
OPQ_INLINE int opq_pool_next(opq_pool_cursor_t *at, const opq_pool_t *pool, int form)
{
    if (form != OPQ_POOL_WHOLE) {
        if ((at->left += pool->across.stride) != pool->across.stop) {
            return 1;
        }
        at->left = pool->across.start;
        if ((at->top += pool->down.stride) != pool->down.stop) {
            return 1;
        }
        at->top = pool->down.start;
    }
    return (at->image += pool->down.extent) != pool->size;
}

/* How many taps from `*first` lie in [low, high). Moves `*first` to the first of them. */
OPQ_INLINE int32_t opq_pool_clip(const opq_pool_axis_t *axis, int32_t *first, int32_t low, int32_t high)
{
    int32_t taps = axis->taps;
    /* Were `taps` not hidden, a compiler could count these rounds with a division. */
    for (; *first < low && taps; taps--, *first += axis->tap_step) {
        OPQ_HIDE(taps);
    }
    for (; *first + (taps - 1) * axis->tap_step >= high && taps; taps--) {
        OPQ_HIDE(taps);
    }
    return taps;
}

OPQ_INLINE void opq_pool_locate(opq_pool_taps_t *taps, const opq_pool_cursor_t *at, const opq_pool_t *pool,
                                int form)
{
    int32_t top = at->top, left = at->left;
    taps->rows = form == OPQ_POOL_WHOLE ? 1 : form == OPQ_POOL_QUAD ? 2 : pool->down.taps;
    taps->columns = form == OPQ_POOL_QUAD ? 2 : pool->across.taps;
    if (form == OPQ_POOL_BORDERED) {
        taps->rows = opq_pool_clip(&pool->down, &top, 0, pool->down.extent);
        taps->columns = opq_pool_clip(&pool->across, &left, 0, pool->across.extent);
        if (!taps->rows || !taps->columns) {
            taps->rows = top = left = 0;
        }
    }
    taps->first = at->image + top + left;
    taps->row_step = pool->down.tap_step;
    taps->column_step = pool->across.tap_step;
}

/* Only clang needs these, and they cost GCC registers. */
#ifdef __clang__
#define OPQ_POOL_HIDE(value) OPQ_HIDE(value)
#else
#define OPQ_POOL_HIDE(value) (void)0
#endif

/* Runs `statement` with `tap` set to each tap's distance from the first, row by row. */
#define OPQ_POOL_EACH_TAP(taps, form, statement)                                                             \
    do {                                                                                                     \
        int32_t tap = 0;                                                                                     \
        if (form == OPQ_POOL_QUAD) {                                                                         \
            statement;                                                                                       \
            tap = (taps)->column_step;                                                                       \
            statement;                                                                                       \
            tap = (taps)->row_step;                                                                          \
            statement;                                                                                       \
            tap += (taps)->column_step;                                                                      \
            statement;                                                                                       \
            break;                                                                                           \
        }                                                                                                    \
        const int32_t row_length = (taps)->columns * (taps)->column_step;                                    \
        for (int32_t row = (taps)->rows; row; row--, tap += (taps)->row_step - row_length) {                 \
            const int32_t row_end = tap + row_length;                                                        \
            do {                                                                                             \
                statement;                                                                                   \
                OPQ_POOL_HIDE(tap); /* or the rounds are counted with a division */                          \
            } while ((tap += (taps)->column_step) != row_end);                                               \
        }                                                                                                    \
    } while (0)

/* The image with the padding that counts in an average. */
typedef struct {
    int32_t top, left, bottom, right;
} opq_pool_counted_t;

/* The rows and columns that an average divides by. */
OPQ_INLINE void opq_pool_count(int32_t *rows, int32_t *columns, const opq_pool_cursor_t *at,
                               const opq_pool_t *pool, const opq_pool_counted_t *counted)
{
    int32_t top = at->top, left = at->left;
    *rows = opq_pool_clip(&pool->down, &top, counted->top, counted->bottom);
    *columns = opq_pool_clip(&pool->across, &left, counted->left, counted->right);
}

#endif
