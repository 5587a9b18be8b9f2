/* Trains many small MLPs at once, one member of one run in each lane of a vector. It mirrors training/loop.py.

   A *pack* is the runs that train together: member m of its run r is in lane m * runs + r. Those lanes make
   `groups` vectors, so a pack has that many copies of one network, whose every weight is a vector. The inputs are
   the same in every lane. A layer's weights are a matrix of (inputs + 1) x units, with the biases last.

   A job with `columns` trains TabularMLPs, whose first layer is in table.h. One with `threads` uses team.h.

   Python has checked every size and index, and owns all memory but the scratch space. */
#include <stdlib.h>
#include <string.h>

#include "vectors.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#define FORBID ASAN_POISON_MEMORY_REGION
#else
#define FORBID(start, bytes) (void)0
#endif

enum { LINEAR, SIGMOID, TANH, RELU, SILU, GELU };
enum { SQUARED, CROSS_ENTROPY, LOGISTIC, POISSON, ABSOLUTE, LOSSES };
enum { SGD, MOMENTUM, ADAMW };
enum { ENSEMBLE_ERROR, MEMBER_ERROR, AMBIGUITY, ERROR_RATE, TERMS };
enum { KEEP_NONE, KEEP_BEST, KEEP_LAST };
enum { SLICE = 33, WINDOW_ROWS = 2048, UNITS_AT_ONCE = 6 }; /* SLICE rows' activations stay in the cache */

typedef struct {
    const float *x, *y, *weight; /* without y, the targets are the classes */
    const int32_t *classes;      /* or NULL */
    int64_t count;
} Rows;

typedef struct { int64_t is_number, size, first_row, first_knot; } Column;
typedef struct { float at, height, centre; } Knot; /* with the ramp that has its row: `Table` in networks/tabular.py */
typedef struct { int32_t row; float own, next; } Place; /* a value's shares of a row and of the next */

typedef struct { /* library.py has the same fields, in the same order */
    int64_t n_layers, members, runs, packs, loss, optimizer, keep, patience, shuffle, batch_size;
    int64_t epoch, slab, batch, ends_epoch, budget, until, steps, history_length, n_columns, n_knots, threads;
    double own, pull, shift;         /* the rule: see `signal_of` */
    double rate, decay1, decay2, epsilon, weight_decay, divergence_factor, gate_penalty;
    const int64_t *widths, *activations;
    const Column *columns;
    const Knot *knots;
    const float *penalties;
    const uint32_t *key;
    const float *rates, *strength_factors; /* for each step of this call, or NULL */
    vec *weights, *moment1, *moment2, *best;
    const float *strength, *step_scale, *initial_loss; /* these, and the next two lines, have a value a run */
    float *best_loss;
    int32_t *best_epoch, *stopped, *diverged;
    float *running, *history; /* or NULL; the sums and the weight of this epoch, and 6 x history_length */
    Rows train, probe, validation;
} Job;

typedef struct {
    int64_t inputs, units, activation, offset, is_hidden;
    vec *output, *slope; /* groups x units x rows. In a batch a hidden layer has one more unit, of 1, for the biases. */
} Layer;

typedef struct { /* one call's scratch space, and the pack that it is working on */
    const Job *job;
    int64_t groups, spans, size; /* a pack's runs fill `spans` vectors, and a network has `size` weights */
    int64_t first_run, first_group, end_group; /* it trains all the groups, unless it is in a team */
    struct Team *team;
    Layer *layers, *last;
    vec *weights, *gradient, *back, *real, *strength, *step_scale, *target, *mean, *predicted, *levels;
    float *x;
    Place *places;
    int32_t *order;
    double *sums; /* TERMS x runs */
} Pack;

#define OWN_GROUPS(g, p) for (int64_t g = p->first_group; g < p->end_group; g++)

#include "team.h"

/* ---- The forward pass ---- */

