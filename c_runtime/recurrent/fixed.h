/* Integer recurrent layers. Gates' inputs have 12 bits below the point, their outputs 15, and a cell 16. */
#ifndef OPQ_RECURRENT_FIXED_H
#define OPQ_RECURRENT_FIXED_H

#include "recurrent/dot.h"
#include "core/scaling.h"

/* A tensor that is read or written at the kernel's own scale. */
typedef struct {
    opq_operand_t at;
    opq_term_t term;
    uint8_t shift, bytes;
} opq_scaled_t;

typedef struct {
    opq_rows_t rows;
    opq_scaled_t projected, first_hidden, sequence;
    const int16_t *tanh; /* at every 1/32 from 0 to 6 */
    opq_state_dot_t *dot;
    uint32_t hidden;  /* scratch: two vectors of state, then a GRU's reset state or an LSTM's cells */
    uint32_t decoded; /* scratch for a row, if `dot` needs it */
    uint32_t steps, batch;
    uint32_t mask;      /* [steps, batch] */
    int16_t mask_half;  /* a step runs if its mask is above this */
    uint8_t mask_bytes; /* of an element, or 0 if there is no mask */
    uint8_t reverse;
    uint8_t hidden_shift; /* the state has 15 bits below the point, less these */
} opq_recurrent_t;

/* x has 13 bits below the point. */
OPQ_FUNCTION int32_t opq_tanh_q15(const int16_t *table, int32_t x)
{
    const int32_t magnitude = opq_min(x < 0 ? -x : x, 6 * 8192 - 1);
    const int16_t *knot = table + (magnitude >> 8);
    const int32_t value = knot[0] + (((knot[1] - knot[0]) * (magnitude & 255) + 128) >> 8);
    return x < 0 ? -value : value;
}

OPQ_INLINE int32_t opq_gate(const opq_recurrent_t *layer, int32_t x)
{
    return (opq_tanh_q15(layer->tanh, x) + 32768) >> 1;
}

OPQ_INLINE int32_t opq_candidate(const opq_recurrent_t *layer, int32_t x)
{
    return opq_tanh_q15(layer->tanh, 2 * opq_saturate(x, 2));
}

OPQ_INLINE int32_t opq_rounded(int32_t x, int32_t shift) { return (x + ((int32_t)1 << shift >> 1)) >> shift; }

OPQ_FUNCTION int32_t opq_read_scaled(const opq_scaled_t *tensor, void *arena, uint32_t index)
{
    const int32_t wide = opq_load_wide(opq_operand(&tensor->at, arena), (int32_t)index, tensor->bytes);
    return opq_term(&tensor->term, wide) >> tensor->shift;
}

OPQ_INLINE void opq_write_saturated(void *y, uint32_t index, int32_t x, int bytes)
{
    opq_store(y, index, opq_saturate(x, bytes), bytes);
}

OPQ_INLINE uint32_t opq_padded_units(const opq_recurrent_t *layer) { return (layer->rows.columns + 7) & ~7u; }

OPQ_INLINE void *opq_state_vector(const opq_recurrent_t *layer, void *arena, uint32_t index)
{
    return opq_at(arena, layer->hidden + 2 * index * opq_padded_units(layer));
}

/* A row of the recurrent matrix times the state, with its bias. */
OPQ_FUNCTION int32_t opq_recall(const opq_recurrent_t *layer, void *arena, uint32_t row,
                                const opq_i16_t *state)
{
    int64_t sum;
    layer->dot(&layer->rows, row, state, opq_at(arena, layer->decoded), &sum);
    return opq_rescale_row(&layer->rows, row, sum);
}

