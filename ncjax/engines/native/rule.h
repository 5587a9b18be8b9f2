/* The rule: the gradient at each member's outputs, through which the members affect each other. */
#pragma once

#include "call.h"
#include "losses.h"
#include "own_rows.h"
#include "pack.h"
#include "vectors.h"

/* The last layer's deltas for one row: the formula of `Rule`, with the predictions in place of f. The layer has n
   units. `factor` multiplies the strength, and `share` is the row's weight in its batch's mean. */
INLINE void apply_rule_to_row(int loss, int64_t n, const Pack *pack, Row row, float factor, float share) {
    const Rule *rule = &pack->call->rule;
    const Layer *last = pack->last;
    EACH (span, pack->spans) {
        vec strength = pack->strength[span] * factor;
        vec own = (1 - rule->own * strength) * share;
        take_row(pack, &pack->call->train, row, span, n);
        predict(loss, pack->mean, 1, n, pack->ensemble_prediction);
        EACH (k, n) {
            vec d = pack->target[k];
            vec miss = residual(loss, pack->ensemble_prediction[k], d);
            pack->coupling[k] = (rule->pull * miss + rule->shift * (d - 0.5f)) * (strength * share);
        }
        for (int64_t g = pack->first_group + span; g < pack->end_group; g += pack->spans) {
            int64_t first = first_output(row, g, n);
            predict(loss, last->output + first, row.slice_rows, n, pack->member_prediction);
            EACH (k, n) {
                int64_t at = first + k * row.slice_rows;
                vec miss = residual(loss, pack->member_prediction[k], pack->target[k]);
                last->delta[at] = last->slope[at] * ((own * miss + pack->coupling[k]) * pack->is_real[g]);
            }
        }
    }
}

/* Sets a row's deltas to 0. A weight of 0 would not, if the row's prediction had overflowed. */
INLINE void ignore_row(const Pack *pack, Row row) {
    int64_t n = pack->last->units;
    OWN_GROUPS (g, pack) {
        EACH (k, n) {
            pack->last->delta[first_output(row, g, n) + k * row.slice_rows] = all(0);
        }
    }
}

INLINE void apply_rule_as(int loss, const Pack *pack, const int32_t *order, int64_t rows, float factor, float share) {
    EACH (r, rows) {
        Row row = {.in_data = order[r], .in_slice = r, .slice_rows = rows};
        float weight = pack->call->train.weight[row.in_data];
        if (weight == 0) {
            ignore_row(pack, row);
        } else if (pack->last->units == 1) { // the usual case, compiled without the loops over outputs
            apply_rule_to_row(loss, 1, pack, row, factor, share * weight);
        } else {
            apply_rule_to_row(loss, pack->last->units, pack, row, factor, share * weight);
        }
    }
}

/* Fills the last layer's deltas, (groups, outputs, rows), for the training rows that have just gone forward.
   `step` counts from the start of this call, and `share` is 1 over the size of the batch.
   order: (rows), positions in the training rows */
static void apply_rule(const Pack *pack, const int32_t *order, int64_t rows, int64_t step, float share) {
    const float *factors = pack->call->rule.strength_factors;
    float factor = factors ? factors[step] : 1;
    UNROLLED (loss, LOSSES) {
        if (loss == pack->call->network.loss && has_own_rows(pack->call)) {
            apply_rule_to_own_rows(loss, pack, order, rows, factor, share);
        } else if (loss == pack->call->network.loss) {
            apply_rule_as(loss, pack, order, rows, factor, share);
        }
    }
}