INLINE void activate_as(int kind, vec *restrict output, vec *restrict slope, int64_t count) {
    EACH(i, count) {
        vec z = output[i], s;
        switch (kind) {
        case LINEAR: slope[i] = all(1); break;
        case SIGMOID: s = sigmoid(z), output[i] = s, slope[i] = s - s * s; break;
        case TANH: s = 2 * sigmoid(2 * z) - 1, output[i] = s, slope[i] = 1 - s * s; break;
        case RELU: output[i] = at_least(z, all(0)), slope[i] = choose((bits)(z > 0), all(1), all(0)); break;
        case SILU: s = sigmoid(z), output[i] = z * s, slope[i] = s + z * (s - s * s); break;
        case GELU: /* with tanh in place of the error function, as JAX has it */
            s = sigmoid(z * (1.59576912f + 0.0713548163f * z * z));
            output[i] = z * s, slope[i] = s + z * (s - s * s) * (1.59576912f + 0.214064449f * z * z);
        }
    }
}

static void activate(const Layer *layer, int64_t start, int64_t count) {
    UNROLLED(kind, GELU + 1) if (kind == layer->activation)
        activate_as(kind, layer->output + start, layer->slope + start, count);
}

/* A group's rows x units in one of a layer's arrays, and its weights or their gradient. */
INLINE Matrix by_row(vec *values, const Layer *layer, int64_t g, int64_t rows) {
    return (Matrix){values + g * (layer->units + layer->is_hidden) * rows, 1, rows};
}
INLINE Matrix by_input(const Pack *p, vec *values, const Layer *layer, int64_t g) {
    return (Matrix){values + g * p->size + layer->offset, layer->units, 1};
}
INLINE Matrix inputs_of(const Pack *p, const Layer *layer, int64_t g, int64_t rows) {
    return layer == p->layers ? (Matrix){p->x, layer->inputs + 1, 1} : by_row(layer[-1].output, layer - 1, g, rows);
}

#include "table.h"

static void forward(const Pack *p, const Rows *data, const int32_t *order, int64_t rows) {
    int64_t n = p->layers->inputs;
    if (p->job->columns) find_places(p, data, order, rows);
    else EACH(r, rows) memcpy(p->x + r * (n + 1), data->x + order[r] * n, n * sizeof(float)), p->x[r * (n + 1) + n] = 1;
    OWN_GROUPS(g, p) for (const Layer *layer = p->layers; layer <= p->last; layer++) {
        Matrix output = by_row(layer->output, layer, g, rows);
        if (layer == p->layers && p->job->columns) table_forward(p, g, rows);
        else product(layer == p->layers, inputs_of(p, layer, g, rows), by_input(p, p->weights, layer, g), output, rows,
                     layer->units, layer->inputs + 1, 0);
        activate(layer, (vec *)output.at - layer->output, layer->units * rows);
        if (layer->is_hidden) EACH(r, rows) *cell(output, r, layer->units) = all(1);
    }
}

/* ---- Losses and the rule ---- */

/* The sum over a vector's members, in every lane of their run. */
INLINE vec across_members(const Pack *p, vec sum) {
    UNROLLED(level, 4) if (1 << level < LANES && p->job->runs <= 1 << level) {
        vec other;
        UNROLLED(l, LANES) other[l] = sum[(l ^ 1 << level) % LANES];
        sum += other;
    }
    return sum;
}

/* Fills p->target, and p->mean for the runs of one span. */
INLINE void take_row(const Pack *p, const Rows *data, int64_t row, int64_t n, int64_t span, int64_t r, int64_t rows) {
    EACH(k, n) {
        vec sum = all(0);
        for (int64_t g = span; g < p->groups; g += p->spans) sum += p->real[g] * p->last->output[(g * n + k) * rows + r];
        p->mean[k] = across_members(p, sum) * (1.f / p->job->members);
        p->target[k] = all(data->y ? data->y[row * n + k] : data->classes[row] == k);
    }
}

INLINE int on_values(int loss) { return loss == SQUARED || loss == ABSOLUTE; }
INLINE vec distance(int loss, vec gap) { return loss == SQUARED ? gap * gap : at_least(gap, -gap); }
INLINE vec residual(int loss, vec predicted, vec d) { return loss == ABSOLUTE ? sign(predicted - d) : predicted - d; }

/* The predictions for outputs f. Returns A(f), where the loss is A(f) - d.f and a constant; the compiler drops it
   where it is not used. */
