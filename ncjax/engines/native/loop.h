/* The training loop: `advance` in training/loop.py. It can pause after any batch, or in row_step.h after any block, and
   that changes no result. */
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

#include "batch_step.h"
#include "call.h"
#include "draws.h"
#include "lone_step.h"
#include "pack.h"
#include "row_step.h"
#include "scores.h"
#include "vectors.h"

/* ---- The order of the rows: training/order.py, bit for bit ---- */

enum {
    ROUNDS = 6,
    VECTORS_AT_ONCE = 4, // each round waits for the one before, so the core has time for several vectors
};

/* A permutation of the numbers below n, in place and in each lane. A Feistel network permutes those below side * side,
   and is applied again to any that it leaves at n or above.
   values: (VECTORS_AT_ONCE)    keys: (ROUNDS) */
INLINE void permute(bits *values, uint32_t n, uint32_t side, const uint32_t *keys) {
    bits left[VECTORS_AT_ONCE];
    bits right[VECTORS_AT_ONCE];
    bits is_pending[VECTORS_AT_ONCE];
    UNROLLED (v, VECTORS_AT_ONCE) {
        left[v] = values[v] / side;
        right[v] = values[v] - left[v] * side;
        is_pending[v] = ~(bits){0};
    }
    bits any_is_pending;
    do {
        EACH (round, ROUNDS) {
            UNROLLED (v, VECTORS_AT_ONCE) {
                bits moved = left[v] + ((mix_lanes(right[v] + keys[round]) >> 16) * side >> 16);
                left[v] = right[v];
                right[v] = moved - ((bits)(moved >= side) & side);
            }
        }
        any_is_pending = (bits){0};
        UNROLLED (v, VECTORS_AT_ONCE) {
            values[v] = (is_pending[v] & (left[v] * side + right[v])) | (~is_pending[v] & values[v]);
            is_pending[v] = (bits)(values[v] >= n);
            any_is_pending |= is_pending[v];
        }
    } while (in_any_lane(any_is_pending));
}

/* Which of the slab's n rows come at the positions from `start` on.
   key: (2)    order: (count) */
static void draw_order(const Loop *loop, const uint32_t *key, uint32_t n, int64_t start, int64_t count,
                       int32_t *order) {
    uint32_t side = ceilf(sqrtf(n));
    side += side * side < n;
    uint32_t seed = mix(mix(mix(key[0]) ^ key[1]) + (uint32_t)loop->epoch) + (uint32_t)loop->slab;
    uint32_t keys[ROUNDS];
    EACH (round, ROUNDS) {
        keys[round] = mix(mix(seed) + round);
    }
    for (int64_t i = 0; i < count; i += VECTORS_AT_ONCE * LANES) {
        bits rows[VECTORS_AT_ONCE];
        UNROLLED (v, VECTORS_AT_ONCE) {
            UNROLLED (lane, LANES) {
                rows[v][lane] = LEAST((uint32_t)(start + i + v * LANES + lane), n - 1);
            }
        }
        if (loop->shuffle) {
            permute(rows, n, side, keys);
        }
        memcpy(order + i, rows, LEAST(VECTORS_AT_ONCE * LANES, count - i) * sizeof(int32_t));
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

/* Whether the steps are those of row_step.h. */
INLINE int trains_by_blocks(const Call *call) {
    return call->loop.batch_size == 1 && call->optimizer.kind == SGD && !call->table.n_columns;
}

/* The steps in the next window, of the slab's `batches`. A block that the budget reaches is finished, so blocks start
   at the same rows of an epoch wherever it pauses. */
static int64_t next_window(const Call *call, int64_t budget, int64_t batches) {
    int64_t block = trains_by_blocks(call) ? BLOCK_ROWS : 1;
    int64_t steps = LEAST(window_steps(call), budget);
    return LEAST((steps + block - 1) / block * block, batches - call->loop.batch);
}

/* Fills pack->order, and any overlaps, for a window of so many rows. It starts where `loop` stands. */
static void draw_window(const Pack *pack, const Loop *loop, int64_t rows) {
    EACH (span, pack->orders) {
        const uint32_t *key = loop->keys + 2 * (pack->first_span + span);
        int32_t *order = pack->order + span * WINDOW_ROWS;
        draw_order(loop, key, pack->call->train.count, loop->batch * loop->batch_size, rows, order);
        if (trains_by_blocks(pack->call)) {
            find_overlaps(pack, span, rows);
        }
    }
}

/* Trains a pack on the first `rows` of packs->order, by the fastest kind of step that applies. */
static void train_window(const Pack *packs, int64_t rows, int64_t first_step) {
    const Call *call = packs->call;
    if (trains_by_blocks(call)) {
        train_rows(packs, rows, first_step);
    } else if (trains_alone(call)) {
        train_lone_batches(packs, packs->order, rows, first_step);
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
        int64_t steps = next_window(call, loop->budget - done, batches);
        int64_t rows = LEAST(steps * size, call->train.count - loop->batch * size);
        Loop before = *loop;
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
            if (number == 0 || loop->orders_differ) {
                draw_window(packs, &before, rows);
            }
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
