/* Steps of plain SGD on one row each, for an MLP, with one pass over the first layer's weights for a block of rows.

   At row s, a unit of the first layer moves its weights by -m_s x_s and its bias by -m_s, where the *move* m_s is the
   learning rate times the unit's delta. So its sum at a later row t needs only the weights from before all of those:

       z_t = w . x_t + b - (the sum over s < t of (x_s . x_t + 1) m_s)

   That is exact but for rounding, and every unit of every member shares the *overlap* x_s . x_t + 1. So one pass
   applies the previous block's moves to each weight, and adds it into the next block's sums while it is in a register.

   A block here has two rows. By then the pass waits for its multiplications and no longer for memory, so a longer
   block would only add corrections. Rounding depends on which rows share a block, so loop.h never pauses within one.

   Each span of a pack may take the rows in its own order. Few runs that share an order can then join others in a wide
   pack, whose groups fill the time that each would spend waiting for its activations and the rule.

   Arrays and tiles are as in row_layers.h, and the deltas include the learning rate. */
#pragma once

#include <float.h>

#include "call.h"
#include "dense.h"
#include "optimizer.h"
#include "pack.h"
#include "row_layers.h"
#include "rule.h"
#include "scores.h"
#include "vectors.h"

// In the pass each unit of a tile holds two moves, two sums and a weight, and only AVX-512 has 32 registers.
// With fewer, a tile is too narrow to keep the core busy during an activation's long chain of steps. So a shallow
// network's activations then follow the pass, in wide tiles.
enum { PASS_UNITS = LANES == 16 ? 6 : 3, HANDS_ON_IN_THE_PASS = PASS_UNITS >= (int)TILE_UNITS };

/* A span's block at position t of a window's rows. Rows beyond its end are blank. */
INLINE Block block_at(const Pack *pack, int64_t span, int64_t t, int64_t count) {
    const Rows *train = &pack->call->train;
    const int32_t *order = order_of(pack, pack->order, span);
    return (Block){
        .first = t < count ? features_of(pack, train, order[t]) : pack->blank_row,
        .second = t + 1 < count ? features_of(pack, train, order[t + 1]) : pack->blank_row,
    };
}

/* Fills pack->overlaps for a span's blocks of a window. */
static void find_overlaps(const Pack *pack, int64_t span, int64_t count) {
    for (int64_t t = 0; t < count; t += BLOCK_ROWS) {
        Block block = block_at(pack, span, t, count);
        double overlap = 1;
        EACH (i, pack->first->inputs) {
            overlap += (double)block.first[i] * block.second[i];
        }
        // It stays finite, as huge inputs give a saturated unit a move of 0, and 0 times infinity is NaN.
        pack->overlaps[t / BLOCK_ROWS * pack->orders + span] =
            fabs(overlap) > FLT_MAX ? copysign(FLT_MAX, overlap) : overlap;
    }
}

/* ---- A shallow network ----

   With one hidden layer and one output, as in the papers, a hidden unit's delta is the output's times a *gain* that is
   known on the way forward. So nothing goes backward, and a tile's sums become the output's while in registers. */

INLINE int is_shallow(const Pack *pack) {
    return pack->last == pack->first + 1 && pack->last->units == 1;
}

/* Moves a tile's weights to the output for the row before, and then takes this row through them.
   values: (units), the hidden units' sums    The hidden layer's slopes get their gains. */
INLINE void shallow_forward(int units, int64_t j, const Pack *pack, int64_t g, vec *values) {
    int64_t n = pack->first->units;
    vec *restrict w = pack->weights + g * pack->size + pack->last->offset;
    vec *restrict hidden = pack->first->output + g * n + j;
    vec *restrict gain = pack->first->slope + g * n + j;
    vec delta = pack->last->delta[g];
    vec slope[TILE_UNITS] = {0};
    UNROLLED (kind, ACTIVATIONS) {
        if (kind == pack->first->activation) {
            UNROLLED (u, units) {
                activate_as(kind, values + u, slope + u, 1);
            }
        }
    }
    if (j == 0) {
        w[n] -= delta;
    }
    vec sum = j == 0 ? w[n] : pack->last->output[g];
    UNROLLED (u, units) {
        vec weight = w[j + u] - delta * hidden[u];
        w[j + u] = weight;
        hidden[u] = values[u];
        gain[u] = slope[u] * weight;
        sum += weight * values[u];
    }
    pack->last->output[g] = sum;
}