INLINE vec predict(int loss, const vec *f, int64_t stride, int64_t n, vec *predicted) {
    vec total = all(0), highest = f[0];
    if (loss == CROSS_ENTROPY) EACH(k, n) highest = at_least(f[k * stride], highest);
    EACH(k, n) {
        vec z = f[k * stride], positive = at_least(z, all(0));
        predicted[k] = on_values(loss) ? z : loss == LOGISTIC ? sigmoid(z) : exponential(loss == POISSON ? z : z - highest);
        total += loss == LOGISTIC ? positive + logarithm(1 + exponential(z - 2 * positive)) : predicted[k];
    }
    if (loss != CROSS_ENTROPY) return total;
    EACH(k, n) predicted[k] *= 1 / total;
    return highest + logarithm(total);
}

/* For strength s, every rule's gradient is (1 - own s)(f - d) + pull s (mean f - d) + shift s (d - 1/2), with the
   predictions in place of f. It goes into the last layer's slope, times the row's share of its batch. */
INLINE void signal_of(int loss, int64_t n, const Pack *p, int64_t row, int64_t r, int64_t rows, float factor, float share) {
    const Job *job = p->job;
    EACH(span, p->spans) {
        vec s = p->strength[span] * factor, own = (1 - (float)job->own * s) * share;
        take_row(p, &job->train, row, n, span, r, rows);
        predict(loss, p->mean, 1, n, p->predicted);
        EACH(k, n) {
            vec d = p->target[k];
            p->mean[k] = ((float)job->pull * residual(loss, p->predicted[k], d) + (float)job->shift * (d - 0.5f)) * (s * share);
        }
        for (int64_t g = p->first_group + span; g < p->end_group; g += p->spans) {
            int64_t at = g * n * rows + r;
            predict(loss, p->last->output + at, rows, n, p->predicted);
            EACH(k, n) p->last->slope[at + k * rows] *= (own * residual(loss, p->predicted[k], p->target[k]) + p->mean[k]) * p->real[g];
        }
    }
}

static void signals(const Pack *p, const int32_t *order, int64_t rows, float factor, float share) {
    const float *weight = p->job->train.weight;
    UNROLLED(loss, LOSSES) if (loss == p->job->loss) EACH(r, rows) {
        if (p->last->units == 1) signal_of(loss, 1, p, order[r], r, rows, factor, share * weight[order[r]]);
        else signal_of(loss, p->last->units, p, order[r], r, rows, factor, share * weight[order[r]]);
    }
}

/* Where the ensemble's outputs, p->mean, choose another class than the row's. */
INLINE vec mistakes(int loss, const Pack *p, int64_t n, int32_t class) {
    vec chosen = choose((bits)(p->mean[0] > (on_values(loss) ? 0.5f : 0)), all(n == 1), all(0)), highest = p->mean[0];
    for (int64_t k = 1; k < n; k++)
        chosen = choose((bits)(p->mean[k] > highest), all(k), chosen), highest = at_least(p->mean[k], highest);
    return choose((bits)(chosen != (float)class), all(1), all(0));
}

/* One row's terms for the runs of one span; those of the members are still to be averaged. */
INLINE void add_terms(int loss, const Pack *p, const Rows *data, int64_t row, int64_t span, int64_t r, int64_t rows, vec *sums) {
    int64_t n = p->last->units;
    float weight = data->weight[row] / (loss == CROSS_ENTROPY ? 1 : n), constant = 0;
    vec *mean = p->mean, *d = p->target, *predicted = p->predicted;
    take_row(p, data, row, n, span, r, rows);
    if (loss == POISSON) EACH(k, n) constant += d[k][0] > 0 ? d[k][0] * (logf(d[k][0]) - 1) : 0;
    vec at_mean = predict(loss, mean, 1, n, predicted), error = on_values(loss) ? all(0) : at_mean + constant;
    EACH(k, n) error += on_values(loss) ? distance(loss, mean[k] - d[k]) : -d[k] * mean[k];
    sums[ENSEMBLE_ERROR] += weight * error;
    if (data->classes) sums[ERROR_RATE] += data->weight[row] * mistakes(loss, p, n, data->classes[row]);
    for (int64_t g = span; g < p->groups; g += p->spans) {
        const vec *f = p->last->output + g * n * rows + r;
        vec at_own = predict(loss, f, rows, n, predicted + n);
        vec own = on_values(loss) ? all(0) : at_own + constant, divergence = on_values(loss) ? all(0) : at_own - at_mean;
        EACH(k, n) {
            vec miss = f[k * rows] - d[k], apart = f[k * rows] - mean[k];
            own += on_values(loss) ? distance(loss, miss) : -d[k] * f[k * rows];
            divergence += on_values(loss) ? distance(loss, apart) : -predicted[k] * apart;
        }
        sums[MEMBER_ERROR] += weight * own * p->real[g];
        sums[AMBIGUITY] += weight * at_least(divergence, all(0)) * p->real[g];
    }
}

