/* A slice of rows through all the layers, forward and back. */
#pragma once

#include "call.h"
#include "dense.h"
#include "matrix.h"
#include "pack.h"
#include "table.h"
#include "vectors.h"

/* Fills the hidden layers' outputs and slopes, and the last layer's sums, from inputs that have been gathered. */
static void through_layers(const Pack *pack, int64_t rows, int is_training) {
    OWN_GROUPS (g, pack) {
        for (const Layer *layer = pack->first; layer <= pack->last; layer++) {
            if (layer == pack->first && has_table(pack)) {
                WITH_UNITS(table_forward, pack, g, rows, is_training);
            } else {
                dense_forward(pack, layer, g, rows);
            }
            if (layer->is_hidden) {
                Matrix output = by_row(layer->output, layer, g, rows);
                activate(layer, cell(output, 0, 0) - layer->output, layer->units * rows);
                EACH (r, rows) {
                    *cell(output, r, layer->units) = all(1);
                }
            }
        }
    }
}

/* Adds the members' priors to the last layer's sums.
   order: (rows), positions in data */
static void add_priors(const Pack *pack, const Rows *data, const int32_t *order, int64_t rows) {
    OWN_GROUPS (g, pack) {
        Matrix sums = by_row(pack->last->output, pack->last, g, rows);
        EACH (r, rows) {
            const vec *prior = data->prior + place_in_prior(pack, data, order[r], g);
            EACH (k, pack->last->units) {
                *cell(sums, r, k) += prior[k];
            }
        }
    }
}

/* Fills every layer's outputs and slopes. A TabularMLP needs `find_levels` first, and in training `draw_masks`.
   order: (rows), positions in data */
static void forward(const Pack *pack, const Rows *data, const int32_t *order, int64_t rows, int is_training) {
    if (has_table(pack)) {
        find_places(pack, data, order, rows);
    } else {
        gather_features(pack, data, order, rows);
    }
    through_layers(pack, rows, is_training);
    if (data->prior) {
        add_priors(pack, data, order, rows);
    }
    int64_t of_a_group = pack->last->units * rows;
    activate(pack->last, pack->first_group * of_a_group, (pack->end_group - pack->first_group) * of_a_group);
}

/* From the last layer's deltas, fills the others' and pack->gradient. With `add`, it adds to that gradient,
   as a TabularMLP's first layer always does. */
static void backward(const Pack *pack, int64_t rows, int add) {
    OWN_GROUPS (g, pack) {
        for (const Layer *layer = pack->last; layer > pack->first; layer--) {
            dense_gradient(pack, layer, g, rows, add);
            dense_backward(pack, layer, g, rows);
        }
        if (has_table(pack)) {
            WITH_UNITS(table_gradient, pack, g, rows);
        } else {
            dense_gradient(pack, pack->first, g, rows, add);
        }
    }
}

/* Takes the slice of data that starts at this row forward. Returns how many rows it has.
   order: (SLICE), which gets their positions */
INLINE int64_t forward_from(const Pack *pack, const Rows *data, int64_t start, int32_t *order) {
    int64_t rows = LEAST(SLICE, data->count - start);
    EACH (r, rows) {
        order[r] = start + r;
    }
    forward(pack, data, order, rows, 0);
    return rows;
}

/* The outputs of a pack whose networks are priors, with their scale in a linear last layer.
   prior: as `Rows` has it */
static void tabulate_priors(const Pack *pack, const Rows *data, vec *prior) {
    find_levels(pack);
    for (int64_t start = 0; start < data->count; start += SLICE) {
        int32_t order[SLICE];
        int64_t rows = forward_from(pack, data, start, order);
        EACH (g, pack->groups) {
            Matrix output = by_row(pack->last->output, pack->last, g, rows);
            EACH (r, rows) {
                EACH (k, pack->last->units) {
                    prior[place_in_prior(pack, data, start + r, g) + k] = *cell(output, r, k);
                }
            }
        }
    }
}

/* The outputs of a pack that has one run.
   outputs: (members, data->count, outputs) */
static void member_outputs(const Pack *pack, const Rows *data, float *outputs) {
    int64_t n = pack->last->units;
    find_levels(pack);
    for (int64_t start = 0; start < data->count; start += SLICE) {
        int32_t order[SLICE];
        int64_t rows = forward_from(pack, data, start, order);
        EACH (member, pack->call->network.members) {
            Matrix output = by_row(pack->last->output, pack->last, member / LANES, rows);
            EACH (r, rows) {
                EACH (k, n) {
                    outputs[(member * data->count + start + r) * n + k] = (*cell(output, r, k))[member % LANES];
                }
            }
        }
    }
}