/* ---- The first layer ---- */

/* The move of the unit at this position in group g, for the row that went forward last. */
INLINE vec latest_move(int shallow, const Pack *pack, int64_t g, int64_t at) {
    return shallow ? pack->last->delta[g] * pack->first->slope[at] : pack->first->delta[at];
}

/* Hands on a tile's sums for the row that is going forward.
   sums: (units) */
INLINE void hand_on(int units, int64_t j, int shallow, const Pack *pack, int64_t g, vec *sums) {
    if (shallow) {
        shallow_forward(units, j, pack, g, sums);
        return;
    }
    UNROLLED (u, units) {
        pack->first->output[g * pack->first->units + j + u] = sums[u];
    }
}

/* The pass, which moves the weights for the previous block and finds the sums for the next.
   weights (features, units) -= previous (2, features) x moves (2, units)
   sums (2, units) = next (2, features) x weights (features, units) + bias */
INLINE void pass_over_tile(int units, int64_t j, int shallow, const Pack *pack) {
    int64_t n = pack->first->inputs;
    int64_t stride = pack->first->units;
    EACH (g, pack->groups) {
        Block previous = pack->previous[which_order(pack, g)];
        Block next = pack->next[which_order(pack, g)];
        int64_t at = g * stride + j;
        vec *w = pack->weights + g * pack->size + j;
        vec *bias = w + n * stride;
        vec first_move[PASS_UNITS];
        vec second_move[PASS_UNITS];
        vec first_sum[PASS_UNITS];
        vec second_sum[PASS_UNITS];
        UNROLLED (u, units) {
            first_move[u] = pack->first_moves[at + u];
            second_move[u] = latest_move(shallow, pack, g, at + u);
        }
        UNROLLED (u, units) {
            bias[u] = bias[u] - first_move[u] - second_move[u];
            first_sum[u] = bias[u];
            second_sum[u] = bias[u];
        }
        EACH (i, n) {
            vec weight[PASS_UNITS];
            UNROLLED (u, units) {
                weight[u] = w[u] - previous.first[i] * first_move[u];
            }
            UNROLLED (u, units) {
                weight[u] -= previous.second[i] * second_move[u];
            }
            UNROLLED (u, units) {
                first_sum[u] += next.first[i] * weight[u];
            }
            UNROLLED (u, units) {
                second_sum[u] += next.second[i] * weight[u];
            }
            UNROLLED (u, units) {
                w[u] = weight[u];
            }
            w += stride;
        }
        UNROLLED (u, units) {
            pack->second_sums[at + u] = second_sum[u];
        }
        if (HANDS_ON_IN_THE_PASS || !shallow) {
            hand_on(units, j, shallow, pack, g, first_sum);
        } else {
            UNROLLED (u, units) {
                pack->first_sums[at + u] = first_sum[u];
            }
        }
    }
}

/* Hands on a shallow network's sums for the first row, if the pass has left them. */
INLINE void hand_on_first_sums(int units, int64_t j, const Pack *pack) {
    EACH (g, pack->groups) {
        vec sums[TILE_UNITS];
        UNROLLED (u, units) {
            sums[u] = pack->first_sums[g * pack->first->units + j + u];
        }
        shallow_forward(units, j, pack, g, sums);
    }
}

/* The identity, which corrects the second row's sums for the first row's moves.
   sums (units) = second_sums (units) - overlap * first_moves (units)    overlaps: (orders) */
INLINE void correct_tile(int units, int64_t j, int shallow, const Pack *pack, const float *overlaps) {
    EACH (g, pack->groups) {
        float overlap = overlaps[which_order(pack, g)];
        int64_t at = g * pack->first->units + j;
        vec *restrict moves = pack->first_moves + at;
        vec sums[TILE_UNITS];
        UNROLLED (u, units) {
            moves[u] = latest_move(shallow, pack, g, at + u);
            sums[u] = pack->second_sums[at + u] - overlap * moves[u];
        }
        hand_on(units, j, shallow, pack, g, sums);
    }
}

