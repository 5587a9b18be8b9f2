/* Steps of plain SGD on one row each, for an MLP. They need no gradient: each weight moves as it is met.

   A layer's arrays are (groups, units) here. Each function works on a *tile* of a layer: `units` units from j on,
   where `units` is a constant, so that their sums stay in registers. */
#pragma once

#include "call.h"
#include "dense.h"
#include "optimizer.h"
#include "pack.h"
#include "rule.h"
#include "scores.h"
#include "vectors.h"

enum { TILE_UNITS = 6 };

/* Calls work(units, j, ...) for each tile. With `units` from an UNROLLED loop, Clang 14 keeps the sums in memory. */
#define EACH_TILE(width, work, ...)                                                                                    \
    for (int64_t j = 0; j < (width); j += TILE_UNITS) {                                                                \
        switch ((width) - j) {                                                                                         \
        case 1: work(1, j, __VA_ARGS__); break;                                                                        \
        case 2: work(2, j, __VA_ARGS__); break;                                                                        \
        case 3: work(3, j, __VA_ARGS__); break;                                                                        \
        case 4: work(4, j, __VA_ARGS__); break;                                                                        \
        case 5: work(5, j, __VA_ARGS__); break;                                                                        \
        default: work(TILE_UNITS, j, __VA_ARGS__);                                                                     \
        }                                                                                                              \
    }

/* A group's learning rate, in each lane. `spans` is a power of two. */
INLINE vec group_rate(const Pack *pack, int64_t g, float rate) {
    return rate * pack->step_scale[g & (pack->spans - 1)];
}

/* A later layer's outputs, before the activation.
   output (units) = input (inputs) x weights (inputs, units) + bias */
INLINE void row_forward(int units, int64_t j, const Pack *pack, const Layer *layer) {
    int64_t n = layer->inputs;
    int64_t stride = layer->units;
    EACH (g, pack->groups) {
        const vec *w = pack->weights + g * pack->size + layer->offset + j;
        const vec *input = layer[-1].output + g * n;
        vec sum[TILE_UNITS];
        UNROLLED (u, units) {
            sum[u] = w[n * stride + u];
        }
        EACH (i, n) {
            UNROLLED (u, units) {
                sum[u] += w[i * stride + u] * input[i];
            }
        }
        UNROLLED (u, units) {
            layer->output[g * stride + j + u] = sum[u];
        }
    }
}

/* Takes a later layer's deltas back to the layer before, summing over its tiles, and moves its weights.
   delta before (inputs) = weights (inputs, units) x delta (units), times the slope before
   weights (inputs, units) -= rate * input (inputs) x delta (units) */
INLINE void row_backward(int units, int64_t j, const Pack *pack, const Layer *layer, float rate) {
    int64_t n = layer->inputs;
    int64_t stride = layer->units;
    int is_last_tile = j + units == stride;
    EACH (g, pack->groups) {
        vec *w = pack->weights + g * pack->size + layer->offset + j;
        const vec *input = layer[-1].output + g * n;
        const vec *slope_before = layer[-1].slope + g * n;
        vec *delta_before = layer[-1].delta + g * n;
        vec step = group_rate(pack, g, rate);
        vec delta[TILE_UNITS];
        UNROLLED (u, units) {
            delta[u] = layer->delta[g * stride + j + u];
            w[n * stride + u] -= step * delta[u];
        }
        EACH (i, n) {
            vec scaled = step * input[i];
            vec sum = j == 0 ? all(0) : delta_before[i];
            UNROLLED (u, units) {
                sum += w[i * stride + u] * delta[u];
                w[i * stride + u] -= scaled * delta[u];
            }
            delta_before[i] = is_last_tile ? slope_before[i] * sum : sum;
        }
    }
}

/* From the first layer's sums to the last's. */
INLINE void later_layers_forward(const Pack *pack) {
    for (const Layer *layer = pack->first + 1; layer <= pack->last; layer++) {
        activate(layer - 1, 0, pack->groups * layer->inputs);
        EACH_TILE(layer->units, row_forward, pack, layer);
    }
}

/* From the last layer's deltas to the first's. */
INLINE void later_layers_backward(const Pack *pack, float rate) {
    for (const Layer *layer = pack->last; layer > pack->first; layer--) {
        EACH_TILE(layer->units, row_backward, pack, layer, rate);
    }
}

/* Whether the pass over the first layer also does its activation and the output's layer, while a tile's values are in
   registers. That is for one hidden layer and one output, and gains only with AVX-512's 32 registers. */
