/* The rule: the gradient at each member's outputs, through which the members affect each other. */
#pragma once

#include "call.h"
#include "losses.h"
#include "own_rows.h"
#include "pack.h"
#include "vectors.h"

/* What the strength is multiplied by at a step. */
INLINE float strength_factor(const Rule *rule, int64_t step) {
    return rule->strength_factors ? rule->strength_factors[step] : 1;
}

/* The last layer's deltas for one row and one span: the formula of `Rule`, with the predictions in place of f. The
   layer has n units. `factor` multiplies the strength, and `weight` is the row's. */
INLINE void apply_rule_to_row(int loss, int64_t n, const Pack *pack, Row row, int64_t span, float factor,
                              float weight) {
    const Rule *rule = &pack->call->rule;
    const Layer *last = pack->last;
    vec local[ROW_VALUES];
    RowValues values = room_for_row(pack, n, local);
    vec strength = pack->strength[span] * factor;
    vec share = weight * pack->delta_scale[span];
    vec own = (1 - rule->own * strength) * share;
    take_row(pack, &pack->call->train, row, span, n, values);
    predict(loss, values.mean, 1, n, values.ensemble_prediction);
    EACH (k, n) {
        vec d = values.target[k];
        vec miss = residual(loss, values.ensemble_prediction[k], d);
        values.coupling[k] = (rule->pull * miss + rule->shift * (d - 0.5f)) * (strength * share);
    }
    for (int64_t g = pack->first_group + span; g < pack->end_group; g += pack->spans) {
        int64_t first = first_output(row, g, n);
        predict(loss, last->output + first, row.slice_rows, n, values.member_prediction);
        EACH (k, n) {
            int64_t at = first + k * row.slice_rows;
            vec miss = residual(loss, values.member_prediction[k], values.target[k]);
            last->delta[at] = (last->slope[at] * pack->is_real[g]) * (own * miss + values.coupling[k]);
        }
    }
}

/* Sets a row's deltas to 0. A weight of 0 would not, if the row's prediction had overflowed. */
INLINE void ignore_row(const Pack *pack, Row row, int64_t span) {
    int64_t n = pack->last->units;
    for (int64_t g = pack->first_group + span; g < pack->end_group; g += pack->spans) {
        EACH (k, n) {
            pack->last->delta[first_output(row, g, n) + k * row.slice_rows] = all(0);
        }
    }
}

INLINE void apply_rule_as(int loss, int64_t n, const Pack *pack, const int32_t *order, int64_t rows, float factor) {
    EACH (span, pack->spans) {
        EACH (r, rows) {
            Row row = {.in_data = order_of(pack, order, span)[r], .in_slice = r, .slice_rows = rows};
            float weight = pack->call->train.weight[row.in_data];
            if (weight == 0) {
                ignore_row(pack, row, span);
            } else {
                apply_rule_to_row(loss, n, pack, row, span, factor, weight);
            }
        }
    }
}

/* Fills the last layer's deltas, (groups, outputs, rows), for the training rows that have just gone forward.
   They are multiplied by pack->delta_scale. `step` counts from the start of this call.
   order: (rows), positions in the training rows */
APART void apply_rule(const Pack *restrict pack, const int32_t *order, int64_t rows, int64_t step) {
    float factor = strength_factor(&pack->call->rule, step);
    UNROLLED (loss, LOSSES) {
        if (loss == pack->call->network.loss && has_own_rows(pack->call)) {
            apply_rule_to_own_rows(loss, pack, order, rows, factor);
        } else if (loss == pack->call->network.loss && pack->last->units == 1) {
            // The usual case is compiled without the loops over outputs.
            apply_rule_as(loss, 1, pack, order, rows, factor);
        } else if (loss == pack->call->network.loss) {
            apply_rule_as(loss, pack->last->units, pack, order, rows, factor);
        }
    }
}
