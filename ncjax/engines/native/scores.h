/* The ensemble's error, the members' error and their ambiguity, as in training/measures.py; and the history. */
#pragma once

#include <math.h>
#include <string.h>

#include "call.h"
#include "losses.h"
#include "network.h"
#include "pack.h"
#include "table.h"
#include "vectors.h"

/* The `Terms` of one span's runs, summed over a slice. */
typedef struct {
    vec ensemble_error;
    vec member_error;
    vec ambiguity;
    vec error_rate;
} SpanTerms;

/* 1 where the ensemble's outputs choose another class than this, and otherwise 0.
   mean: (n) */
INLINE vec mistakes(int loss, const vec *mean, int64_t n, int32_t label) {
    if (n == 1) {
        vec chosen = choose((bits)(mean[0] > (is_distance(loss) ? 0.5f : 0)), all(1), all(0));
        return choose((bits)(chosen != (float)label), all(1), all(0));
    }
    vec chosen = all(0);
    vec highest = mean[0];
    for (int64_t k = 1; k < n; k++) {
        chosen = choose((bits)(mean[k] > highest), all(k), chosen);
        highest = at_least(mean[k], highest);
    }
    return choose((bits)(chosen != (float)label), all(1), all(0));
}

/* The part of a loss that depends on one lane's targets alone, and makes its least value 0.
   d: (n) */
INLINE float loss_constant(int loss, const vec *d, int64_t n, int64_t lane) {
    float constant = 0;
    if (loss == POISSON) {
        EACH (k, n) {
            constant += d[k][lane] > 0 ? d[k][lane] * (logf(d[k][lane]) - 1) : 0;
        }
    }
    return constant;
}

/* Adds one row's terms, for the runs of one span, to `sums`. The last layer has n units. */
INLINE void add_row(int loss, int64_t n, const Pack *pack, const Rows *data, Row row, int64_t span, SpanTerms *sums) {
    vec local[ROW_VALUES];
    RowValues values = room_for_row(pack, n, local);
    float weight = data->weight[row.in_data] / outputs_averaged(loss, n);
    const vec *mean = values.mean;
    const vec *d = values.target;
    take_row(pack, data, row, span, n, values);
    float constant = loss_constant(loss, d, n, 0);

    vec at_mean = predict(loss, mean, 1, n, values.ensemble_prediction);
    vec error = is_distance(loss) ? all(0) : at_mean + constant;
    EACH (k, n) {
        error += is_distance(loss) ? distance(loss, mean[k] - d[k]) : -d[k] * mean[k];
    }
    sums->ensemble_error += weight * error;
    if (data->classes) {
        sums->error_rate += data->weight[row.in_data] * mistakes(loss, mean, n, data->classes[row.in_data]);
    }

    GROUPS_OF_SPAN (g, pack, span) {
        const vec *outputs = pack->last->output + first_output(row, g, n);
        vec at_own = predict(loss, outputs, row.slice_rows, n, values.member_prediction);
        vec own = is_distance(loss) ? all(0) : at_own + constant;
        vec divergence = is_distance(loss) ? all(0) : at_own - at_mean; // Bregman's, from the ensemble
        EACH (k, n) {
            vec f = outputs[k * row.slice_rows];
            vec apart = f - mean[k];
            own += is_distance(loss) ? distance(loss, f - d[k]) : -d[k] * f;
            divergence += is_distance(loss) ? distance(loss, apart) : -values.ensemble_prediction[k] * apart;
        }
        sums->member_error += weight * own * pack->is_real[g];
        sums->ambiguity += weight * at_least(divergence, all(0)) * pack->is_real[g];
    }
}

INLINE SpanTerms sum_slice(int loss, const Pack *pack, const Rows *data, const int32_t *order, int64_t rows,
                           int64_t span) {
    SpanTerms sums = {0};
    EACH (r, rows) {
        Row row = {.in_data = order[r], .in_slice = r, .slice_rows = rows};
        int has_weight = data->weight[row.in_data] > 0;
        if (has_weight && pack->last->units == 1) { // the usual case, compiled without the loops over outputs
            add_row(loss, 1, pack, data, row, span, &sums);
        } else if (has_weight) {
            add_row(loss, pack->last->units, pack, data, row, span, &sums);
        }
    }
    return sums;
}

/* The weighted terms of the rows that have just gone forward, for the runs of one span.
   order: (rows), positions in data */
INLINE SpanTerms slice_terms(const Pack *pack, const Rows *data, const int32_t *order, int64_t rows, int64_t span) {
    const Network *network = &pack->call->network;
    SpanTerms sums = {0};
    UNROLLED (loss, LOSSES) {
        if (loss == network->loss) {
            sums = sum_slice(loss, pack, data, order, rows, span);
        }
    }
    sums.member_error = across_members(pack, sums.member_error) / (float)network->members;
    sums.ambiguity = across_members(pack, sums.ambiguity) / (float)network->members;
    return sums;
}

