/* The first layer of networks/tabular.py, which has a row of weights for each category and each knot of a number.

   A category's row is looked up. A number's ramps would make a dense product, but their sum is linear between knots.
   So each step first works out that sum, the *level*, at every knot, and then a value looks up only two levels.
   The gradient goes back the same way. Each column's term is multiplied by its gate and, in training, by its mask. */
#pragma once

#include <string.h>

#include "call.h"
#include "draws.h"
#include "pack.h"
#include "vectors.h"

enum {
    COLUMNS_AT_ONCE = 64 / LANES, // so few columns' levels stay in the nearest cache
    UNITS_A_PASS = 8,             // so many sums stay in registers
};

/* Calls work(units, pack, ...) with the first layer's width. The default width gets a copy in which it is constant. */
#define WITH_UNITS(work, pack, ...)                                                                                    \
    (pack->first->units == UNITS_A_PASS ? work(UNITS_A_PASS, pack, __VA_ARGS__)                                        \
                                        : work(pack->first->units, pack, __VA_ARGS__))

/* Whether most of a column's rows of weights are idle in any step, so that rare_rows.h moves them. */
INLINE int is_rare(const Pack *pack, const Column *column) {
    return !column->is_number && column->size > 2 * pack->call->loop.batch_size;
}

/* The first of a column's rows of weights, from its row k on, that is not idle in this step; or else its size. */
INLINE int64_t next_awake(const Pack *pack, const Column *column, int64_t k) {
    if (!is_rare(pack, column)) {
        return k;
    }
    const uint8_t *is_awake = pack->is_awake + column->first_row;
    const uint8_t *found = memchr(is_awake + k, 1, column->size - k);
    return found ? found - is_awake : column->size;
}

#define AWAKE_ROWS(k, pack, column)                                                                                    \
    for (int64_t k = next_awake(pack, column, 0); k < column->size; k = next_awake(pack, column, k + 1))

/* A group's (columns) gates, in the pack's weights or in their gradient. */
INLINE vec *gates_in(const Pack *pack, vec *values, int64_t g) {
    return values + (g + 1) * pack->size - pack->call->table.n_columns;
}

/* A group's (column->size, units) for a column, in the pack's weights or in their gradient. */
INLINE vec *rows_in(const Pack *pack, vec *values, const Column *column, int64_t g) {
    return values + g * pack->size + column->first_row * pack->first->units;
}

/* The (column->size, units) in which a group looks up a column's values: a number's levels, or a category's weights. */
INLINE vec *looked_up(const Pack *pack, const Column *column, int64_t g) {
    if (column->is_number) {
        return pack->levels + (g * pack->call->table.n_knots + column->first_knot) * pack->first->units;
    }
    return rows_in(pack, pack->weights, column, g);
}

/* The value at knot k of a number's first ramp, which spans all its knots, from 0 to `last`. */
INLINE float linear_at(const Knot *knots, int64_t last, int64_t k) {
    return knots->height * ((knots[k].at - knots->at) / (knots[last].at - knots->at) - knots->centre);
}

/* ---- Forward ---- */

/* A number's levels, from its ramps' weights.
   level, w: (column->size, units) */
INLINE void ramps_to_levels(int64_t units, const Pack *pack, const Column *column, vec *restrict level,
                            const vec *restrict w) {
    const Knot *knots = pack->call->table.knots + column->first_knot;
    int64_t last = column->size - 1;
    EACH (u, units) {
        level[u] = linear_at(knots, last, 0) * w[u];
    }
    for (int64_t k = 1; k <= last; k++) { // at the first knot, every other ramp is at its foot
        EACH (u, units) {
            level[u] -= knots[k].height * knots[k].centre * w[k * units + u];
        }
    }
    for (int64_t k = 1; k <= last; k++) { // from each knot to the next, only ramp k and the linear one rise
        float height = knots[k].height;
        float linear = linear_at(knots, last, k) - linear_at(knots, last, k - 1);
        EACH (u, units) {
            level[k * units + u] = level[(k - 1) * units + u] + (height * w[k * units + u] + linear * w[u]);
        }
    }
}