/* Adds the terms of the rows that have just gone forward to p->sums. Returns their weight. */
static double tally(const Pack *p, const Rows *data, const int32_t *order, int64_t rows) {
    double weight = 0;
    EACH(span, p->spans) {
        vec sums[TERMS] = {0};
        UNROLLED(loss, LOSSES) if (loss == p->job->loss)
            EACH(r, rows) if (data->weight[order[r]] > 0) add_terms(loss, p, data, order[r], span, r, rows, sums);
        EACH(term, TERMS) {
            if (term == MEMBER_ERROR || term == AMBIGUITY) sums[term] = across_members(p, sums[term]) / (float)p->job->members;
            EACH(l, LEAST(LANES, p->job->runs)) p->sums[term * p->job->runs + span * LANES + l] += sums[term][l];
        }
    }
    EACH(r, rows) weight += data->weight[order[r]];
    return weight;
}

/* Leaves each term's weighted mean over the rows in p->sums. */
static void measure(const Pack *p, const Rows *data) {
    double weight = 0;
    find_levels(p);
    EACH(i, TERMS * p->job->runs) p->sums[i] = 0;
    for (int64_t start = 0; start < data->count; start += SLICE) {
        int32_t order[SLICE], rows = LEAST(SLICE, data->count - start);
        EACH(r, rows) order[r] = start + r;
        forward(p, data, order, rows);
        weight += tally(p, data, order, rows);
    }
    EACH(i, TERMS * p->job->runs) p->sums[i] /= weight;
}

static void add_to_history(const Pack *p, const int32_t *order, int64_t rows) {
    if (!p->job->running || p->first_group) return;
    EACH(i, TERMS * p->job->runs) p->sums[i] = 0;
    p->job->running[ERROR_RATE] += tally(p, &p->job->train, order, rows); /* the weight has that term's place */
    EACH(term, ERROR_RATE) p->job->running[term] += p->sums[term * p->job->runs];
}

/* ---- A step on a batch ---- */

/* The learning rate and the strength's factor at a step of this call. */
INLINE float rate_at(const Job *job, int64_t step) { return job->rates ? job->rates[step] : job->rate; }
INLINE float factor_at(const Job *job, int64_t step) { return job->strength_factors ? job->strength_factors[step] : 1; }

/* As even as may be, and at most SLICE. */
INLINE int64_t slice_rows(int64_t count) {
    int64_t slices = (count + SLICE - 1) / SLICE;
    return (count + slices - 1) / slices;
}

/* Takes a slice back through the layers. Each layer's slope becomes the gradient by its sums, and the gradient by its
   weights is added to that of the batch's earlier slices. */
static void backward(const Pack *p, int64_t rows, int add) {
    OWN_GROUPS(g, p) for (const Layer *layer = p->last;; layer--) {
        Matrix slope = by_row(layer->slope, layer, g, rows);
        if (layer == p->layers && p->job->columns) table_backward(p, g, rows, add);
        else product(layer == p->layers, transposed(inputs_of(p, layer, g, rows)), slope, by_input(p, p->gradient, layer, g),
                     layer->inputs + 1, layer->units, rows, add);
        if (layer == p->layers) break;
        product(0, slope, transposed(by_input(p, p->weights, layer, g)), (Matrix){p->back, 1, rows}, rows, layer->inputs,
                layer->units, 0);
        vec *earlier = by_row(layer[-1].slope, layer - 1, g, rows).at;
        EACH(i, layer->inputs * rows) earlier[i] *= p->back[i];
    }
}

