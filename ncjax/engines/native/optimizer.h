/* The optimisers, as optax has them. Steps count from the start of this call. */
#pragma once

#include <math.h>

#include "call.h"
#include "pack.h"
#include "vectors.h"

/* The learning rate at a step. */
INLINE float rate_at(const Optimizer *optimizer, int64_t step) {
    return optimizer->rates ? optimizer->rates[step] : optimizer->rate;
}

/* Where the optimiser's constants for a step are kept, for as long as its window lasts. */
INLINE Update *update_at(const Pack *pack, int64_t step) {
    return pack->updates + step % WINDOW_ROWS;
}

/* Works out the constants, as must be done before any weight takes this step. */
static void prepare_update(const Pack *pack, int64_t step) {
    const Optimizer *optimizer = &pack->call->optimizer;
    int64_t count = optimizer->steps + step + 1;
    int is_adam = optimizer->kind == ADAMW;
    // Adam's direction, (m / bias1) / (root(v / bias2) + epsilon), is scale * m / (root(v) + epsilon * root(bias2)).
    double bias1 = is_adam ? 1 - pow(optimizer->decay1, count) : 1;
    double root_of_bias2 = is_adam ? sqrt(1 - pow(optimizer->decay2, count)) : 1;
    double scale = root_of_bias2 / bias1;
    *update_at(pack, step) = (Update){
        .rate = rate_at(optimizer, step) * scale,
        .decay1 = optimizer->decay1,
        .decay2 = optimizer->decay2,
        .rest1 = 1 - optimizer->decay1,
        .rest2 = 1 - optimizer->decay2,
        .epsilon = optimizer->epsilon * root_of_bias2,
        .weight_decay = optimizer->weight_decay / scale,
    };
}

/* The gradient by some weights. If they are idle, it is their penalty's alone, and so need not be stored. */
typedef struct {
    int is_idle;
    float penalty;
    const vec *stored;
} Gradient;

INLINE vec gradient_at(Gradient gradient, const vec *w, int64_t i) {
    return gradient.is_idle ? gradient.penalty * w[i] : gradient.stored[i];
}

/* In these three, w, the moments and the gradient are each (size). */
INLINE void sgd(vec *restrict w, Gradient gradient, int64_t size, vec rate) {
    EACH (i, size) {
        w[i] -= rate * gradient_at(gradient, w, i);
    }
}

INLINE void momentum(vec *restrict w, vec *restrict m, Gradient gradient, int64_t size, vec rate, float decay) {
    EACH (i, size) {
        m[i] = decay * m[i] + gradient_at(gradient, w, i);
        w[i] -= rate * m[i];
    }
}

INLINE void adamw(vec *restrict w, vec *restrict m, vec *restrict v, Gradient gradient, int64_t size, vec rate,
                  Update adam) {
    EACH (i, size) {
        vec g = gradient_at(gradient, w, i);
        m[i] = adam.decay1 * m[i] + adam.rest1 * g;
        v[i] = adam.decay2 * v[i] + adam.rest2 * g * g;
        w[i] -= rate * (m[i] / (square_root(v[i]) + adam.epsilon) + adam.weight_decay * w[i]);
    }
}

/* Moves `size` of group g's weights, from `first` on. */
INLINE void move_weights(const Pack *pack, int64_t g, int64_t first, int64_t size, Gradient gradient, Update update) {
    const Optimizer *optimizer = &pack->call->optimizer;
    int64_t at = pack->first_weight + g * pack->size + first;
    vec *w = pack->weights + g * pack->size + first;
    vec rate = update.rate * pack->step_scale[g & (pack->spans - 1)]; // `spans` is a power of two
    if (optimizer->kind == SGD) {
        sgd(w, gradient, size, rate);
    } else if (optimizer->kind == MOMENTUM) {
        momentum(w, optimizer->moment1 + at, gradient, size, rate, update.decay1);
    } else {
        adamw(w, optimizer->moment1 + at, optimizer->moment2 + at, gradient, size, rate, update);
    }
}

/* Moves each network's weights from `first` to before `end` by pack->gradient. */
static void optimise(const Pack *pack, int64_t step, int64_t first, int64_t end) {
    OWN_GROUPS (g, pack) {
        Gradient gradient = {.stored = pack->gradient + g * pack->size + first};
        move_weights(pack, g, first, end - first, gradient, *update_at(pack, step));
    }
}
