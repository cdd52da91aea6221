/* Integer recurrent layers, a batch of units at a time. Gates' inputs have 12 bits below the point, and a
 * cell 16. A gate is kept as t = tanh(input / 2) with 15 bits below the point, since its sigmoid is (1 + t)
 * / 2. */
#ifndef OPQ_RECURRENT_FIXED_H
#define OPQ_RECURRENT_FIXED_H

#include "dense/matrix.h"
#include "recurrent/lanes.h"
#include "weights/rows.h"

/* A tensor that is read or written at the kernel's own scale. One that is read is int16. */
typedef struct {
    opq_operand_t at;
    opq_term_t term;
    uint8_t shift, bytes;
} opq_scaled_t;

/* A row gives sum * gain + bias, and its gate's input adds projected * projected_gain / 65536. The compiler
 * keeps the first product within 2^30 and the other terms within 2^29. Each gate's rows are padded to whole
 * tiles. */
typedef struct {
    opq_matrix_t matrix;
    const int32_t *stages; /* for each tile, its rows' gains in units of 2^-32, then their biases */
    const int16_t *tanh;   /* at every 1/32 from -8 to 8 */
    opq_scaled_t first_hidden, sequence;
    opq_operand_t projected;
    int32_t projected_gain, projected_bias; /* only a row that is reset after its product needs the latter */
    uint32_t hidden,
        vector_bytes; /* scratch: two vectors of state, then an LSTM's cells or two of a GRU's gates */
    uint32_t steps, batch;
    uint32_t mask;      /* [steps, batch] */
    int16_t mask_half;  /* a step runs if its mask is above this */
    uint8_t mask_bytes; /* of an element, or 0 if there is no mask */
    uint8_t reverse;
    uint8_t candidate;    /* the gate that is tanh(input), and whose rows are stored doubled */
    uint8_t hidden_shift; /* the state has 15 bits below the point, less these */
    /* NULL, unless no micro-kernel takes the weights and they are in `rows`. */
    void (*sum_rows)(const opq_rows_t *rows, const opq_matvec_t *matvec, uint32_t row, uint32_t count,
                     uint32_t *sums);
    opq_rows_t rows;
} opq_recurrent_t;

/* The table is scratch for one row. */
OPQ_FUNCTION void opq_sum_general_rows(const opq_rows_t *rows, const opq_matvec_t *matvec, uint32_t row,
                                       uint32_t count, uint32_t *sums)
{
    uint32_t *const last_tile = sums + (count - 1) / 4 * 4;
    last_tile[1] = last_tile[2] = last_tile[3] = 0;
    for (; count; count--, row++) {
        opq_decode_row(rows, row, matvec->table);
        *sums++ = (uint32_t)opq_rescale_row(rows, row, opq_dot_row(rows, matvec->table, matvec->x));
    }
}

/* One step of one sequence. */
typedef struct {
    opq_matvec_t matvec;
    const opq_i16_t *projected, *hidden;
    opq_i16_t *next;
    uint8_t *sequence;
} opq_turn_t;

/* The table's middle, which the compiler then cannot address from its start. */
OPQ_INLINE const int16_t *opq_tanh_origin(const opq_recurrent_t *layer)
{
    const int16_t *origin = layer->tanh + 256;
    OPQ_HIDE(origin);
    return origin;
}

/* x has 13 bits below the point. */
OPQ_INLINE opq_values_t opq_tanh_q15(const int16_t *origin, opq_values_t x)
{
    const opq_values_t within = OPQ_SATURATE_LANES(x, 17);
    return opq_between_knots(origin, within >> 8, within & 255);
}

/* x times a gate. */
OPQ_INLINE opq_values_t opq_gated(opq_values_t x, opq_values_t gate)
{
    return opq_add_high((x + 1) >> 1, x, gate);
}

/* The same for at most 16 bits, rounded, and less `shift` bits, of which 16 are the gate's. */
OPQ_INLINE opq_values_t opq_gated_short(opq_values_t x, opq_values_t gate, int32_t shift)
{
    return ((x * (gate + 32768) >> (shift - 1)) + 1) >> 1;
}