INLINE double slice_weight(const Rows *data, const int32_t *order, int64_t rows) {
    double weight = 0;
    EACH (r, rows) {
        weight += data->weight[order[r]];
    }
    return weight;
}

/* Adds those terms, for every run, to `totals`.
   totals: (runs) */
static void add_slice(const Pack *pack, const Rows *data, const int32_t *order, int64_t rows, Terms *totals) {
    EACH (span, pack->spans) {
        SpanTerms sums = slice_terms(pack, data, order, rows, span);
        EACH (lane, LEAST(LANES, pack->call->network.runs)) {
            Terms *total = totals + span * LANES + lane;
            total->ensemble_error += sums.ensemble_error[lane];
            total->member_error += sums.member_error[lane];
            total->ambiguity += sums.ambiguity[lane];
            total->error_rate += sums.error_rate[lane];
        }
    }
}

/* Each term's weighted mean over all the rows of data.
   means: (runs) */
static void measure(const Pack *pack, const Rows *data, Terms *means) {
    int64_t runs = pack->call->network.runs;
    double weight = 0;
    memset(means, 0, runs * sizeof(Terms));
    find_levels(pack);
    for (int64_t start = 0; start < data->count; start += SLICE) {
        int32_t order[SLICE];
        int64_t rows = forward_from(pack, data, start, order);
        add_slice(pack, data, order, rows, means);
        weight += slice_weight(data, order, rows);
    }
    EACH (run, runs) {
        means[run].ensemble_error /= weight;
        means[run].member_error /= weight;
        means[run].ambiguity /= weight;
        means[run].error_rate /= weight;
    }
}

/* ---- The history ---- */

INLINE double total_of(const Sum *sum, int64_t lane) {
    return (double)sum->rounded[lane] + sum->rest[lane];
}

/* Adds to a sum, by Kahan's method: `add_to_sum` in training/measures.py. */
INLINE void add_to(Sum *sum, vec value) {
    vec owed = value + sum->rest;
    vec total = sum->rounded + owed;
    bits is_finite = (bits)(total - total == 0);
    sum->rest = choose(is_finite, owed - (total - sum->rounded), all(0));
    sum->rounded = total;
}

/* Adds some rows' weight and terms to this epoch's sums for the runs of one span. */
INLINE void add_to_sums(const Pack *pack, int64_t span, float weight, SpanTerms terms) {
    const History *history = pack->call->history;
    int64_t at = pack->first_span + span;
    add_to(history->weight + at, all(weight));
    add_to(history->ensemble_error.running + at, terms.ensemble_error);
    add_to(history->member_error.running + at, terms.member_error);
    add_to(history->ambiguity.running + at, terms.ambiguity);
}

/* Adds the training rows that have just gone forward to this epoch's sums, if the call keeps a history. */
static void add_to_history(const Pack *pack, const int32_t *order, int64_t rows) {
    if (!pack->call->history || pack->first_group > 0) { // in a team, the first thread does it
        return;
    }
    const Rows *train = &pack->call->train;
    EACH (span, pack->spans) {
        const int32_t *own_order = order_of(pack, order, span);
        add_to_sums(pack, span, slice_weight(train, own_order, rows), slice_terms(pack, train, own_order, rows, span));
    }
}

/* Writes the means of the epoch that has just ended into one curve of the pack's run r. */
INLINE void end_curve(const Pack *pack, const Curve *curve, int64_t r, double validation) {
    const History *history = pack->call->history;
    int64_t span = pack->first_span + r / LANES;
    int64_t at = (pack->first_run + r) * history->epochs + pack->call->loop.epoch - 1;
    curve->train[at] = total_of(curve->running + span, r % LANES) / total_of(history->weight + span, r % LANES);
    if (curve->validation) {
        curve->validation[at] = validation;
    }
}

/* Writes an epoch's means into the histories of the runs that are going, and clears the sums for the next.
   validation: (runs), their scores on the validation rows */
static void end_history_epoch(const Pack *pack, const Terms *validation) {
    const History *history = pack->call->history;
    EACH (r, pack->call->network.runs) {
        if (run_is_going(pack, r)) {
            end_curve(pack, &history->ensemble_error, r, validation[r].ensemble_error);
            end_curve(pack, &history->member_error, r, validation[r].member_error);
            end_curve(pack, &history->ambiguity, r, validation[r].ambiguity);
        }
    }
    EACH (span, pack->spans) {
        int64_t at = pack->first_span + span;
        history->weight[at] = (Sum){0};
        history->ensemble_error.running[at] = (Sum){0};
        history->member_error.running[at] = (Sum){0};
        history->ambiguity.running[at] = (Sum){0};
    }
}
