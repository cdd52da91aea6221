/* Float recurrent layers. The state is the vector of the output sequence that was written last. */
#ifndef OPQ_RECURRENT_FLOATING_H
#define OPQ_RECURRENT_FLOATING_H

#include "core/float_math.h"
#include "weights/rows_float.h"

typedef struct {
    opq_float_rows_t rows;
    opq_operand_t projected, first_hidden;
    uint32_t sequence;
    uint32_t spare;         /* scratch for a GRU's reset state */
    uint32_t decoded, kept; /* scratch for `kept` rows that are decoded once, and one for the others */
    uint32_t steps, batch;
    uint32_t mask;      /* [steps, batch]: a step runs if its value is above a half */
    uint8_t mask_bytes; /* of an element, or 0 if there is no mask */
    uint8_t reverse;
} opq_recurrent_float_t;

OPQ_INLINE void opq_keep_float_rows(const opq_recurrent_float_t *layer, void *arena)
{
    opq_f32_t *decoded = opq_at(arena, layer->decoded);
    for (uint32_t row = 0; row < layer->kept; row++)
        opq_decode_float_row(&layer->rows, row, decoded + row * layer->rows.columns);
}

/* A row of the recurrent matrix times the state, with its bias. */
OPQ_FUNCTION float opq_recallf(const opq_recurrent_float_t *layer, void *arena, uint32_t row,
                               const opq_f32_t *state)
{
    const uint32_t slot = row < layer->kept ? row : layer->kept;
    opq_f32_t *decoded = opq_at(arena, layer->decoded + 4 * slot * layer->rows.columns);
    const opq_f32_t *weights = row < layer->kept ? decoded : opq_decode_float_row(&layer->rows, row, decoded);
    return opq_dot_float_row(&layer->rows, row, weights, state);
}

/* Where a turn's vector starts in the output sequence. */
OPQ_INLINE uint32_t opq_float_moment(const opq_recurrent_float_t *layer, uint32_t turn, uint32_t item)
{
    return ((layer->reverse ? layer->steps - 1 - turn : turn) * layer->batch + item) * layer->rows.columns;
}

OPQ_INLINE int opq_is_masked(const opq_recurrent_float_t *layer, void *arena, uint32_t moment)
{
    const opq_f32_t *mask = opq_at(arena, layer->mask);
    return layer->mask_bytes && !(mask[moment / layer->rows.columns] > 0.5f);
}

typedef struct {
    opq_recurrent_float_t layer;
    opq_operand_t first_cell;
    uint32_t last_cell;
    float cell_clip;
} opq_lstm_float_t;

OPQ_INLINE void opq_lstm_float(const opq_lstm_float_t *step, void *arena)
{
    const opq_recurrent_float_t *layer = &step->layer;
    const uint32_t units = layer->rows.columns;
    const opq_f32_t *projected = opq_operand(&layer->projected, arena);
    opq_keep_float_rows(layer, arena);
    for (uint32_t item = 0; item < layer->batch; item++) {
        const opq_f32_t *hidden = (const opq_f32_t *)opq_operand(&layer->first_hidden, arena) + item * units;
        const opq_f32_t *cells = (const opq_f32_t *)opq_operand(&step->first_cell, arena) + item * units;
        opq_f32_t *next_cells = opq_at(arena, step->last_cell + 4 * item * units);
        for (uint32_t turn = 0; turn < layer->steps; turn++) {
            const uint32_t moment = opq_float_moment(layer, turn, item);
            opq_f32_t *next = opq_at(arena, layer->sequence + 4 * moment);
            const int is_masked = opq_is_masked(layer, arena, moment);
            for (uint32_t unit = 0; unit < units; unit++) {
                if (is_masked) {
                    next[unit] = hidden[unit], next_cells[unit] = cells[unit];
                    OPQ_HIDE(unit);
                    continue;
                }
                float gates[4];
                for (uint32_t gate = 0, row = unit; gate < 4; gate++, row += units) {
                    const float sum = projected[4 * moment + row] + opq_recallf(layer, arena, row, hidden);
                    gates[gate] = gate == 2 ? opq_tanhf(sum) : opq_sigmoidf(sum);
                }
                const float cell = opq_product(gates[1], cells[unit]) + opq_product(gates[0], gates[2]);
                next_cells[unit] = opq_clampf(cell, -step->cell_clip, step->cell_clip);
                next[unit] = gates[3] * opq_tanhf(next_cells[unit]);
            }
            hidden = next, cells = next_cells;
        }
    }
}

OPQ_INLINE void opq_gru_float(const opq_recurrent_float_t *layer, void *arena, int linear_before_reset)
{
    const uint32_t units = layer->rows.columns;
    opq_f32_t *reset = opq_at(arena, layer->spare);
    opq_keep_float_rows(layer, arena);
    for (uint32_t item = 0; item < layer->batch; item++) {
        const opq_f32_t *hidden = (const opq_f32_t *)opq_operand(&layer->first_hidden, arena) + item * units;
        for (uint32_t turn = 0; turn < layer->steps; turn++) {
            const uint32_t moment = opq_float_moment(layer, turn, item);
            const opq_f32_t *projected =
                (const opq_f32_t *)opq_operand(&layer->projected, arena) + 3 * moment;
            opq_f32_t *next = opq_at(arena, layer->sequence + 4 * moment);
            const int is_masked = opq_is_masked(layer, arena, moment);
            for (uint32_t unit = 0, row = units; unit < units; unit++, row++) {
                const float r = opq_sigmoidf(projected[row] + opq_recallf(layer, arena, row, hidden));
                reset[unit] = linear_before_reset ? r : r * hidden[unit];
            }
            for (uint32_t unit = 0, row = 2 * units; unit < units; unit++, row++) {
                const float recalled = opq_recallf(layer, arena, row, linear_before_reset ? hidden : reset);
                const float n = opq_tanhf(
                    projected[row] + (linear_before_reset ? opq_product(reset[unit], recalled) : recalled));
                const float z = opq_sigmoidf(projected[unit] + opq_recallf(layer, arena, unit, hidden));
                next[unit] = is_masked ? hidden[unit] : n + opq_product(z, hidden[unit] - n);
            }
            hidden = next;
        }
    }
}

OPQ_INLINE void opq_rnn_float(const opq_recurrent_float_t *layer, void *arena, int is_relu)
{
    const uint32_t units = layer->rows.columns;
    const opq_f32_t *projected = opq_operand(&layer->projected, arena);
    opq_keep_float_rows(layer, arena);
    for (uint32_t item = 0; item < layer->batch; item++) {
        const opq_f32_t *hidden = (const opq_f32_t *)opq_operand(&layer->first_hidden, arena) + item * units;
        for (uint32_t turn = 0; turn < layer->steps; turn++) {
            const uint32_t moment = opq_float_moment(layer, turn, item);
            const int is_masked = opq_is_masked(layer, arena, moment);
            opq_f32_t *next = opq_at(arena, layer->sequence + 4 * moment);
            for (uint32_t unit = 0; unit < units; unit++) {
                const float sum = projected[moment + unit] + opq_recallf(layer, arena, unit, hidden);
                next[unit] = is_masked ? hidden[unit] : !is_relu ? opq_tanhf(sum) : sum < 0 ? 0 : sum;
            }
            hidden = next;
        }
    }
}

#endif