enum {
    OPQ_PLAIN_GATE,
    OPQ_RESET_GATE, /* `out` starts as the gates that multiply the rows */
    OPQ_RELU_GATE   /* the rows have the scale of the state */
};

/* A gate of `count` units from `first` on, into `out`. */
OPQ_INLINE void opq_fill_gate(const opq_turn_t *turn, uint32_t gate, uint32_t first, uint32_t count,
                              opq_i16_t *out, int kind)
{
    const opq_recurrent_t *const layer = (const void *)turn->matvec.matrix;
    const uint32_t units = layer->matrix.columns, row = gate * ((units + 3) & ~3u) + first;
    uint32_t sums[OPQ_BATCH_ROWS];
    if (layer->sum_rows) {
        layer->sum_rows(&layer->rows, &turn->matvec, gate * units + first, count, sums);
    } else {
        opq_sum_rows(&turn->matvec, row, count, sums);
    }

    const uint32_t step = (uint32_t)layer->matrix.weights.step;
    const uint32_t base = (uint32_t)turn->matvec.total * (uint32_t)layer->matrix.weights.lowest;
    const int32_t *stage = layer->stages + 2 * row;
    const int32_t projected_bias = layer->projected_bias;
    const opq_values_t projected_gain =
        opq_every_lane(layer->projected_gain * (gate == layer->candidate ? 2 : 1));
    const opq_i16_t *projected = turn->projected + gate * units + first;
    const int16_t *const table = opq_tanh_origin(layer);
    const uint32_t *sum = sums, *const end = sums + count;
    do {
#if OPQ_HAS_DSP
        OPQ_UNROLL
#endif
        for (int at = 0; at < 4; at += OPQ_LANES) {
            const opq_values_t heights = opq_load_lanes(sum + at, 4),
                               input = opq_load_lanes(projected + at, 2);
            const opq_values_t gain = opq_load_lanes(stage + at, 4), bias = opq_load_lanes(stage + 4 + at, 4);
            OPQ_IN_ORDER();
            opq_values_t x =
                opq_add_long(bias, (opq_values_t)((opq_wrapping_values_t)heights * step + base), gain);
            if (kind == OPQ_RESET_GATE) {
                x = opq_gated(x, opq_load_lanes(out + at, 2)) + projected_bias;
            }
            x = opq_add_high(x, projected_gain, input);
            x = kind == OPQ_RELU_GATE ? OPQ_SATURATE_LANES(x & ~(x >> 31), 16) : opq_tanh_q15(table, x);
            opq_store_lanes(out + at, x, OPQ_LANES, 2);
            OPQ_IN_ORDER();
        }
        stage += 8;
        projected += 4;
        out += 4;
    } while ((sum += 4) < end);
}

typedef void opq_gate_t(const opq_turn_t *turn, uint32_t gate, uint32_t first, uint32_t count,
                        opq_i16_t *out);

OPQ_FUNCTION void opq_gate(const opq_turn_t *turn, uint32_t gate, uint32_t first, uint32_t count,
                           opq_i16_t *out)
{
    opq_fill_gate(turn, gate, first, count, out, OPQ_PLAIN_GATE);
}

OPQ_FUNCTION void opq_reset_gate(const opq_turn_t *turn, uint32_t gate, uint32_t first, uint32_t count,
                                 opq_i16_t *out)
{
    opq_fill_gate(turn, gate, first, count, out, OPQ_RESET_GATE);
}

OPQ_FUNCTION void opq_relu_gate(const opq_turn_t *turn, uint32_t gate, uint32_t first, uint32_t count,
                                opq_i16_t *out)
{
    opq_fill_gate(turn, gate, first, count, out, OPQ_RELU_GATE);
}

OPQ_FUNCTION void opq_recall_from(opq_turn_t *turn, const opq_i16_t *state)
{
    turn->matvec.x = state;
    turn->matvec.total = opq_total(state, turn->matvec.matrix->columns, 2);
}

OPQ_INLINE void *opq_state_vector(const opq_recurrent_t *layer, void *arena, uint32_t index)
{
    return opq_at(arena, layer->hidden + index * layer->vector_bytes);
}