/* Fills pack->levels, as must be done whenever the weights have changed. */
static void find_levels(const Pack *pack) {
    const Table *table = &pack->call->table;
    EACH (g, pack->groups) {
        EACH (c, table->n_columns) {
            const Column *column = table->columns + c;
            if (column->is_number) {
                const vec *w = rows_in(pack, pack->weights, column, g);
                WITH_UNITS(ramps_to_levels, pack, column, looked_up(pack, column, g), w);
            }
        }
    }
}

/* The place of a code. One that is out of range has no share of any row. */
INLINE void place_code(Place *place, float code, int64_t n_categories) {
    int is_known = code >= 0 && code < n_categories;
    place->row = is_known ? code : 0; // field by field, as GCC would copy a whole Place by way of the stack
    place->own = is_known;
    place->next = 0;
}

/* The places of some numbers, one in each lane. One beyond the knots is placed at the nearest.
   places: (rows), which are at most LANES */
INLINE void place_numbers(Place *restrict places, vec x, int64_t rows, const Knot *knots, int64_t n_knots) {
    signed_bits row = {0};
    for (int64_t k = 1; k < n_knots - 1; k++) { // knots are few, so to count those below is faster than to bisect
        row -= knots[k].at <= x;
    }
    vec low, high;
    UNROLLED (lane, LANES) {
        low[lane] = knots[row[lane]].at;
        high[lane] = knots[row[lane] + 1].at;
    }
    vec rise = at_most(at_least((x - low) / (high - low), all(0)), all(1));
    bits is_at_end = (bits)(rise == 1); // a value at any knot, even the last, needs only that knot's row
    row -= (signed_bits)is_at_end;
    rise = choose(is_at_end, all(0), rise);
    EACH (r, rows) {
        places[r] = (Place){.row = row[r], .own = 1 - rise[r], .next = rise[r]};
    }
}

/* Finds where each value falls among its column's rows. Any value gets a place within them.
   order: (rows), positions in data    pack->places: (columns, SLICE) */
static void find_places(const Pack *pack, const Rows *data, const int32_t *order, int64_t rows) {
    const Table *table = &pack->call->table;
    for (int64_t start = 0; start < rows; start += LANES) {
        int64_t count = LEAST(LANES, rows - start);
        const float *features[LANES];
        EACH (lane, LANES) {
            features[lane] = data->x + order[start + LEAST(lane, count - 1)] * table->n_columns;
        }
        EACH (c, table->n_columns) {
            const Column *column = table->columns + c;
            Place *places = pack->places + c * SLICE + start;
            if (column->is_number) {
                place_numbers(places, across_rows(features, c), count, table->knots + column->first_knot, column->size);
            } else {
                EACH (r, count) {
                    place_code(places + r, features[r][c], column->size);
                }
            }
        }
    }
}

/* Fills pack->masks, if there is dropout, for the rows of a batch from `start` on. `step` counts from the start of
   this call. */
static void draw_masks(const Pack *pack, int64_t step, int64_t start, int64_t rows) {
    const Table *table = &pack->call->table;
    if (!pack->masks) {
        return;
    }
    EACH (span, pack->spans) {
        bits of_step = random_bits(fold_in(pack->key[span], pack->call->loop.steps + step));
        EACH (c, table->n_columns) {
            bits of_column = extend(of_step, c);
            vec *masks = pack->masks + (span * table->n_columns + c) * SLICE;
            EACH (r, rows) {
                masks[r] = choose((bits)(extend(of_column, start + r) < table->dropout), all(0), all(1));
            }
        }
    }
}

/* A group's (columns, SLICE) masks in training, or NULL if there are none. */
INLINE const vec *masks_of(const Pack *pack, int64_t g) {
    return pack->masks ? pack->masks + g % pack->spans * pack->call->table.n_columns * SLICE : NULL;
}

/* Adds the columns from `first` to before `end` to a few units' outputs, from unit j on. `stride` is the layer's
   width. */
