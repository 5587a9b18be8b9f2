/* Steps on batches for a lone member, which would otherwise leave all lanes but one idle.

   Every lane gets a copy of the member, and its own rows of the batch. The lanes' gradients are then summed, so the
   copies take the same step and stay equal. To the layers, LANES rows side by side are one row: a *tier*. */
#pragma once

#include "call.h"
#include "losses.h"
#include "network.h"
#include "optimizer.h"
#include "own_rows.h"
#include "pack.h"
#include "rule.h"
#include "scores.h"
#include "vectors.h"

enum { LEAST_LONE_BATCH = 4 }; // on fewer rows, summing the lanes costs more than they save

INLINE int trains_alone(const Call *call) {
    return is_lone_mlp(call) && call->loop.batch_size >= LEAST_LONE_BATCH && !has_own_rows(call);
}

/* Copies the first lane of each of a network's weights, or of their moments, into the others. */
static void copy_first_lane(const Pack *pack, vec *values) {
    EACH (i, values ? pack->size : 0) {
        vec *value = values + pack->first_weight + i;
        *value = all((*value)[0]);
    }
}

/* Gathers some rows' features into tiers. The lanes that are left over get zeros.
   order: (count), positions in the training rows    pack->x: (tiers, features + 1) vectors */
static void gather_tiers(const Pack *pack, const int32_t *order, int64_t count, int64_t tiers) {
    int64_t n = pack->first->inputs;
    EACH (tier, tiers) {
        vec *x = (vec *)pack->x + tier * (n + 1);
        const float *rows[LANES];
        EACH (lane, LANES) {
            int64_t r = tier * LANES + lane;
            rows[lane] = r < count ? features_of(pack, &pack->call->train, order[r]) : pack->blank_row;
        }
        EACH (i, n) {
            x[i] = across_rows(rows, i);
        }
        x[n] = all(1);
    }
}

/* Adds the member's prior to the last layer's sums, which are in tiers.
   order: (count), positions in the training rows */
static void add_prior_to_tiers(const Pack *pack, const int32_t *order, int64_t count, int64_t tiers) {
    const Rows *train = &pack->call->train;
    EACH (tier, tiers) {
        EACH (k, pack->last->units) {
            vec prior;
            UNROLLED (lane, LANES) {
                int64_t row = order[LEAST(tier * LANES + lane, count - 1)];
                prior[lane] = train->prior[place_in_prior(pack, train, row, 0) + k][0];
            }
            pack->last->output[k * tiers + tier] += prior;
        }
    }
}

/* Fills a tier's targets, and returns its rows' weights. The lanes that are left over repeat the last row, with none.
   order: (count), positions in data    target: (n) */
INLINE vec take_tier(const Rows *data, const int32_t *order, int64_t count, int64_t n, vec *target) {
    Row rows[LANES];
    vec weight;
    UNROLLED (lane, LANES) {
        rows[lane].in_data = order[LEAST(lane, count - 1)];
        weight[lane] = lane < count ? data->weight[rows[lane].in_data] : 0;
    }
    EACH (k, n) {
        vec d;
        UNROLLED (lane, LANES) {
            d[lane] = target_of(data, rows[lane], n, k);
        }
        target[k] = d;
    }
    return weight;
}

/* Fills the last layer's deltas by the formula of `Rule`, in which the mean is the member's own output. Returns the
   rows' weighted losses, lane by lane.
   order: (count), positions in the training rows */
INLINE vec tier_deltas(int loss, const Pack *pack, const int32_t *order, int64_t count, int64_t tiers, vec strength) {
    const Rows *train = &pack->call->train;
    const Rule *rule = &pack->call->rule;
    const Layer *last = pack->last;
    int64_t n = last->units;
    vec *target = pack->row_values;
    vec *prediction = pack->row_values + n;
    vec losses = all(0);
    EACH (tier, tiers) {
        vec weight = take_tier(train, order + tier * LANES, count - tier * LANES, n, target);
        vec error = predict(loss, last->output + tier, tiers, n, prediction);
        UNROLLED (lane, LANES) {
            error[lane] += loss_constant(loss, target, n, lane);
        }
        bits counts = (bits)(weight != 0); // a weight of 0 would not silence an overflow
        EACH (k, n) {
            int64_t at = k * tiers + tier;
            vec d = target[k];
            vec miss = residual(loss, prediction[k], d);
            vec gradient = miss + strength * ((rule->pull - rule->own) * miss + rule->shift * (d - 0.5f));
            last->delta[at] = choose(counts, last->slope[at] * gradient * weight * pack->delta_scale[0], all(0));
            error += is_distance(loss) ? distance(loss, last->output[at] - d) : -d * last->output[at];
        }
        losses += choose(counts, weight * error, all(0));
    }
    return losses / (float)outputs_averaged(loss, n);
}

/* One step, a slice of tiers at a time. `step` counts from the start of this call.
   order: (count), positions in the training rows */
static void train_lone_batch(const Pack *pack, const int32_t *order, int64_t count, int64_t step) {
    vec strength = pack->strength[0] * strength_factor(&pack->call->rule, step);
    vec losses = all(0);
    prepare_update(pack, step);
    pack->delta_scale[0] = all(1.f / count);
    for (int64_t start = 0; start < count; start += SLICE * LANES) {
        int64_t rows = LEAST(SLICE * LANES, count - start);
        int64_t tiers = (rows + LANES - 1) / LANES;
        gather_tiers(pack, order + start, rows, tiers);
        through_layers(pack, tiers, 1);
        if (pack->call->train.prior) {
            add_prior_to_tiers(pack, order + start, rows, tiers);
        }
        activate(pack->last, 0, pack->last->units * tiers);
        UNROLLED (loss, LOSSES) {
            if (loss == pack->call->network.loss) {
                losses += tier_deltas(loss, pack, order + start, rows, tiers, strength);
            }
        }
        backward(pack, tiers, start > 0);
    }
    EACH (i, pack->size) {
        pack->gradient[i] = across_lanes(pack->gradient[i], 1);
    }
    optimise(pack, step, 0, pack->size);
    if (pack->call->history) {
        vec loss = across_lanes(losses, 1);
        SpanTerms terms = {.ensemble_error = loss, .member_error = loss}; // with no ambiguity
        add_to_sums(pack, 0, slice_weight(&pack->call->train, order, count), terms);
    }
}

/* A step on each batch of a window.
   order: (rows), positions in the training rows */
static void train_lone_batches(const Pack *pack, const int32_t *order, int64_t rows, int64_t first_step) {
    const Call *call = pack->call;
    Pack in_tiers = *pack;
    in_tiers.has_tiers = 1;
    copy_first_lane(pack, call->network.weights);
    copy_first_lane(pack, call->optimizer.moment1);
    copy_first_lane(pack, call->optimizer.moment2);
    int64_t size = call->loop.batch_size;
    for (int64_t start = 0; start < rows; start += size) {
        train_lone_batch(&in_tiers, order + start, LEAST(size, rows - start), first_step + start / size);
    }
}