/* Fills all three vectors, since each must end in zeros. */
OPQ_INLINE void opq_start_hidden(const opq_recurrent_t *layer, void *arena, uint32_t item)
{
    const uint32_t units = layer->rows.columns, padded = opq_padded_units(layer);
    opq_i16_t *state = opq_state_vector(layer, arena, 0);
    for (uint32_t unit = 0; unit < padded; unit++) {
        int32_t value = unit < units ? opq_read_scaled(&layer->first_hidden, arena, item * units + unit) : 0;
        OPQ_HIDE(value);
        state[unit] = state[padded + unit] = state[2 * padded + unit] = (int16_t)opq_saturate(value, 2);
    }
}

/* Which of the [time, batch] vectors a turn reads and writes. */
OPQ_INLINE uint32_t opq_moment(const opq_recurrent_t *layer, uint32_t turn, uint32_t item)
{
    return (layer->reverse ? layer->steps - 1 - turn : turn) * layer->batch + item;
}

OPQ_INLINE void opq_emit(const opq_scaled_t *sequence, void *arena, uint32_t index, int32_t state)
{
    const int32_t value = opq_term(&sequence->term, state) >> sequence->shift;
    opq_write_saturated(opq_at(arena, sequence->at.offset), index, value, sequence->bytes);
}

/* If a step is masked, passes the state on and says so. */
OPQ_FUNCTION int opq_skips(const opq_recurrent_t *layer, void *arena, uint32_t moment,
                           const opq_i16_t *hidden, opq_i16_t *next)
{
    if (opq_load(opq_at(arena, layer->mask), moment, layer->mask_bytes) > layer->mask_half) return 0;
    for (uint32_t unit = 0; unit < layer->rows.columns; unit++) {
        next[unit] = hidden[unit];
        opq_emit(&layer->sequence, arena, layer->rows.columns * moment + unit, next[unit]);
    }
    return 1;
}

typedef struct {
    opq_recurrent_t layer;
    opq_scaled_t first_cell;
    int32_t cell_clip;
    uint32_t last_cell;
    int32_t last_reach, last_gain; /* the last cell is clamped, then multiplied to fill 32 bits */
    opq_factor_t last_factor;
    uint8_t last_bytes;
} opq_lstm_t;

OPQ_INLINE void opq_lstm(const opq_lstm_t *step, void *arena)
{
    const opq_recurrent_t *layer = &step->layer;
    const uint32_t units = layer->rows.columns;
    opq_i32_t *cells = opq_state_vector(layer, arena, 2);
    for (uint32_t item = 0; item < layer->batch; item++) {
        opq_start_hidden(layer, arena, item);
        for (uint32_t unit = 0; unit < units; unit++)
            cells[unit] = opq_read_scaled(&step->first_cell, arena, item * units + unit);
        for (uint32_t turn = 0; turn < layer->steps; turn++) {
            const uint32_t moment = opq_moment(layer, turn, item);
            const opq_i16_t *hidden = opq_state_vector(layer, arena, turn & 1);
            opq_i16_t *next = opq_state_vector(layer, arena, ~turn & 1);
            if (layer->mask_bytes && opq_skips(layer, arena, moment, hidden, next)) continue;
            for (uint32_t unit = 0; unit < units; unit++) {
                int32_t gates[4];
                for (uint32_t gate = 0, row = unit; gate < 4; gate++, row += units) {
                    const int32_t sum = opq_read_scaled(&layer->projected, arena, 4 * units * moment + row) +
                                        opq_recall(layer, arena, row, hidden);
                    gates[gate] = gate == 2 ? opq_candidate(layer, sum) : opq_gate(layer, sum);
                }
                const int32_t cell =
                    opq_scale_high(2 * cells[unit], gates[1]) + opq_rounded(gates[0] * gates[2], 14);
                cells[unit] = opq_max(-step->cell_clip, opq_min(cell, step->cell_clip));
                const int32_t shown = opq_tanh_q15(layer->tanh, opq_rounded(cells[unit], 3));
                next[unit] = (int16_t)opq_rounded(gates[3] * shown, 15 + layer->hidden_shift);
                opq_emit(&layer->sequence, arena, units * moment + unit, next[unit]);
            }
        }
        for (uint32_t unit = 0; unit < units; unit++) {
            const opq_factor_t *factor = &step->last_factor;
            const int32_t cell = opq_max(-step->last_reach, opq_min(cells[unit], step->last_reach));
            const int32_t value =
                opq_factor(cell * step->last_gain, factor->multiplier, factor->shift, factor->zero);
            opq_write_saturated(opq_at(arena, step->last_cell), item * units + unit, value, step->last_bytes);
        }
    }
}