static void optimise(const Pack *p, int64_t step_number) {
    const Job *job = p->job;
    float b1 = job->decay1, b2 = job->decay2, rest1 = 1 - job->decay1, rest2 = 1 - job->decay2;
    float epsilon = job->epsilon, weight_decay = job->weight_decay;
    int64_t count = job->steps + step_number + 1, size = p->size;
    float unbias1 = 1 / (1 - pow(job->decay1, count)), unbias2 = 1 / (1 - pow(job->decay2, count));
    OWN_GROUPS(g, p) {
        int64_t at = p->weights - job->weights + g * size;
        vec *restrict w = job->weights + at, *restrict gradient = p->gradient + g * size;
        vec step = rate_at(job, step_number) * p->step_scale[g % p->spans];
        if (job->optimizer == SGD) EACH(i, size) w[i] -= step * gradient[i];
        vec *restrict m = job->optimizer == SGD ? NULL : job->moment1 + at;
        if (job->optimizer == MOMENTUM) EACH(i, size) m[i] = b1 * m[i] + gradient[i], w[i] -= step * m[i];
        vec *restrict v = job->optimizer == ADAMW ? job->moment2 + at : NULL;
        if (job->optimizer == ADAMW) EACH(i, size) {
            m[i] = b1 * m[i] + rest1 * gradient[i], v[i] = b2 * v[i] + rest2 * gradient[i] * gradient[i];
            w[i] -= step * (m[i] * unbias1 / (square_root(v[i] * unbias2) + epsilon) + weight_decay * w[i]);
        }
    }
}

static void train_batch(const Pack *p, const int32_t *order, int64_t count, int64_t step) {
    find_levels(p);
    for (int64_t start = 0, size = slice_rows(count); start < count; start += size) {
        int64_t rows = LEAST(size, count - start);
        forward(p, &p->job->train, order + start, rows);
        meet(p); /* until every member's outputs are there */
        add_to_history(p, order + start, rows);
        signals(p, order + start, rows, factor_at(p->job, step), 1.f / count);
        meet(p); /* until they have been read */
        backward(p, rows, start > 0);
    }
    finish_table_gradient(p);
    optimise(p, step);
}

static void train_batches(const Pack *p, const int32_t *order, int64_t rows, int64_t first_step) {
    for (int64_t start = 0, size = p->job->batch_size; start < rows; start += size)
        train_batch(p, order + start, LEAST(size, rows - start), first_step + start / size);
}

/* ---- A step of plain SGD on one row, which needs no gradient: each weight moves as it is met ---- */

INLINE void row_forward(int units, const Pack *p, const Layer *layer, int64_t j) {
    int64_t n = layer->inputs, stride = layer->units;
    EACH(g, p->groups) {
        const vec *w = p->weights + g * p->size + layer->offset + j, *input = layer[-1].output + g * n;
        vec sum[UNITS_AT_ONCE];
        UNROLLED(u, units) sum[u] = w[n * stride + u];
        EACH(i, n) UNROLLED(u, units) sum[u] += w[i * stride + u] * input[i];
        UNROLLED(u, units) layer->output[g * stride + j + u] = sum[u];
    }
}

INLINE void row_backward(int units, const Pack *p, const Layer *layer, int64_t j, float rate) {
    int64_t n = layer->inputs, stride = layer->units;
    EACH(g, p->groups) {
        vec *w = p->weights + g * p->size + layer->offset + j, delta[UNITS_AT_ONCE], *back = p->back + g * n;
        vec *input = layer[-1].output + g * n, *earlier = layer[-1].slope + g * n;
        vec step = rate * p->step_scale[g & (p->spans - 1)];
        UNROLLED(u, units) delta[u] = layer->slope[g * stride + j + u], w[n * stride + u] -= step * delta[u];
        EACH(i, n) {
            vec scaled = step * input[i], sum = j == 0 ? all(0) : back[i];
            UNROLLED(u, units) sum += w[i * stride + u] * delta[u], w[i * stride + u] -= scaled * delta[u];
            if (j + units == stride) earlier[i] *= sum;
            else back[i] = sum;
        }
    }
}