INLINE void gather(int units, int64_t stride, const Pack *pack, int64_t g, int64_t j, int64_t first, int64_t end,
                   int64_t rows, const vec *masks) {
    const Layer *layer = pack->first;
    const Column *columns = pack->call->table.columns;
    vec *output = by_row(layer->output, layer, g, rows).start;
    const vec *gates = gates_in(pack, pack->weights, g);
    const vec *bias = pack->weights + g * pack->size + layer->inputs * stride + j;
    const vec *tables[COLUMNS_AT_ONCE];
    EACH (c, end - first) {
        tables[c] = looked_up(pack, columns + first + c, g) + j;
    }
    EACH (r, rows) {
        vec sum[UNITS_A_PASS];
        UNROLLED (u, units) {
            sum[u] = first == 0 ? bias[u] : output[(j + u) * rows + r];
        }
        for (int64_t c = first; c < end; c++) {
            Place place = pack->places[c * SLICE + r];
            const vec *row = tables[c - first] + place.row * stride;
            vec gate = masks ? gates[c] * masks[c * SLICE + r] : gates[c];
            vec own = gate * place.own;
            vec next = gate * place.next;
            UNROLLED (u, units) {
                sum[u] += own * row[u];
            }
            if (place.next != 0) {
                UNROLLED (u, units) {
                    sum[u] += next * row[stride + u];
                }
            }
        }
        UNROLLED (u, units) {
            output[(j + u) * rows + r] = sum[u];
        }
    }
}

/* A group's outputs, before the activation.
   output (rows, units) = bias + the sum over the columns of gate * mask * (own * looked-up row + next * the row after)
 */
INLINE void table_forward(int64_t units, const Pack *pack, int64_t g, int64_t rows, int is_training) {
    const vec *masks = is_training ? masks_of(pack, g) : NULL;
    int64_t n_columns = pack->call->table.n_columns;
    for (int64_t first = 0; first < n_columns; first += COLUMNS_AT_ONCE) {
        int64_t end = LEAST(first + COLUMNS_AT_ONCE, n_columns);
        int64_t j = 0;
        for (; j + UNITS_A_PASS <= units; j += UNITS_A_PASS) {
            gather(UNITS_A_PASS, units, pack, g, j, first, end, rows, masks);
        }
        for (; j + 4 <= units; j += 4) {
            gather(4, units, pack, g, j, first, end, rows, masks);
        }
        for (; j < units; j++) {
            gather(1, units, pack, g, j, first, end, rows, masks);
        }
    }
}

/* ---- Backward ---- */

/* The reverse of `gather`: adds those units' deltas to the gradient by each row that was looked up. */
INLINE void scatter(int units, int64_t stride, const Pack *pack, int64_t g, int64_t j, int64_t first, int64_t end,
                    int64_t rows) {
    const Layer *layer = pack->first;
    const Column *columns = pack->call->table.columns;
    const vec *deltas = deltas_of(layer, g, rows).start;
    const vec *masks = masks_of(pack, g);
    vec *gradient = pack->gradient + g * pack->size + j;
    EACH (r, rows) {
        vec delta[UNITS_A_PASS];
        UNROLLED (u, units) {
            delta[u] = deltas[(j + u) * rows + r];
        }
        if (first == 0) { // the biases
            UNROLLED (u, units) {
                gradient[layer->inputs * stride + u] += delta[u];
            }
        }
        for (int64_t c = first; c < end; c++) {
            Place place = pack->places[c * SLICE + r];
            vec *row = gradient + (columns[c].first_row + place.row) * stride;
            vec own = masks ? masks[c * SLICE + r] * place.own : all(place.own);
            vec next = masks ? masks[c * SLICE + r] * place.next : all(place.next);
            UNROLLED (u, units) {
                row[u] += own * delta[u];
            }
            if (place.next != 0) {
                UNROLLED (u, units) {
                    row[stride + u] += next * delta[u];
                }
            }
        }
    }
}