OPQ_FUNCTION int32_t opq_gru_gate(const opq_recurrent_t *layer, void *arena, uint32_t start, uint32_t row,
                                  const opq_i16_t *hidden)
{
    return opq_gate(layer, opq_read_scaled(&layer->projected, arena, start + row) +
                               opq_recall(layer, arena, row, hidden));
}

OPQ_INLINE void opq_gru(const opq_recurrent_t *layer, void *arena, int linear_before_reset)
{
    const uint32_t units = layer->rows.columns;
    opq_i16_t *reset = opq_state_vector(layer, arena, 2);
    for (uint32_t item = 0; item < layer->batch; item++) {
        opq_start_hidden(layer, arena, item);
        for (uint32_t turn = 0; turn < layer->steps; turn++) {
            const uint32_t moment = opq_moment(layer, turn, item), start = 3 * units * moment;
            const opq_i16_t *hidden = opq_state_vector(layer, arena, turn & 1);
            opq_i16_t *next = opq_state_vector(layer, arena, ~turn & 1);
            if (layer->mask_bytes && opq_skips(layer, arena, moment, hidden, next)) continue;
            for (uint32_t unit = 0; unit < units; unit++) {
                const int32_t r = opq_gru_gate(layer, arena, start, units + unit, hidden);
                reset[unit] = (int16_t)(linear_before_reset ? r : opq_rounded(r * hidden[unit], 15));
            }
            for (uint32_t unit = 0, row = 2 * units; unit < units; unit++, row++) {
                int32_t sum = opq_recall(layer, arena, row, linear_before_reset ? hidden : reset);
                if (linear_before_reset) sum = 2 * opq_scale_high(sum, reset[unit]) + 1;
                sum += opq_read_scaled(&layer->projected, arena, start + row);
                const int32_t n = opq_rounded(opq_candidate(layer, sum), layer->hidden_shift);
                const int32_t z = opq_gru_gate(layer, arena, start, unit, hidden);
                next[unit] = (int16_t)(n + opq_rounded(z * (hidden[unit] - n), 15));
                opq_emit(&layer->sequence, arena, units * moment + unit, next[unit]);
            }
        }
    }
}

/* With a ReLU, the sums have the scale of the state. */
OPQ_INLINE void opq_rnn(const opq_recurrent_t *layer, void *arena, int is_relu)
{
    const uint32_t units = layer->rows.columns;
    for (uint32_t item = 0; item < layer->batch; item++) {
        opq_start_hidden(layer, arena, item);
        for (uint32_t turn = 0; turn < layer->steps; turn++) {
            const uint32_t moment = opq_moment(layer, turn, item);
            const opq_i16_t *hidden = opq_state_vector(layer, arena, turn & 1);
            opq_i16_t *next = opq_state_vector(layer, arena, ~turn & 1);
            if (layer->mask_bytes && opq_skips(layer, arena, moment, hidden, next)) continue;
            for (uint32_t unit = 0; unit < units; unit++) {
                const int32_t sum = opq_read_scaled(&layer->projected, arena, units * moment + unit) +
                                    opq_recall(layer, arena, unit, hidden);
                next[unit] = (int16_t)(is_relu ? opq_saturate(opq_max(sum, 0), 2)
                                               : opq_rounded(opq_candidate(layer, sum), layer->hidden_shift));
                opq_emit(&layer->sequence, arena, units * moment + unit, next[unit]);
            }
        }
    }
}

#endif