INLINE int is_one_pass(const Pack *pack) {
    return LANES == 16 && pack->last == pack->first + 1 && pack->last->units == 1;
}

/* `row_backward` for the one output, in one group and for a tile of the hidden units.
   delta: (units), which gets theirs */
INLINE void output_backward(int units, int64_t j, const Pack *pack, int64_t g, vec step, vec *delta) {
    const Layer *hidden = pack->first;
    vec *w = pack->weights + g * pack->size + pack->last->offset;
    vec output_delta = pack->last->delta[g];
    if (j == 0) {
        w[hidden->units] -= step * output_delta;
    }
    UNROLLED (u, units) {
        int64_t at = g * hidden->units + j + u;
        delta[u] = hidden->slope[at] * (0 + w[j + u] * output_delta); // rounded as a sum is, to the sign of a zero
        w[j + u] -= step * hidden->output[at] * output_delta;
    }
}

/* The activation of those units, and then `row_forward` for the one output.
   values: (units), their sums, which become their outputs */
INLINE void output_forward(int units, int64_t j, const Pack *pack, int64_t g, vec *values) {
    const Layer *hidden = pack->first;
    const vec *w = pack->weights + g * pack->size + pack->last->offset;
    UNROLLED (kind, ACTIVATIONS) {
        if (kind == hidden->activation) {
            UNROLLED (u, units) {
                activate_as(kind, values + u, hidden->slope + g * hidden->units + j + u, 1);
            }
        }
    }
    vec sum = j == 0 ? w[hidden->units] : pack->last->output[g];
    UNROLLED (u, units) {
        sum += w[j + u] * values[u];
    }
    pack->last->output[g] = sum;
}

/* The first layer has most of the weights, so one pass both moves them for row x and applies them to the next row.
   weights (features, units) -= rate * x (features) x delta (units)
   output (units) = next (features) x weights (features, units) + bias */
INLINE void first_layer(int units, int64_t j, const Pack *pack, const float *x, const float *next, float rate) {
    const Layer *layer = pack->first;
    int64_t n = layer->inputs;
    int64_t stride = layer->units;
    EACH (g, pack->groups) {
        vec *w = pack->weights + g * pack->size + j;
        vec step = group_rate(pack, g, rate);
        vec delta[TILE_UNITS];
        vec move[TILE_UNITS];
        vec sum[TILE_UNITS];
        if (is_one_pass(pack)) {
            output_backward(units, j, pack, g, step, delta);
        } else {
            UNROLLED (u, units) {
                delta[u] = layer->delta[g * stride + j + u];
            }
        }
        UNROLLED (u, units) {
            move[u] = step * delta[u];
            w[n * stride + u] -= move[u];
            sum[u] = w[n * stride + u];
        }
        EACH (i, n) {
            vec old_input = all(x[i]);
            vec new_input = all(next[i]);
            UNROLLED (u, units) {
                w[u] -= old_input * move[u];
                sum[u] += w[u] * new_input;
            }
            w += stride;
        }
        if (is_one_pass(pack)) {
            output_forward(units, j, pack, g, sum);
        }
        UNROLLED (u, units) {
            layer->output[g * stride + j + u] = sum[u];
        }
    }
}

/* Sets to 0 all that the first pass takes from a row before it, as there is none. */
static void clear_values(const Pack *pack) {
    for (const Layer *layer = pack->first; layer <= pack->last; layer++) {
        EACH (i, pack->groups * layer->units) {
            layer->output[i] = layer->slope[i] = layer->delta[i] = all(0);
        }
    }
}

/* A step on each row of a window. The first layer moves for a row as the next goes forward, so it has one pass more.
   order: (count), positions in the training rows */
static void train_rows(const Pack *restrict pack, const int32_t *order, int64_t count, int64_t first_step) {
    const Call *call = pack->call;
    const float *x = pack->blank_row; // the first pass moves nothing
    float rate = 0;
    clear_values(pack);
    EACH (t, count + 1) {
        const float *next = t < count ? features_of(pack, &call->train, order[t]) : pack->blank_row;
        EACH_TILE(pack->first->units, first_layer, pack, x, next, rate);
        if (t == count) {
            break;
        }
        x = next;
        rate = rate_at(&call->optimizer, first_step + t);
        if (!is_one_pass(pack)) {
            later_layers_forward(pack);
        }
        activate(pack->last, 0, pack->groups * pack->last->units);
        add_to_history(pack, order + t, 1);
        apply_rule(pack, order + t, 1, first_step + t, 1);
        if (!is_one_pass(pack)) {
            later_layers_backward(pack, rate);
        }
    }
}