/* The first layer has most of the weights, so one pass both moves them for row x and applies them to the next. */
INLINE void first_layer(int units, const Pack *p, int64_t j, const float *x, const float *next, float rate) {
    const Layer *layer = p->layers;
    int64_t n = layer->inputs, stride = layer->units;
    EACH(g, p->groups) {
        vec *w = p->weights + g * p->size + j, move[UNITS_AT_ONCE], sum[UNITS_AT_ONCE];
        vec step = rate * p->step_scale[g & (p->spans - 1)];
        UNROLLED(u, units) move[u] = step * layer->slope[g * stride + j + u], sum[u] = w[n * stride + u] -= move[u];
        for (int64_t i = 0; i < n; i++, w += stride) {
            vec old = all(x[i]), new = all(next[i]);
            UNROLLED(u, units) sum[u] += (w[u] -= old * move[u]) * new;
        }
        UNROLLED(u, units) layer->output[g * stride + j + u] = sum[u];
    }
}

/* Runs `call` on a layer's units a few at a time, with the first in j and their number, a constant, in `units`. */
#define IN_TILES(layer, call)                                 \
    for (int64_t j = 0; j < layer->units; j += UNITS_AT_ONCE) \
        UNROLLED(units, UNITS_AT_ONCE + 1) if (units && units == LEAST(layer->units - j, UNITS_AT_ONCE)) call

static void train_rows(Pack *restrict p, const int32_t *order, int64_t count, int64_t first_step) {
    const float *x = p->job->train.x;
    int64_t n = p->layers->inputs;
    EACH(i, p->groups * p->layers->units) p->layers->slope[i] = all(0); /* the first pass moves nothing */
    for (int64_t t = 0, step = first_step;; t++, step++) {
        const float *last = x + order[t ? t - 1 : 0] * n, *next = x + order[LEAST(t, count - 1)] * n;
        IN_TILES(p->layers, first_layer(units, p, j, last, next, t ? rate_at(p->job, step - 1) : 0));
        if (t == count) return;
        for (const Layer *layer = p->layers; layer <= p->last; layer++) {
            if (layer != p->layers) IN_TILES(layer, row_forward(units, p, layer, j));
            activate(layer, 0, p->groups * layer->units);
        }
        add_to_history(p, order + t, 1);
        signals(p, order + t, 1, factor_at(p->job, step), 1);
        for (const Layer *layer = p->last; layer != p->layers; layer--)
            IN_TILES(layer, row_backward(units, p, layer, j, rate_at(p->job, step)));
    }
}

/* ---- The loop ---- */

INLINE uint32_t mix(uint32_t value) {
    value = (value ^ value >> 16) * 0x85EBCA6B;
    value = (value ^ value >> 13) * 0xC2B2AE35;
    return value ^ value >> 16;
}

/* The rows at these positions of the epoch: data/shuffle.py, bit for bit. */
static void draw_order(const Job *job, int64_t start, int64_t count, int32_t *order) {
    uint32_t n = job->train.count, side = ceilf(sqrtf(n)), round_keys[6];
    uint32_t seed = mix(mix(mix(job->key[0]) ^ job->key[1]) + (uint32_t)job->epoch) + (uint32_t)job->slab;
    side += side * side < n;
    EACH(round, 6) round_keys[round] = mix(mix(seed) + round);
    EACH(i, count) {
        uint32_t row = start + i;
        if (job->shuffle) do {
            uint32_t left = row / side, right = row % side;
            EACH(round, 6) {
                uint32_t moved = left + ((mix(right + round_keys[round]) >> 16) * side >> 16);
                left = right, right = moved >= side ? moved - side : moved;
            }
            row = left * side + right;
        } while (row >= n);
        order[i] = row;
    }
}

/* Turns to a pack. Returns whether any of its runs is still going. */
static int turn_to(Pack *p, int64_t pack) {
    const Job *job = p->job;
    int going = 0;
    p->first_run = pack * job->runs, p->weights = job->weights + pack * p->groups * p->size;
    EACH(span, p->spans) EACH(l, LANES) {
        int64_t run = p->first_run + (span * LANES + l) % job->runs;
        p->strength[span][l] = job->strength[run], p->step_scale[span][l] = job->step_scale[run];
        going |= !job->stopped[run];
    }
    return going;
}

