/* Liu's rule for members with rows of their own: theory/own_rows.py, and the draws of training/resample.py. */
#pragma once

#include "call.h"
#include "draws.h"
#include "losses.h"
#include "pack.h"
#include "vectors.h"

INLINE int has_own_rows(const Call *call) {
    return call->train.member_weight || call->sampling.n_limits;
}

/* The weight that the user gave a training row for each member of a group; 0 in a spare lane. */
INLINE vec given_weights(const Pack *pack, int64_t g, int64_t row) {
    const Rows *train = &pack->call->train;
    if (!train->member_weight) {
        return train->weight[row] * pack->is_real[g];
    }
    return look_up(train->member_weight + row * pack->call->network.members, pack->member[g]) * pack->is_real[g];
}

/* How many copies of a training row each member of a group has drawn. */
INLINE vec copies(const Pack *pack, int64_t g, int64_t row) {
    const Sampling *sampling = &pack->call->sampling;
    const uint32_t *positions = pack->call->train.position;
    bits drawn = extend(pack->member_bits[g], positions ? positions[row] : row);
    signed_bits count = {0};
    EACH (i, sampling->n_limits) {
        count -= drawn < sampling->limits[i]; // true is -1
    }
    return __builtin_convertvector(count, vec);
}

/* The value where there is weight, and elsewhere 0, even if it has overflowed. */
INLINE vec if_held(vec weight, vec value) {
    return choose((bits)(weight > 0), value, all(0));
}

/* Fills pack->row_weights for one row and the groups of one span. Returns each run's total. */
INLINE vec weigh_members(const Pack *pack, int64_t row, int64_t span) {
    const Sampling *sampling = &pack->call->sampling;
    vec total = all(0);
    GROUPS_OF_SPAN (g, pack, span) {
        vec weight = given_weights(pack, g, row);
        if (sampling->n_limits) {
            weight *= copies(pack, g, row) * sampling->copy_weight;
        }
        pack->row_weights[g] = weight;
        total += weight;
    }
    return across_members(pack, total);
}

/* `apply_rule_to_row` for members whose weights are w, and whose outputs f have the weighted mean f_w:
   delta = w ((1 - s)(f - d) + s (f_w - d)) */
INLINE void apply_rule_to_own_row(int loss, int64_t n, const Pack *pack, Row row, int64_t span, float factor) {
    const Layer *last = pack->last;
    vec local[ROW_VALUES];
    RowValues values = room_for_row(pack, n, local);
    vec strength = pack->strength[span] * factor;
    vec over_total = 1 / weigh_members(pack, row.in_data, span); // no member uses it if it is infinite
    EACH (k, n) {
        vec sum = all(0);
        GROUPS_OF_SPAN (g, pack, span) {
            vec output = last->output[first_output(row, g, n) + k * row.slice_rows];
            sum += pack->row_weights[g] * if_held(pack->row_weights[g], output);
        }
        values.mean[k] = across_members(pack, sum) * over_total;
        values.target[k] = all(target_of(&pack->call->train, row, n, k));
    }
    predict(loss, values.mean, 1, n, values.ensemble_prediction);
    EACH (k, n) {
        values.coupling[k] = strength * residual(loss, values.ensemble_prediction[k], values.target[k]);
    }
    for (int64_t g = pack->first_group + span; g < pack->end_group; g += pack->spans) {
        int64_t first = first_output(row, g, n);
        vec weight = pack->row_weights[g] * pack->delta_scale[span];
        predict(loss, last->output + first, row.slice_rows, n, values.member_prediction);
        EACH (k, n) {
            int64_t at = first + k * row.slice_rows;
            vec miss = residual(loss, values.member_prediction[k], values.target[k]);
            last->delta[at] = if_held(weight, last->slope[at] * weight * ((1 - strength) * miss + values.coupling[k]));
        }
    }
}

INLINE void apply_rule_to_own_rows(int loss, const Pack *pack, const int32_t *order, int64_t rows, float factor) {
    EACH (span, pack->spans) {
        EACH (r, rows) {
            Row row = {.in_data = order_of(pack, order, span)[r], .in_slice = r, .slice_rows = rows};
            if (pack->last->units == 1) {
                apply_rule_to_own_row(loss, 1, pack, row, span, factor);
            } else {
                apply_rule_to_own_row(loss, pack->last->units, pack, row, span, factor);
            }
        }
    }
}