/* The first state of a sequence, as values of `bytes` bytes. */
OPQ_INLINE void opq_read_state(const opq_scaled_t *tensor, void *arena, uint32_t item, uint32_t units,
                               uint8_t *to, int bytes)
{
    const opq_i16_t *from = (const opq_i16_t *)opq_operand(&tensor->at, arena) + item * units, *const end =
                                                                                                   from +
                                                                                                   units;
    const opq_values_t multiplier = opq_every_lane(tensor->term.multiplier);
    const int32_t bias = tensor->term.bias, shift = tensor->shift;
    do {
        const opq_values_t x =
            opq_add_high(opq_every_lane(bias), multiplier, opq_load_lanes(from, 2)) >> shift;
        opq_store_lanes(to, bytes == 2 ? OPQ_SATURATE_LANES(x, 16) : x, OPQ_LANES, bytes);
        to += OPQ_LANES * bytes;
    } while ((from += OPQ_LANES) < end);
}

/* Says whether the step runs. One that is masked passes the state on. */
OPQ_INLINE int opq_start_turn(opq_turn_t *turn, const opq_recurrent_t *layer, void *arena, uint32_t step,
                              uint32_t item, uint32_t gates)
{
    const uint32_t time = layer->reverse ? layer->steps - 1 - step : step;
    const uint32_t moment = time * layer->batch + item, start = moment * layer->matrix.columns;
    turn->projected = (const opq_i16_t *)opq_operand(&layer->projected, arena) + gates * start;
    turn->sequence = opq_at(arena, layer->sequence.at.offset + layer->sequence.bytes * start);
    turn->hidden = opq_state_vector(layer, arena, step & 1);
    turn->next = opq_state_vector(layer, arena, ~step & 1);
    if (layer->mask_bytes &&
        opq_load(opq_at(arena, layer->mask), moment, layer->mask_bytes) <= layer->mask_half) {
        for (uint32_t unit = 0; unit < layer->matrix.columns; unit++) {
            turn->next[unit] = turn->hidden[unit];
            OPQ_HIDE(unit);
        }
        return 0;
    }
    opq_recall_from(turn, turn->hidden);
    return 1;
}

/* Saturates to a tensor of `bytes` bytes, of which `left` values remain. */
OPQ_INLINE void opq_write_lanes(uint8_t *to, opq_values_t x, uint32_t left, int bytes)
{
    if (bytes == 1) {
        opq_store_lanes(to, OPQ_SATURATE_LANES(x, 8), left, 1);
    } else {
        opq_store_lanes(to, OPQ_SATURATE_LANES(x, 16), left, 2);
    }
}

OPQ_INLINE void opq_emit_as(const opq_scaled_t *sequence, const opq_turn_t *turn, uint32_t units, int bytes)
{
    const opq_values_t multiplier = opq_every_lane(sequence->term.multiplier);
    const int32_t bias = sequence->term.bias, shift = sequence->shift;
    const opq_i16_t *from = turn->next, *const end = from + units;
    uint8_t *to = turn->sequence;
    do {
        const opq_values_t x =
            opq_add_high(opq_every_lane(bias), multiplier, opq_load_lanes(from, 2)) >> shift;
        opq_write_lanes(to, x, (uint32_t)(end - from), bytes);
        to += OPQ_LANES * bytes;
    } while ((from += OPQ_LANES) < end);
}

