/* The optimisers, as optax has them. In each, w, gradient and the moments are one group's (size). */
#pragma once

#include <math.h>

#include "call.h"
#include "pack.h"
#include "vectors.h"

/* The learning rate at a step, which counts from the start of this call. */
INLINE float rate_at(const Optimizer *optimizer, int64_t step) {
    return optimizer->rates ? optimizer->rates[step] : optimizer->rate;
}

INLINE void sgd(vec *restrict w, const vec *restrict gradient, int64_t size, vec rate) {
    EACH (i, size) {
        w[i] -= rate * gradient[i];
    }
}

INLINE void momentum(vec *restrict w, vec *restrict m, const vec *restrict gradient, int64_t size, vec rate,
                     float decay) {
    EACH (i, size) {
        m[i] = decay * m[i] + gradient[i];
        w[i] -= rate * m[i];
    }
}

/* AdamW's constants at one step. */
typedef struct {
    float decay1;
    float decay2;
    float rest1; // 1 - decay1
    float rest2;
    float unbias1; // corrects the first moment for starting at 0
    float unbias2;
    float epsilon;
    float weight_decay;
} Adam;

INLINE Adam adam_at(const Optimizer *optimizer, int64_t step) {
    int64_t count = optimizer->steps + step + 1;
    return (Adam){
        .decay1 = optimizer->decay1,
        .decay2 = optimizer->decay2,
        .rest1 = 1 - optimizer->decay1,
        .rest2 = 1 - optimizer->decay2,
        .unbias1 = 1 / (1 - pow(optimizer->decay1, count)),
        .unbias2 = 1 / (1 - pow(optimizer->decay2, count)),
        .epsilon = optimizer->epsilon,
        .weight_decay = optimizer->weight_decay,
    };
}

INLINE void adamw(vec *restrict w, vec *restrict m, vec *restrict v, const vec *restrict gradient, int64_t size,
                  vec rate, Adam adam) {
    EACH (i, size) {
        m[i] = adam.decay1 * m[i] + adam.rest1 * gradient[i];
        v[i] = adam.decay2 * v[i] + adam.rest2 * gradient[i] * gradient[i];
        vec direction = m[i] * adam.unbias1 / (square_root(v[i] * adam.unbias2) + adam.epsilon);
        w[i] -= rate * (direction + adam.weight_decay * w[i]);
    }
}

/* Moves the weights by pack->gradient. */
static void optimise(const Pack *pack, int64_t step) {
    const Optimizer *optimizer = &pack->call->optimizer;
    Adam adam = optimizer->kind == ADAMW ? adam_at(optimizer, step) : (Adam){0};
    int64_t size = pack->size;
    OWN_GROUPS (g, pack) {
        int64_t at = pack->first_weight + g * size;
        vec *w = pack->weights + g * size;
        const vec *gradient = pack->gradient + g * size;
        vec rate = rate_at(optimizer, step) * pack->step_scale[g % pack->spans];
        if (optimizer->kind == SGD) {
            sgd(w, gradient, size, rate);
        } else if (optimizer->kind == MOMENTUM) {
            momentum(w, optimizer->moment1 + at, gradient, size, rate, optimizer->decay1);
        } else {
            adamw(w, optimizer->moment1 + at, optimizer->moment2 + at, gradient, size, rate, adam);
        }
    }
}
