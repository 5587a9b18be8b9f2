/* One row through the layers after the first, in a step of plain SGD. It needs no gradient: each weight moves as it
   is met. The deltas here have been multiplied by the learning rate already.

   A layer's arrays are (groups, units). Each function works on a *tile* of a layer: `units` units from j on, where
   `units` is a constant, so that their sums stay in registers. */
#pragma once

#include "dense.h"
#include "pack.h"
#include "vectors.h"

enum { TILE_UNITS = 6 }; // the most

/* The units in the next tile, when some are left. The last two share theirs, as a narrow tile has too few sums to keep
   a core busy. */
INLINE int64_t next_tile(int64_t left, int most) {
    return left <= most ? left : LEAST(most, (left + 1) / 2);
}

/* Calls work(units, j, ...) for each tile, of at most `most` units. With `units` from an UNROLLED loop, Clang 14 keeps
   the sums in memory. */
#define EACH_TILE(width, most, work, ...)                                                                              \
    for (int64_t j = 0; j < (width); j += next_tile((width) - j, most)) {                                              \
        switch (next_tile((width) - j, most)) {                                                                        \
        case 1: work(1, j, __VA_ARGS__); break;                                                                        \
        case 2: work(2, j, __VA_ARGS__); break;                                                                        \
        case 3: work(LEAST(3, most), j, __VA_ARGS__); break;                                                           \
        case 4: work(LEAST(4, most), j, __VA_ARGS__); break;                                                           \
        case 5: work(LEAST(5, most), j, __VA_ARGS__); break;                                                           \
        default: work(most, j, __VA_ARGS__);                                                                           \
        }                                                                                                              \
    }

/* A layer's outputs, before the activation.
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

/* Takes a layer's deltas back to the layer before, summing over its tiles, and moves its weights.
   delta before (inputs) = weights (inputs, units) x delta (units), times the slope before
   weights (inputs, units) -= input (inputs) x delta (units) */
INLINE void row_backward(int units, int64_t j, const Pack *pack, const Layer *layer) {
    int64_t n = layer->inputs;
    int64_t stride = layer->units;
    int is_last_tile = j + units == stride;
    EACH (g, pack->groups) {
        vec *w = pack->weights + g * pack->size + layer->offset + j;
        const vec *inputs = layer[-1].output + g * n;
        const vec *slope_before = layer[-1].slope + g * n;
        vec *delta_before = layer[-1].delta + g * n;
        vec delta[TILE_UNITS];
        UNROLLED (u, units) {
            delta[u] = layer->delta[g * stride + j + u];
            w[n * stride + u] -= delta[u];
        }
        EACH (i, n) {
            vec input = inputs[i];
            vec sum = j == 0 ? all(0) : delta_before[i];
            UNROLLED (u, units) {
                sum += w[i * stride + u] * delta[u];
                w[i * stride + u] -= input * delta[u];
            }
            delta_before[i] = is_last_tile ? slope_before[i] * sum : sum;
        }
    }
}

/* From the first layer's sums to the last's. */
APART void later_layers_forward(const Pack *restrict pack) {
    for (const Layer *layer = pack->first + 1; layer <= pack->last; layer++) {
        activate(layer - 1, 0, pack->groups * layer->inputs);
        EACH_TILE(layer->units, TILE_UNITS, row_forward, pack, layer);
    }
}

/* From the last layer's deltas to the first's. */
APART void later_layers_backward(const Pack *restrict pack) {
    for (const Layer *layer = pack->last; layer > pack->first; layer--) {
        EACH_TILE(layer->units, TILE_UNITS, row_backward, pack, layer);
    }
}
