/* Float recurrent layers. The state is the vector of the output sequence that was written last. */
#ifndef OPQ_RECURRENT_FLOATING_H
#define OPQ_RECURRENT_FLOATING_H

#include "core/float_math.h"
#include "dense/floating.h"
#include "weights/rows_float.h"

typedef struct {
    opq_float_matrix_t matrix;
    opq_float_rows_of_t *rows_of;
    opq_operand_t projected, first_hidden;
    uint32_t sequence;
    uint32_t recalled; /* scratch for every row's product, then a GRU's reset state */
    uint32_t units, steps, batch;
    uint32_t mask;      /* [steps, batch]: a step runs if its value is above a half */
    uint8_t mask_bytes; /* of an element, or 0 if there is no mask */
    uint8_t reverse;
    /* Where `rows_of` is NULL, the weights are in `rows`, and `decoded` is scratch for one of those. */
    void (*general)(const opq_float_rows_t *rows, uint32_t first, uint32_t end, const opq_f32_t *state,
                    opq_f32_t *out, opq_f32_t *decoded);
    opq_float_rows_t rows;
    uint32_t decoded;
} opq_recurrent_float_t;

OPQ_FUNCTION void opq_recall_general_rows(const opq_float_rows_t *rows, uint32_t first, uint32_t end,
                                          const opq_f32_t *state, opq_f32_t *out, opq_f32_t *decoded)
{
    for (uint32_t row = first; row < end; row++) {
        out[row] = opq_dot_float_row(rows, row, opq_decode_float_row(rows, row, decoded), state);
    }
}

/* The rows of gates `first` to `end` - 1 times the state, with their biases. Returns the place of row 0. */
OPQ_INLINE opq_f32_t *opq_recallf(const opq_recurrent_float_t *layer, void *arena, uint32_t first,
                                  uint32_t end, const opq_f32_t *state)
{
    opq_f32_t *const out = opq_at(arena, layer->recalled);
    if (layer->rows_of) {
        layer->rows_of(&layer->matrix, first * layer->units, end * layer->units, state, out);
    } else {
        layer->general(&layer->rows, first * layer->units, end * layer->units, state, out,
                       opq_at(arena, layer->decoded));
    }
    return out;
}

/* Where a turn's vector starts in the output sequence. */
OPQ_INLINE uint32_t opq_float_moment(const opq_recurrent_float_t *layer, uint32_t turn, uint32_t item)
{
    return ((layer->reverse ? layer->steps - 1 - turn : turn) * layer->batch + item) * layer->units;
}

OPQ_INLINE int opq_is_masked(const opq_recurrent_float_t *layer, void *arena, uint32_t moment)
{
    const opq_f32_t *mask = opq_at(arena, layer->mask);
    return layer->mask_bytes && !(mask[moment / layer->units] > 0.5f);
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
    const uint32_t units = layer->units;
    const opq_f32_t *projected = opq_operand(&layer->projected, arena);
    for (uint32_t item = 0; item < layer->batch; item++) {
        const opq_f32_t *hidden = (const opq_f32_t *)opq_operand(&layer->first_hidden, arena) + item * units;
        const opq_f32_t *cells = (const opq_f32_t *)opq_operand(&step->first_cell, arena) + item * units;
        opq_f32_t *next_cells = opq_at(arena, step->last_cell + 4 * item * units);
        for (uint32_t turn = 0; turn < layer->steps; turn++) {
            const uint32_t moment = opq_float_moment(layer, turn, item);
            opq_f32_t *next = opq_at(arena, layer->sequence + 4 * moment);
            const int is_masked = opq_is_masked(layer, arena, moment);
            const opq_f32_t *const recalled = opq_recallf(layer, arena, 0, 4, hidden);
            for (uint32_t unit = 0; unit < units; unit++) {
                if (is_masked) {
                    next[unit] = hidden[unit];
                    next_cells[unit] = cells[unit];
                    OPQ_HIDE(unit);
                    continue;
                }
                float gates[4];
                for (uint32_t gate = 0, row = unit; gate < 4; gate++, row += units) {
                    const float sum = projected[4 * moment + row] + recalled[row];
                    gates[gate] = gate == 2 ? opq_tanhf(sum) : opq_sigmoidf(sum);
                }
                const float cell = opq_product(gates[1], cells[unit]) + opq_product(gates[0], gates[2]);
                next_cells[unit] = opq_clampf(cell, -step->cell_clip, step->cell_clip);
                next[unit] = gates[3] * opq_tanhf(next_cells[unit]);
            }
            hidden = next;
            cells = next_cells;
        }
    }
}

OPQ_INLINE void opq_gru_float(const opq_recurrent_float_t *layer, void *arena, int linear_before_reset)
{
    const uint32_t units = layer->units;
    for (uint32_t item = 0; item < layer->batch; item++) {
        const opq_f32_t *hidden = (const opq_f32_t *)opq_operand(&layer->first_hidden, arena) + item * units;
        for (uint32_t turn = 0; turn < layer->steps; turn++) {
            const uint32_t moment = opq_float_moment(layer, turn, item);
            const opq_f32_t *projected =
                (const opq_f32_t *)opq_operand(&layer->projected, arena) + 3 * moment;
            opq_f32_t *next = opq_at(arena, layer->sequence + 4 * moment);
            const int is_masked = opq_is_masked(layer, arena, moment);
            opq_f32_t *const recalled = opq_recallf(layer, arena, 0, 2, hidden), *const reset =
                                                                                     recalled + 3 * units;
            for (uint32_t unit = 0, row = units; unit < units; unit++, row++) {
                const float r = opq_sigmoidf(projected[row] + recalled[row]);
                reset[unit] = linear_before_reset ? r : r * hidden[unit];
            }
            opq_recallf(layer, arena, 2, 3, linear_before_reset ? hidden : reset);
            for (uint32_t unit = 0, row = 2 * units; unit < units; unit++, row++) {
                const float n =
                    opq_tanhf(projected[row] + (linear_before_reset ? opq_product(reset[unit], recalled[row])
                                                                    : recalled[row]));
                const float z = opq_sigmoidf(projected[unit] + recalled[unit]);
                next[unit] = is_masked ? hidden[unit] : n + opq_product(z, hidden[unit] - n);
            }
            hidden = next;
        }
    }
}

OPQ_INLINE void opq_rnn_float(const opq_recurrent_float_t *layer, void *arena, int is_relu)
{
    const uint32_t units = layer->units;
    const opq_f32_t *projected = opq_operand(&layer->projected, arena);
    for (uint32_t item = 0; item < layer->batch; item++) {
        const opq_f32_t *hidden = (const opq_f32_t *)opq_operand(&layer->first_hidden, arena) + item * units;
        for (uint32_t turn = 0; turn < layer->steps; turn++) {
            const uint32_t moment = opq_float_moment(layer, turn, item);
            const int is_masked = opq_is_masked(layer, arena, moment);
            opq_f32_t *next = opq_at(arena, layer->sequence + 4 * moment);
            const opq_f32_t *const recalled = opq_recallf(layer, arena, 0, 1, hidden);
            for (uint32_t unit = 0; unit < units; unit++) {
                const float sum = projected[moment + unit] + recalled[unit];
                next[unit] = is_masked ? hidden[unit] : !is_relu ? opq_tanhf(sum) : sum < 0 ? 0 : sum;
            }
            hidden = next;
        }
    }
}

#endif
