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

enum { ROWS_AT_ONCE = 16 }; // that catch up side by side, so that no step waits for the one before

/* Starts a window at this step. */
static void start_rare_rows(const Pack *pack, int64_t step) {
    EACH (row, pack->first->inputs) {
        pack->next_step[row] = step;
        pack->is_awake[row] = 0;
    }
}

/* Takes some rows of the first layer's weights through the steps that they have missed before step `until`.
   rows: (count), all different */
static void catch_up(const Pack *pack, const int32_t *rows, int64_t count, int64_t until) {
    int64_t units = pack->first->units;
    int64_t earliest = until;
    EACH (i, count) {
        earliest = LEAST(earliest, pack->next_step[rows[i]]);
    }
    EACH (g, pack->groups) {
        for (int64_t step = earliest; step < until; step++) {
            Update update = *update_at(pack, step);
            EACH (i, count) {
                if (pack->next_step[rows[i]] <= step) {
                    Gradient gradient = {.is_idle = 1, .penalty = pack->call->table.penalties[rows[i]]};
                    move_weights(pack, g, rows[i] * units, units, gradient, update);
                }
            }
        }
    }
}

/* Makes ready for a step the rare rows that its batch looks up: they catch up, and their gradients start at 0.
   order: (count), positions in the training rows */
static void wake_rare_rows(const Pack *pack, const int32_t *order, int64_t count, int64_t step) {
    const Table *table = &pack->call->table;
    EACH (c, table->n_columns) {
        const Column *column = table->columns + c;
        if (!is_rare(pack, column)) {
            continue;
        }
        int32_t woken[ROWS_AT_ONCE];
        int64_t n_woken = 0;
        EACH (r, count) {
            Place place;
            place_code(&place, pack->call->train.x[order[r] * table->n_columns + c], column->size);
            int64_t row = column->first_row + place.row;
            if (!pack->is_awake[row]) {
                pack->is_awake[row] = 1;
                woken[n_woken++] = row;
                clear_rows(pack, row, 1);
            }
            if (n_woken == ROWS_AT_ONCE || r == count - 1) {
                catch_up(pack, woken, n_woken, step);
                n_woken = 0;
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
        for (int64_t row = column->first_row; row < column->first_row + column->size; row++) {
            if (pack->is_awake[row]) {
                optimise(pack, step, row * units, (row + 1) * units);
                pack->is_awake[row] = 0;
                pack->next_step[row] = step + 1;
            }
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
        for (int64_t start = 0; start < column->size; start += ROWS_AT_ONCE) {
            int32_t rows[ROWS_AT_ONCE];
            EACH (i, ROWS_AT_ONCE) {
                rows[i] = column->first_row + start + i;
            }
            catch_up(pack, rows, LEAST(ROWS_AT_ONCE, column->size - start), until);
        }
    }
}