/* Takes the first row of the block at position t as far as the last layer's sums. */
APART void first_row_forward(const Pack *restrict pack, int64_t t, int64_t count) {
    EACH (span, pack->orders) {
        pack->previous[span] = pack->next[span];
        pack->next[span] = block_at(pack, span, t, count);
    }
    if (is_shallow(pack)) {
        EACH_TILE(pack->first->units, PASS_UNITS, pass_over_tile, 1, pack);
        if (!HANDS_ON_IN_THE_PASS) {
            EACH_TILE(pack->first->units, TILE_UNITS, hand_on_first_sums, pack);
        }
    } else {
        EACH_TILE(pack->first->units, PASS_UNITS, pass_over_tile, 0, pack);
        later_layers_forward(pack);
    }
}

/* The same for its second row, once the first has its deltas. */
APART void second_row_forward(const Pack *restrict pack, int64_t t) {
    const float *overlaps = pack->overlaps + t / BLOCK_ROWS * pack->orders;
    if (is_shallow(pack)) {
        EACH_TILE(pack->first->units, TILE_UNITS, correct_tile, 1, pack, overlaps);
    } else {
        EACH_TILE(pack->first->units, TILE_UNITS, correct_tile, 0, pack, overlaps);
        later_layers_forward(pack);
    }
}

/* ---- The steps ---- */

/* Adds the members' priors to the last layer's sums, for the row at position t of a window of `count`. The rows come
   in a random order, so it asks for a later one's now, to have it in the cache by then. */
APART void add_priors_to_row(const Pack *restrict pack, int64_t t, int64_t count) {
    const Rows *train = &pack->call->train;
    int64_t n = pack->last->units;
    EACH (g, pack->groups) {
        const int32_t *order = order_of(pack, pack->order, g);
        const vec *prior = train->prior + place_in_prior(pack, train, order[t], g);
        const vec *later = train->prior + place_in_prior(pack, train, order[LEAST(t + BLOCK_ROWS, count - 1)], g);
        EACH (k, n) {
            pack->last->output[g * n + k] += prior[k];
            __builtin_prefetch(later + k);
        }
    }
}

/* From the last layer's sums, finds the deltas for the row at position t of the window. */
INLINE void row_backward_from_sums(const Pack *pack, int64_t t, int64_t count, int64_t step) {
    float rate = rate_at(&pack->call->optimizer, step);
    EACH (span, pack->spans) {
        pack->delta_scale[span] = rate * pack->step_scale[span];
    }
    if (pack->call->train.prior) {
        add_priors_to_row(pack, t, count);
    }
    activate(pack->last, 0, pack->groups * pack->last->units);
    apply_rule(pack, pack->order + t, 1, step);
    add_to_history(pack, pack->order + t, 1);
    if (!is_shallow(pack)) {
        later_layers_backward(pack);
    }
}

/* Makes the row that went forward last into one that moves nothing. */
static void clear_latest_row(const Pack *pack) {
    for (const Layer *layer = pack->first; layer <= pack->last; layer++) {
        EACH (i, pack->groups * layer->units) {
            layer->output[i] = layer->slope[i] = layer->delta[i] = all(0);
        }
    }
}

/* A step on each of the first `count` rows of pack->order, whose overlaps have been found. The weights move for a
   block as the next goes forward, so there is one pass more than there are blocks. */
static void train_rows(const Pack *pack, int64_t count, int64_t first_step) {
    EACH (span, pack->orders) {
        pack->next[span] = (Block){.first = pack->blank_row, .second = pack->blank_row};
    }
    clear_latest_row(pack);
    memset(pack->first_moves, 0, pack->groups * pack->first->units * sizeof(vec));
    for (int64_t t = 0; t < count; t += BLOCK_ROWS) {
        first_row_forward(pack, t, count);
        row_backward_from_sums(pack, t, count, first_step + t);
        second_row_forward(pack, t);
        if (t + 1 < count) {
            row_backward_from_sums(pack, t + 1, count, first_step + t + 1);
        } else {
            clear_latest_row(pack);
        }
    }
    first_row_forward(pack, count, count);
}