OPQ_FUNCTION void opq_emit(const opq_recurrent_t *layer, const opq_turn_t *turn)
{
    if (layer->sequence.bytes == 1) {
        opq_emit_as(&layer->sequence, turn, layer->matrix.columns, 1);
    } else {
        opq_emit_as(&layer->sequence, turn, layer->matrix.columns, 2);
    }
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

/* `gates` has a batch of each. */
OPQ_INLINE void opq_update_cells(const opq_lstm_t *step, const int16_t *gates, opq_i32_t *cells,
                                 opq_i16_t *next, uint32_t count, int clips)
{
    const int16_t *const table = opq_tanh_origin(&step->layer), *const end = gates + count;
    const int32_t clip = step->cell_clip, shift = 16 + step->layer.hidden_shift;
    do {
        const opq_values_t i = opq_load_lanes(gates, 2), f = opq_load_lanes(gates + OPQ_BATCH_ROWS, 2);
        const opq_values_t g = opq_load_lanes(gates + 2 * OPQ_BATCH_ROWS, 2);
        const opq_values_t o = opq_load_lanes(gates + 3 * OPQ_BATCH_ROWS, 2), old = opq_load_lanes(cells, 4);
        OPQ_IN_ORDER();
        const opq_values_t sum = opq_gated(old, f) + ((g * (i + 32768) + 16384) >> 15);
        const opq_values_t cell = clips ? opq_clamp_lanes(sum, clip) : sum;
        opq_store_lanes(cells, cell, OPQ_LANES, 4);
        opq_store_lanes(next, opq_gated_short(opq_tanh_q15(table, (cell + 4) >> 3), o, shift), OPQ_LANES, 2);
        cells += OPQ_LANES;
        next += OPQ_LANES;
    } while ((gates += OPQ_LANES) < end);
}

OPQ_INLINE void opq_write_last_cells(const opq_lstm_t *step, const opq_i32_t *cells, uint8_t *to, int bytes)
{
    const opq_i32_t *const end = cells + step->layer.matrix.columns;
    const int32_t reach = step->last_reach, gain = step->last_gain;
    const int32_t shift = step->last_factor.shift, zero = step->last_factor.zero;
    const opq_values_t multiplier = opq_every_lane(step->last_factor.multiplier);
    do {
        const opq_values_t x =
            opq_high_lanes(opq_clamp_lanes(opq_load_lanes(cells, 4), reach) * gain, multiplier);
        opq_write_lanes(to, ((x + ((int32_t)1 << shift >> 1)) >> shift) + zero, (uint32_t)(end - cells),
                        bytes);
        to += OPQ_LANES * bytes;
    } while ((cells += OPQ_LANES) < end);
}

/* Unless it `clips`, no cell can reach the clip within a run. */
OPQ_INLINE void opq_lstm(const opq_lstm_t *step, void *arena, int clips)
{
    const opq_recurrent_t *const layer = &step->layer;
    const uint32_t units = layer->matrix.columns;
    opq_i32_t *const cells = opq_state_vector(layer, arena, 2);
    opq_turn_t turn;
    opq_start_matvec(&turn.matvec, &layer->matrix, arena);
    for (uint32_t item = 0; item < layer->batch; item++) {
        opq_read_state(&layer->first_hidden, arena, item, units, opq_state_vector(layer, arena, 0), 2);
        opq_read_state(&step->first_cell, arena, item, units, (uint8_t *)cells, 4);
        for (uint32_t time = 0; time < layer->steps; time++) {
            const int runs = opq_start_turn(&turn, layer, arena, time, item, 4);
            for (uint32_t first = 0; runs && first < units; first += OPQ_BATCH_ROWS) {
                const uint32_t count = (uint32_t)opq_min(OPQ_BATCH_ROWS, (int32_t)(units - first));
                int16_t gates[4 * OPQ_BATCH_ROWS];
                for (uint32_t gate = 0; gate < 4; gate++) {
                    opq_gate(&turn, gate, first, count, gates + gate * OPQ_BATCH_ROWS);
                }
                opq_update_cells(step, gates, cells + first, turn.next + first, count, clips);
            }
            opq_emit(layer, &turn);
        }
        if (step->last_bytes == 1) {
            opq_write_last_cells(step, cells, opq_at(arena, step->last_cell + item * units), 1);
        } else {
            opq_write_last_cells(step, cells, opq_at(arena, step->last_cell + 2 * item * units), 2);
        }
    }
}

/* The next state is n + z (hidden - n), where it starts as n. The difference has 17 bits, so z loses one. */
OPQ_INLINE void opq_blend(const opq_recurrent_t *layer, const opq_i16_t *hidden, const opq_i16_t *updates,
                          opq_i16_t *next)
{
    const opq_i16_t *const end = hidden + layer->matrix.columns;
    const int32_t shift = layer->hidden_shift, half = (int32_t)1 << shift >> 1;
    do {
        const opq_values_t old = opq_load_lanes(hidden, 2), z = opq_load_lanes(updates, 2);
        const opq_values_t n = (opq_load_lanes(next, 2) + half) >> shift;
        opq_store_lanes(next, n + (((old - n) * ((z + 32768) >> 1) + 16384) >> 15), OPQ_LANES, 2);
        updates += OPQ_LANES;
        next += OPQ_LANES;
    } while ((hidden += OPQ_LANES) < end);
}

OPQ_FUNCTION void opq_whole_gate(const opq_turn_t *turn, uint32_t gate, opq_i16_t *out, opq_gate_t *fill)
{
    const uint32_t units = turn->matvec.matrix->columns;
    for (uint32_t first = 0; first < units; first += OPQ_BATCH_ROWS) {
        fill(turn, gate, first, (uint32_t)opq_min(OPQ_BATCH_ROWS, (int32_t)(units - first)), out + first);
    }
}

OPQ_INLINE void opq_gru_step(opq_turn_t *turn, const opq_recurrent_t *layer, void *arena,
                             int linear_before_reset)
{
    opq_i16_t *const updates = opq_state_vector(layer, arena, 2), *const reset =
                                                                      opq_state_vector(layer, arena, 3);
    opq_whole_gate(turn, 0, updates, opq_gate);
    opq_whole_gate(turn, 1, turn->next, opq_gate);
    if (!linear_before_reset) {
        const opq_i16_t *hidden = turn->hidden,
                        *gates = turn->next, *const end = hidden + layer->matrix.columns;
        for (opq_i16_t *to = reset; hidden < end; hidden += OPQ_LANES, gates += OPQ_LANES, to += OPQ_LANES) {
            opq_store_lanes(to, opq_gated_short(opq_load_lanes(hidden, 2), opq_load_lanes(gates, 2), 16),
                            OPQ_LANES, 2);
        }
        opq_recall_from(turn, reset);
    }
    opq_whole_gate(turn, 2, turn->next, linear_before_reset ? opq_reset_gate : opq_gate);
    opq_blend(layer, turn->hidden, updates, turn->next);
}

OPQ_INLINE void opq_rnn_step(opq_turn_t *turn, const opq_recurrent_t *layer, int is_relu)
{
    const int32_t shift = layer->hidden_shift, half = (int32_t)1 << shift >> 1;
    opq_whole_gate(turn, 0, turn->next, is_relu ? opq_relu_gate : opq_gate);
    for (uint32_t unit = 0; !is_relu && shift && unit < layer->matrix.columns; unit += OPQ_LANES) {
        opq_store_lanes(turn->next + unit, (opq_load_lanes(turn->next + unit, 2) + half) >> shift, OPQ_LANES,
                        2);
    }
}

/* A layer whose only state is the hidden one: a GRU, or with one gate a plain RNN. */
OPQ_INLINE void opq_recur(const opq_recurrent_t *layer, void *arena, uint32_t gates, int variant)
{
    opq_turn_t turn;
    opq_start_matvec(&turn.matvec, &layer->matrix, arena);
    for (uint32_t item = 0; item < layer->batch; item++) {
        opq_read_state(&layer->first_hidden, arena, item, layer->matrix.columns,
                       opq_state_vector(layer, arena, 0), 2);
        for (uint32_t time = 0; time < layer->steps; time++) {
            const int runs = opq_start_turn(&turn, layer, arena, time, item, gates);
            if (runs && gates == 1) {
                opq_rnn_step(&turn, layer, variant);
            } else if (runs) {
                opq_gru_step(&turn, layer, arena, variant);
            }
            opq_emit(layer, &turn);
        }
    }
}

OPQ_INLINE void opq_gru(const opq_recurrent_t *layer, void *arena, int linear_before_reset)
{
    opq_recur(layer, arena, 3, linear_before_reset);
}

OPQ_INLINE void opq_rnn(const opq_recurrent_t *layer, void *arena, int is_relu)
{
    opq_recur(layer, arena, 1, is_relu);
}

#endif
