/* Steps for a column with many more categories than a batch has rows.

   Most of its rows of weights are *idle* in a step: no row of the batch looks them up, so their gradient is their
   penalty's alone. Moving them all at every step would spend the time on fetching them from memory. So an idle row
   falls behind, and takes the steps that it has missed, exactly and while it is in the cache, when it is next looked
   up or the window ends. So between windows no row is behind, and a pause changes nothing. */
#pragma once

#include "call.h"
#include "optimizer.h"
#include "pack.h"
#include "table.h"
#include "vectors.h"

enum { CACHE_LINE = 64 }; // bytes

/* Starts a window at this step. */
static void start_rare_rows(const Pack *pack, int64_t step) {
    EACH (row, pack->first->inputs) {
        pack->next_step[row] = step;
        pack->is_awake[row] = 0;
    }
}

/* Takes a row of the first layer's weights through the steps that it has missed before step `until`. */
INLINE void catch_up(int64_t units, const Pack *pack, int64_t row, int64_t until) {
    Gradient gradient = {.is_idle = 1, .penalty = pack->call->table.penalties[row]};
    for (int64_t step = pack->next_step[row]; step < until; step++) {
        EACH (g, pack->groups) {
            move_weights(pack, g, row * units, units, gradient, *update_at(pack, step));
        }
    }
}

/* The row of weights that a training row looks up in column c. */
INLINE int64_t row_looked_up(const Pack *pack, int64_t c, int64_t training_row) {
    const Table *table = &pack->call->table;
    Place place;
    place_code(&place, pack->call->train.x[training_row * table->n_columns + c], table->columns[c].size);
    return table->columns[c].first_row + place.row;
}

/* Starts to fetch from memory all that a step needs of a row of weights. */
INLINE void prefetch_row(const Pack *pack, int64_t row) {
    const Optimizer *optimizer = &pack->call->optimizer;
    int64_t units = pack->first->units;
    EACH (g, pack->groups) {
        int64_t first = g * pack->size + row * units;
        for (int64_t i = first; i < first + units; i += CACHE_LINE / sizeof(vec)) {
            __builtin_prefetch(pack->weights + i);
            __builtin_prefetch(pack->gradient + i);
            if (optimizer->kind == ADAMW) {
                __builtin_prefetch(optimizer->moment1 + pack->first_weight + i);
                __builtin_prefetch(optimizer->moment2 + pack->first_weight + i);
            }
        }
    }
}

/* Makes ready for a step the rare rows that its batch looks up: they catch up, and their gradients start at 0.
   order: (count), positions in the training rows */
static void wake_rare_rows(const Pack *pack, const int32_t *order, int64_t count, int64_t step) {
    const Table *table = &pack->call->table;
    EACH (c, table->n_columns) {
        if (!is_rare(pack, table->columns + c)) {
            continue;
        }
        EACH (r, count) {
            if (r + 1 < count) {
                prefetch_row(pack, row_looked_up(pack, c, order[r + 1])); // it arrives while this one catches up
            }
            int64_t row = row_looked_up(pack, c, order[r]);
            if (!pack->is_awake[row]) {
                pack->is_awake[row] = 1;
                WITH_UNITS(catch_up, pack, row, step);
                clear_rows(pack, row, 1);
            }
        }
    }
}

/* Takes a step with every weight but those of the idle rows. */
static void optimise_all_but_idle_rows(const Pack *pack, int64_t step) {
    const Table *table = &pack->call->table;
    int64_t units = pack->first->units;
    int64_t unmoved = 0; // the first weight that has yet to be dealt with
    EACH (c, table->n_columns) {
        const Column *column = table->columns + c;
        if (!is_rare(pack, column)) {
            continue;
        }
        optimise(pack, step, unmoved, column->first_row * units);
        unmoved = (column->first_row + column->size) * units;
        AWAKE_ROWS (k, pack, column) {
            int64_t row = column->first_row + k;
            optimise(pack, step, row * units, (row + 1) * units);
            pack->is_awake[row] = 0;
            pack->next_step[row] = step + 1;
        }
    }
    optimise(pack, step, unmoved, pack->size);
}

/* Ends a window whose last step was the one before `until`: every rare row catches up. */
static void finish_rare_rows(const Pack *pack, int64_t until) {
    const Table *table = &pack->call->table;
    EACH (c, table->n_columns) {
        const Column *column = table->columns + c;
        if (!is_rare(pack, column)) {
            continue;
        }
        EACH (k, column->size) {
            WITH_UNITS(catch_up, pack, column->first_row + k, until);
        }
    }
}
