/* The training loop: `advance` in training/loop.py. It can pause after any batch, and that changes no result. */
#pragma once

#include <math.h>
#include <stdint.h>

#include "batch_step.h"
#include "call.h"
#include "draws.h"
#include "pack.h"
#include "row_step.h"
#include "scores.h"
#include "vectors.h"

/* ---- The order of the rows: training/order.py, bit for bit ---- */

enum { ROUNDS = 6 };

/* A permutation of the numbers below side * side, by a Feistel network.
   keys: (ROUNDS) */
INLINE uint32_t permute(uint32_t value, uint32_t side, const uint32_t *keys) {
    uint32_t left = value / side;
    uint32_t right = value % side;
    EACH (round, ROUNDS) {
        uint32_t moved = left + ((mix(right + keys[round]) >> 16) * side >> 16);
        left = right;
        right = moved >= side ? moved - side : moved;
    }
    return left * side + right;
}

/* Which of the slab's n rows come at the positions from `start` on.
   order: (count) */
static void draw_order(const Loop *loop, uint32_t n, int64_t start, int64_t count, int32_t *order) {
    uint32_t side = ceilf(sqrtf(n));
    side += side * side < n;
    uint32_t seed = mix(mix(mix(loop->key[0]) ^ loop->key[1]) + (uint32_t)loop->epoch) + (uint32_t)loop->slab;
    uint32_t keys[ROUNDS];
    EACH (round, ROUNDS) {
        keys[round] = mix(mix(seed) + round);
    }
    EACH (i, count) {
        uint32_t row = start + i;
        if (loop->shuffle) {
            do {
                row = permute(row, side, keys);
            } while (row >= n);
        }
        order[i] = row;
    }
}

/* ---- The end of an epoch: `judge` in training/run.py ---- */

/* Stops the runs whose members' loss has exploded.
   probe: (runs), their scores on the probe rows */
static void stop_diverged(const Pack *pack, const Terms *probe) {
    const Call *call = pack->call;
    EACH (r, call->network.runs) {
        int64_t run = pack->first_run + r;
        float loss = probe[r].member_error;
        int exploded = !isfinite(loss) || fabsf(loss) > call->loop.divergence_factor * call->runs.initial_loss[run];
        if (exploded && !call->runs.stopped[run]) {
            call->runs.diverged[run] = 1;
            call->runs.stopped[run] = 1;
        }
    }
}

/* Notes a run's validation loss, and stops it if its patience is spent. Returns whether to keep its weights. */
static int judge_run(const Call *call, int64_t run, float loss) {
    const Runs *runs = &call->runs;
    const Loop *loop = &call->loop;
    if (runs->stopped[run]) {
        return 0;
    }
    int improved = loss < runs->best_loss[run];
    if (improved) {
        runs->best_loss[run] = loss;
        runs->best_epoch[run] = loop->epoch;
    }
    runs->stopped[run] = loop->patience && loop->epoch - runs->best_epoch[run] >= loop->patience;
    return improved || loop->keep == KEEP_LAST;
}

/* Judges each run, and copies the weights that are to be kept into Runs.best.
   validation: (runs), their scores on the validation rows */
static void keep_best(const Pack *pack, const Terms *validation) {
    int64_t runs = pack->call->network.runs;
    vec *best = pack->call->runs.best + pack->first_weight;
    EACH (span, pack->spans) {
        bits keep = {0};
        EACH (first_lane, LEAST(LANES, runs)) {
            int64_t r = span * LANES + first_lane;
            int is_kept = judge_run(pack->call, pack->first_run + r, validation[r].ensemble_error);
            for (int64_t lane = first_lane; lane < LANES; lane += runs) {
                keep[lane] = -is_kept;
            }
        }
        GROUPS_OF_SPAN (g, pack, span) {
            for (int64_t i = g * pack->size; i < (g + 1) * pack->size; i++) {
                best[i] = choose(keep, pack->weights[i], best[i]);
            }
        }
    }
}

static void end_epoch(const Pack *pack) {
    const Call *call = pack->call;
    if (call->loop.keep == KEEP_NONE && !call->history) {
        return; // nothing depends on this epoch's losses
    }
    measure(pack, &call->validation, pack->validation_scores); // NaN, if there are no such rows
    if (call->history) {
        end_history_epoch(pack, pack->validation_scores);
    }
    measure(pack, &call->probe, pack->probe_scores);
    stop_diverged(pack, pack->probe_scores);
    if (call->loop.keep != KEEP_NONE) {
        keep_best(pack, pack->validation_scores);
    }
}

/* ---- The loop ---- */

/* Whether any of the pack's runs has not stopped. Those that have go on in their lanes, but nothing of them is kept. */
static int is_going(const Pack *pack) {
    EACH (r, pack->call->network.runs) {
        if (run_is_going(pack, r)) {
            return 1;
        }
    }
    return 0;
}

/* Trains a pack on the first `rows` of packs->order, by the fastest kind of step that applies. */
static void train_window(const Pack *packs, int64_t rows, int64_t first_step) {
    const Call *call = packs->call;
    if (call->loop.batch_size == 1 && call->optimizer.kind == SGD && !has_table(packs)) {
        train_rows(packs, packs->order, rows, first_step);
    } else if (call->loop.threads > 1) {
        train_batches_as_team(packs, packs->order, rows, first_step);
    } else {
        train_batches(packs, packs->order, rows, first_step);
    }
}

/* Trains until the budget is spent, the last epoch or the slab ends, or every run stops. Returns the batches done.
   packs: one for each thread */
static int64_t train(Call *call, Pack *packs) {
    Loop *loop = &call->loop;
    int64_t size = loop->batch_size;
    int64_t batches = (call->train.count + size - 1) / size;
    int64_t done = 0;
    int going = 1;
    while (going && done < loop->budget && loop->epoch < loop->until && loop->batch < batches) {
        int64_t steps = LEAST(LEAST(window_steps(call), loop->budget - done), batches - loop->batch);
        int64_t start = loop->batch * size;
        int64_t rows = LEAST(steps * size, call->train.count - start);
        draw_order(loop, call->train.count, start, rows, packs->order);
        loop->batch += steps;
        int epoch_over = loop->batch == batches && loop->ends_epoch;
        if (epoch_over) {
            loop->epoch++;
            loop->slab = 0;
            loop->batch = 0;
        }
        going = 0;
        EACH (number, call->network.packs) {
            turn_to(packs, number);
            if (is_going(packs)) {
                train_window(packs, rows, done);
                if (epoch_over) {
                    end_epoch(packs);
                }
                going |= is_going(packs);
            }
        }
        done += steps;
    }
    if (loop->batch == batches) {
        loop->slab++;
        loop->batch = 0;
    }
    return done;
}