/* At the end of an epoch: `judge` in training/run.py, and the history. */
static void judge(const Pack *p) {
    const Job *job = p->job;
    measure(p, &job->probe);
    EACH(r, job->runs) {
        int64_t run = p->first_run + r;
        float loss = p->sums[MEMBER_ERROR * job->runs + r];
        if (!job->stopped[run] && (!isfinite(loss) || fabsf(loss) > job->divergence_factor * job->initial_loss[run]))
            job->diverged[run] = job->stopped[run] = 1;
    }
    if (job->validation.count) measure(p, &job->validation);
    if (job->history) {
        EACH(term, ERROR_RATE) {
            float *row = job->history + term * job->history_length + job->epoch - 1;
            row[0] = job->running[term] / job->running[ERROR_RATE];
            row[ERROR_RATE * job->history_length] = p->sums[term * job->runs];
        }
        EACH(term, TERMS) job->running[term] = 0;
    }
    if (job->keep != KEEP_NONE) EACH(span, p->spans) {
        bits keep = {0};
        EACH(l, LEAST(LANES, job->runs)) {
            int64_t r = span * LANES + l, run = p->first_run + r;
            if (job->stopped[run]) continue;
            int improved = (float)p->sums[r] < job->best_loss[run];
            if (improved) job->best_loss[run] = p->sums[r], job->best_epoch[run] = job->epoch;
            for (int64_t lane = l; lane < LANES; lane += job->runs) keep[lane] = -(improved || job->keep == KEEP_LAST);
            job->stopped[run] = job->patience && job->epoch - job->best_epoch[run] >= job->patience;
        }
        vec *best = job->best + (p->weights - job->weights);
        for (int64_t g = span; g < p->groups; g += p->spans)
            EACH(i, p->size) best[g * p->size + i] = choose(keep, p->weights[g * p->size + i], best[g * p->size + i]);
    }
}

static int64_t train(Job *job, Pack *p) {
    int64_t size = job->batch_size, count = job->train.count, batches = (count + size - 1) / size, done = 0;
    for (int going = 1; going && done < job->budget && job->epoch < job->until && job->batch < batches;) {
        int64_t steps = LEAST(LEAST((WINDOW_ROWS + size - 1) / size, job->budget - done), batches - job->batch);
        int64_t start = job->batch * size, rows = LEAST(steps * size, count - start);
        draw_order(job, start, rows, p->order);
        int epoch_over = (job->batch += steps) == batches && job->ends_epoch;
        if (epoch_over) job->epoch++, job->slab = job->batch = 0;
        going = 0;
        EACH(pack, job->packs) if (turn_to(p, pack)) {
            if (size == 1 && job->optimizer == SGD && !job->columns) train_rows(p, p->order, steps, done);
            else if (job->threads > 1) train_as_team(p, rows, done);
            else train_batches(p, p->order, rows, done);
            if (epoch_over && (job->keep != KEEP_NONE || job->history)) judge(p);
            going |= turn_to(p, pack);
        }
        done += steps;
    }
    if (job->batch == batches) job->slab++, job->batch = 0;
    return done;
}

/* ---- What Python calls ---- */

/* Hands out `count` vectors from `memory`; with none, it only counts them. A gap follows, for the sanitizer. */
static vec *take(vec *memory, int64_t *used, int64_t count) {
    *used += count + 1;
    if (memory) FORBID(memory + *used - 1, sizeof(vec));
    return memory ? memory + *used - 1 - count : NULL;
}