/* Sets the gradient by `count` of the first layer's rows of weights to 0. */
INLINE void clear_rows(const Pack *pack, int64_t first_row, int64_t count) {
    int64_t units = pack->first->units;
    EACH (g, pack->groups) {
        memset(pack->gradient + g * pack->size + first_row * units, 0, count * units * sizeof(vec));
    }
}

/* Clears the first layer's gradient for a new batch, except that by rare rows. */
static void start_table_gradient(const Pack *pack) {
    const Table *table = &pack->call->table;
    EACH (c, table->n_columns) {
        if (!is_rare(pack, table->columns + c)) {
            clear_rows(pack, table->columns[c].first_row, table->columns[c].size);
        }
    }
    clear_rows(pack, pack->first->inputs, 1); // the biases
}

/* Adds a slice to the gradient by a group's biases and looked-up rows, before their gates.
   `finish_table_gradient` makes it the gradient by the weights.
   delta: (rows, units)    gradient: (inputs + 1, units) */
INLINE void table_gradient(int64_t units, const Pack *pack, int64_t g, int64_t rows) {
    int64_t n_columns = pack->call->table.n_columns;
    for (int64_t first = 0; first < n_columns; first += COLUMNS_AT_ONCE) {
        int64_t end = LEAST(first + COLUMNS_AT_ONCE, n_columns);
        int64_t j = 0;
        for (; j + UNITS_A_PASS <= units; j += UNITS_A_PASS) {
            scatter(UNITS_A_PASS, units, pack, g, j, first, end, rows);
        }
        for (; j + 4 <= units; j += 4) {
            scatter(4, units, pack, g, j, first, end, rows);
        }
        for (; j < units; j++) {
            scatter(1, units, pack, g, j, first, end, rows);
        }
    }
}

/* The reverse of `ramps_to_levels`: turns the gradient by a number's levels into that by its ramps, in place.
   gradient: (last + 1, units)    linear: (units), in which that by the first ramp is summed */
INLINE void levels_to_ramps(vec *restrict gradient, vec *restrict linear, const Knot *knots, int64_t last,
                            int64_t units) {
    EACH (u, units) {
        linear[u] = linear_at(knots, last, last) * gradient[last * units + u];
    }
    for (int64_t k = last - 1; k >= 0; k--) { // a ramp lifts every level from its own on
        float value = linear_at(knots, last, k);
        EACH (u, units) {
            linear[u] += value * gradient[k * units + u];
            gradient[k * units + u] += gradient[(k + 1) * units + u];
        }
    }
    for (int64_t k = 1; k <= last; k++) {
        EACH (u, units) {
            gradient[k * units + u] = knots[k].height * (gradient[k * units + u] - knots[k].centre * gradient[u]);
        }
    }
    EACH (u, units) {
        gradient[u] = linear[u];
    }
}

/* The gradient by a group's weights and gate for column c, with their penalties. */
INLINE void finish_column_gradient(int64_t units, const Pack *pack, int64_t g, int64_t c) {
    const Table *table = &pack->call->table;
    const Column *column = table->columns + c;
    const vec *restrict w = rows_in(pack, pack->weights, column, g);
    vec *restrict gradient = rows_in(pack, pack->gradient, column, g);
    vec gate = gates_in(pack, pack->weights, g)[c];
    vec by_gate = table->gate_penalty * sign(gate);
    if (column->is_number) {
        levels_to_ramps(gradient, pack->linear_gradient, table->knots + column->first_knot, column->size - 1, units);
    }
    AWAKE_ROWS (k, pack, column) {
        float penalty = table->penalties[column->first_row + k];
        vec sum = all(0);
        for (int64_t i = k * units; i < (k + 1) * units; i++) {
            sum += gradient[i] * w[i];
            gradient[i] = gate * gradient[i] + penalty * w[i];
        }
        by_gate += sum;
    }
    gates_in(pack, pack->gradient, g)[c] = by_gate;
}

/* Completes the first layer's gradient, after a batch's last slice. */
static void finish_table_gradient(const Pack *pack) {
    EACH (g, pack->groups) {
        EACH (c, pack->call->table.n_columns) {
            WITH_UNITS(finish_column_gradient, pack, g, c);
        }
    }
}
