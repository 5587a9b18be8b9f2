/* A fully connected layer, and the activations. */
#pragma once

#include <string.h>

#include "call.h"
#include "matrix.h"
#include "pack.h"
#include "vectors.h"

INLINE void activate_as(int kind, vec *restrict output, vec *restrict slope, int64_t count) {
    EACH (i, count) {
        vec z = output[i];
        if (kind == LINEAR) {
            slope[i] = all(1);
        } else if (kind == SIGMOID) {
            vec s = sigmoid(z);
            output[i] = s;
            slope[i] = s - s * s;
        } else if (kind == TANH) {
            vec t = 2 * sigmoid(2 * z) - 1;
            output[i] = t;
            slope[i] = 1 - t * t;
        } else if (kind == RELU) {
            output[i] = at_least(z, all(0));
            slope[i] = choose((bits)(z > 0), all(1), all(0));
        } else if (kind == SILU) {
            vec s = sigmoid(z);
            output[i] = z * s;
            slope[i] = s + z * (s - s * s);
        } else if (kind == GELU) { // with tanh in place of the error function, as JAX has it
            vec s = sigmoid(z * (1.59576912f + 0.0713548163f * z * z));
            output[i] = z * s;
            slope[i] = s + z * (s - s * s) * (1.59576912f + 0.214064449f * z * z);
        }
    }
}

/* Applies the activation in place to `count` of a layer's outputs, from `start` on, and notes their slopes. */
static void activate(const Layer *layer, int64_t start, int64_t count) {
    UNROLLED (kind, ACTIVATIONS) {
        if (kind == layer->activation) {
            activate_as(kind, layer->output + start, layer->slope + start, count);
        }
    }
}

/* Gathers the inputs of an MLP's first layer.
   order: (rows), positions in data    pack->x: (rows, features + 1) */
static void gather_features(const Pack *pack, const Rows *data, const int32_t *order, int64_t rows) {
    int64_t n = pack->first->inputs;
    EACH (r, rows) {
        float *x = pack->x + r * (n + 1);
        memcpy(x, features_of(pack, data, order[r]), n * sizeof(float));
        x[n] = 1;
    }
}

/* Whether a layer's inputs are plain floats, which all lanes share. */
INLINE int has_plain_inputs(const Pack *pack, const Layer *layer) {
    return layer == pack->first && !pack->has_tiers;
}

/* A group's (rows, inputs + 1) for a layer. */
INLINE Matrix inputs_of(const Pack *pack, const Layer *layer, int64_t g, int64_t rows) {
    if (layer == pack->first) {
        return (Matrix){.start = pack->x, .down = layer->inputs + 1, .across = 1};
    }
    return by_row(layer[-1].output, layer - 1, g, rows);
}

/* A group's outputs, before the activation.
   output (rows, units) = inputs (rows, inputs + 1) x weights (inputs + 1, units) */
INLINE void dense_forward(const Pack *pack, const Layer *layer, int64_t g, int64_t rows) {
    Matrix inputs = inputs_of(pack, layer, g, rows);
    Matrix weights = by_input(pack, pack->weights, layer, g);
    Matrix output = by_row(layer->output, layer, g, rows);
    multiply(has_plain_inputs(pack, layer), inputs, weights, output, rows, layer->units, layer->inputs + 1, 0);
}

/* The gradient by a group's weights. With `add`, it is added to that of the batch's earlier slices.
   gradient (inputs + 1, units) = inputs' (inputs + 1, rows) x delta (rows, units) */
INLINE void dense_gradient(const Pack *pack, const Layer *layer, int64_t g, int64_t rows, int add) {
    Matrix inputs = inputs_of(pack, layer, g, rows);
    Matrix delta = deltas_of(layer, g, rows);
    Matrix gradient = by_input(pack, pack->gradient, layer, g);
    multiply(has_plain_inputs(pack, layer), transposed(inputs), delta, gradient, layer->inputs + 1, layer->units, rows,
             add);
}

/* Takes a group's deltas back to the layer before.
   its delta (rows, inputs) = delta (rows, units) x weights' (units, inputs), times its slope */
INLINE void dense_backward(const Pack *pack, const Layer *layer, int64_t g, int64_t rows) {
    const Layer *before = layer - 1;
    Matrix delta = deltas_of(layer, g, rows);
    Matrix weights = by_input(pack, pack->weights, layer, g);
    Matrix delta_before = deltas_of(before, g, rows);
    multiply(0, delta, transposed(weights), delta_before, rows, layer->inputs, layer->units, 0);
    vec *restrict values = delta_before.start;
    const vec *restrict slope = by_row(before->slope, before, g, rows).start;
    EACH (i, layer->inputs * rows) {
        values[i] *= slope[i];
    }
}