static int64_t lay_out(Pack *p, vec *memory, int64_t used) {
    const Job *job = p->job;
    int64_t widest = 0, n = job->widths[job->n_layers];
    p->groups = (job->members * job->runs + LANES - 1) / LANES, p->spans = (job->runs + LANES - 1) / LANES, p->size = 0;
    EACH(i, job->n_layers) {
        int64_t units = job->widths[i + 1], count = p->groups * (units + 1) * SLICE;
        vec *output = take(memory, &used, count), *slope = take(memory, &used, count);
        p->layers[i] = (Layer){job->widths[i], units, job->activations[i], p->size, i + 1 < job->n_layers, output, slope};
        p->size += (job->widths[i] + 1) * units, widest = units > widest ? units : widest;
    }
    p->size += job->n_columns, p->levels = take(memory, &used, p->groups * job->n_knots * job->widths[1]);
    p->places = (Place *)take(memory, &used, job->n_columns * SLICE * sizeof(Place) / sizeof(vec) + 1);
    p->gradient = take(memory, &used, p->groups * p->size), p->back = take(memory, &used, widest * (SLICE + p->groups));
    p->real = take(memory, &used, p->groups), p->strength = take(memory, &used, p->spans);
    p->step_scale = take(memory, &used, p->spans), p->target = take(memory, &used, n);
    p->mean = take(memory, &used, n), p->predicted = take(memory, &used, 2 * n);
    p->sums = (double *)take(memory, &used, 2 * TERMS * p->spans);
    p->x = (float *)take(memory, &used, job->columns ? 0 : SLICE * (job->widths[0] + 1) / LANES + 1);
    p->order = (int32_t *)take(memory, &used, (WINDOW_ROWS + job->batch_size) / LANES + 1);
    return used;
}

/* The outputs of a job's one run on its validation rows, as members x rows x outputs. */
static void emit(Pack *p, float *outputs) {
    const Rows *data = &p->job->validation;
    int64_t n = p->last->units;
    find_levels(p);
    for (int64_t start = 0; start < data->count; start += SLICE) {
        int32_t order[SLICE], rows = LEAST(SLICE, data->count - start);
        EACH(r, rows) order[r] = start + r;
        forward(p, data, order, rows);
        EACH(m, p->job->members) EACH(r, rows) EACH(k, n)
            outputs[(m * data->count + start + r) * n + k] = p->last->output[(m / LANES * n + k) * rows + r][m % LANES];
    }
}

/* Trains for at most job->budget batches, and returns how many. Or, given `scores` (runs x TERMS) or `outputs`, fills
   them from job->validation. Returns -1 if there is no memory. */
int64_t run(Job *job, double *scores, float *outputs) {
    int64_t n_packs = job->threads > 1 ? job->threads : 1;
    Layer *layers = malloc(n_packs * job->n_layers * sizeof(Layer));
    Pack packs[n_packs], *p = packs;
    *p = (Pack){.job = job, .layers = layers};
    int64_t each = layers ? lay_out(p, NULL, 0) : 0;
    vec *memory = layers ? aligned_alloc(sizeof(vec), n_packs * each * sizeof(vec)) : NULL;
    if (!memory) return free(layers), -1;
    EACH(i, n_packs) {
        p[i] = (Pack){.job = job, .layers = layers + i * job->n_layers, .last = layers + (i + 1) * job->n_layers - 1};
        lay_out(p + i, memory, i * each);
        p[i].end_group = p->groups, p[i].last->output = p->last->output, turn_to(p + i, 0);
        EACH(g, p->groups) EACH(l, LANES) p[i].real[g][l] = g * LANES + l < job->members * job->runs;
    }
#ifdef __SSE__ /* As XLA does, flush subnormal numbers, which are very slow: for this thread, and this call. */
    unsigned mode = __builtin_ia32_stmxcsr();
    __builtin_ia32_ldmxcsr(mode | 0x8040);
#endif
    int64_t done = scores || outputs ? 0 : train(job, p);
    if (outputs) emit(p, outputs);
    if (scores) EACH(pack, job->packs) {
        turn_to(p, pack), measure(p, &job->validation);
        EACH(r, job->runs) EACH(term, TERMS) scores[(p->first_run + r) * TERMS + term] = p->sums[term * job->runs + r];
    }
#ifdef __SSE__
    __builtin_ia32_ldmxcsr(mode);
#endif
    free(memory), free(layers);
    return done;
}

int64_t lanes(void) { return LANES; }
int64_t job_bytes(void) { return sizeof(Job); }

/* The widest vectors that this processor runs. Python asks the baseline's copy, which any processor can run. */
int64_t most_lanes(void) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return __builtin_cpu_supports("avx512f") ? 16 : 8;
#endif
    return 4;
}
