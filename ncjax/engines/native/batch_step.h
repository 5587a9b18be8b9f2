/* Steps on batches: `update` in training/step.py. */
#pragma once

#include "network.h"
#include "optimizer.h"
#include "pack.h"
#include "rare_rows.h"
#include "rule.h"
#include "scores.h"
#include "table.h"
#include "team.h"
#include "vectors.h"

/* One step, a slice of the batch at a time. `step` counts from the start of this call.
   order: (count), positions in the training rows */
static void train_batch(const Pack *pack, const int32_t *order, int64_t count, int64_t step) {
    int64_t slices = (count + SLICE - 1) / SLICE;
    int64_t slice_rows = (count + slices - 1) / slices; // as even as may be
    prepare_update(pack, step);
    EACH (span, pack->spans) {
        pack->delta_scale[span] = all(1.f / count);
    }
    if (has_table(pack)) {
        find_levels(pack);
        start_table_gradient(pack);
        wake_rare_rows(pack, order, count, step);
    }
    for (int64_t start = 0; start < count; start += slice_rows) {
        int64_t rows = LEAST(slice_rows, count - start);
        draw_masks(pack, step, start, rows);
        forward(pack, &pack->call->train, order + start, rows, 1);
        meet(pack->team); // until every member's outputs are there
        add_to_history(pack, order + start, rows);
        apply_rule(pack, order + start, rows, step);
        meet(pack->team); // until they have been read
        backward(pack, rows, start > 0);
    }
    finish_table_gradient(pack);
    optimise_all_but_idle_rows(pack, step);
}

/* A step on each batch of a window.
   order: (rows), positions in the training rows */
static void train_batches(const Pack *pack, const int32_t *order, int64_t rows, int64_t first_step) {
    int64_t size = pack->call->loop.batch_size;
    int64_t step = first_step;
    start_rare_rows(pack, step);
    for (int64_t start = 0; start < rows; start += size) {
        train_batch(pack, order + start, LEAST(size, rows - start), step++);
    }
    finish_rare_rows(pack, step);
}

/* ---- The same on several threads, with the same bits ---- */

typedef struct {
    const Pack *packs; // one for each thread
    const int32_t *order;
    int64_t rows;
    int64_t first_step;
    int64_t steps_done;
} Window;

/* A thread's share of a window: its batches, until the team gives up, for some of the groups. */
static void train_share(Team *team, int64_t number, void *work) {
    Window *window = work;
    Pack pack = window->packs[number];
    pack.team = team;
    pack.first_group = pack.groups * number / team->size;
    pack.end_group = pack.groups * (number + 1) / team->size;
    int64_t size = pack.call->loop.batch_size;
    int64_t steps = 0;
    for (int64_t start = 0; start < window->rows && !team->gives_up; start += size) {
        train_batches(&pack, window->order + start, LEAST(size, window->rows - start), window->first_step + steps++);
    }
    if (number == 0) {
        window->steps_done = steps;
    }
}

/* `train_batches`, by a team for as long as that is faster, and then by this thread alone. */
static void train_batches_as_team(const Pack *packs, const int32_t *order, int64_t rows, int64_t first_step) {
    Window window = {.packs = packs, .order = order, .rows = rows, .first_step = first_step};
    if (is_time_for_a_team()) {
        work_as_team(packs->call->loop.threads, train_share, &window);
    }
    int64_t start = window.steps_done * packs->call->loop.batch_size;
    if (start < rows) {
        train_batches(packs, order + start, rows - start, first_step + window.steps_done);
    }
}
