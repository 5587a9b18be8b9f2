/* What Python passes to the kernel. structures.py mirrors each structure and enumeration, in the same order.

   A *pack* is the runs that train together: member m of its run r is in lane m * runs + r. Those lanes fill some
   vectors, the pack's *groups*. So a group is one network whose every weight is a vector, and all its lanes get the
   same inputs. A network's weights are each layer's (inputs + 1, units), with the biases last, and then any gates. */
#pragma once

#include <stdint.h>

#include "vectors.h"

enum { LINEAR, SIGMOID, TANH, RELU, SILU, GELU, ACTIVATIONS };
enum { SQUARED, CROSS_ENTROPY, LOGISTIC, POISSON, ABSOLUTE, LOSSES };
enum { SGD, MOMENTUM, ADAMW };
enum { KEEP_NONE, KEEP_BEST, KEEP_LAST }; // which epoch's weights go into Runs.best

typedef struct {
    int64_t count;
    const float *x;             // (count, features)
    const float *y;             // (count, outputs); or NULL, if the targets are the classes
    const int32_t *classes;     // (count), or NULL
    const float *weight;        // (count); NULL for rows that are only predicted
    const float *member_weight; // (count, members), of which `weight` is the mean; or NULL
    const uint32_t *position;   // (count): where each is among all training rows, if it is elsewhere than here; or NULL
    const vec *prior;           // (packs, count, groups, outputs): what priors add to the last layer's sums; or NULL
} Rows;

/* The runs' networks, which all have one shape. */
typedef struct {
    int64_t members; // in a run
    int64_t runs;    // in a pack: a power of two
    int64_t packs;
    int64_t loss;
    int64_t n_layers;
    const int64_t *widths;      // (n_layers + 1): the first layer's inputs, and then each layer's units
    const int64_t *activations; // (n_layers)
    vec *weights;               // (packs, groups, a network's weights)
} Network;

/* A feature of a TabularMLP: a number, or a category's code. */
typedef struct {
    int64_t is_number;
    int64_t size;       // how many knots or categories it has; each has a row of the first layer's weights
    int64_t first_row;  // where those rows start
    int64_t first_knot; // where a number's knots start in Table.knots
} Column;

/* A knot of a number, and the ramp that has its row of weights, as `Table` in networks/tabular.py describes. */
typedef struct {
    float at;
    float height;
    float centre;
} Knot;

/* A TabularMLP's first layer. An MLP has no columns. */
typedef struct {
    int64_t n_columns;
    int64_t n_knots;
    const Column *columns;  // (n_columns)
    const Knot *knots;      // (n_knots)
    const float *penalties; // (the first layer's inputs): on the squares of each row of weights
    float gate_penalty;
    uint32_t dropout; // a value is masked if its random bits are below this
} Table;

/* At strength s, a member's gradient is (1 - own s)(f - d) + pull s (mean f - d) + shift s (d - 1/2). */
typedef struct {
    float own;
    float pull;
    float shift;
    const float *strength_factors; // the strength's schedule for each of this call's steps, or NULL
} Rule;

/* `Sampling` in training/resample.py. */
typedef struct {
    int64_t n_limits;       // 0 without resampling
    const uint32_t *limits; // (n_limits)
    float copy_weight;
} Sampling;

typedef struct {
    int64_t kind;
    int64_t steps;      // taken before this call
    float rate;         // the learning rate, if it has no schedule
    const float *rates; // its schedule for each of this call's steps, or NULL
    double decay1;      // of the first moment, or the momentum
    double decay2;
    float epsilon;
    float weight_decay;
    vec *moment1; // shaped like Network.weights; NULL for SGD
    vec *moment2; // likewise, for ADAMW only
} Optimizer;

/* Where training stands, and how far this call may take it. */
typedef struct {
    int64_t epoch;
    int64_t slab;       // which part of the epoch's rows Call.train is
    int64_t batch;      // the next one of this slab
    int64_t steps;      // of each run, before this call
    int64_t ends_epoch; // whether this is the last slab
    int64_t budget;     // the batches to train on; a block of row_step.h that they reach is finished
    int64_t until;      // the epoch at which to stop
    int64_t batch_size;
    int64_t shuffle;
    int64_t orders_differ; // whether each span takes the rows in an order of its own, as only row_step.h allows
    const uint32_t *keys;  // of the rows' order, (2); or if those differ, (packs, spans, 2)
    int64_t keep;
    int64_t patience;   // or 0, for none
    int64_t to_the_end; // whether runs that have stopped still train, and add to their histories
    double divergence_factor;
    int64_t threads; // more than one only for a single run
} Loop;

/* `Run` in training/run.py. Each array is (packs, runs), unless it says otherwise. */
typedef struct {
    const uint32_t *key; // (packs, runs, 2)
    const float *strength;
    const float *step_scale;
    const float *initial_loss;
    float *best_loss;
    int32_t *best_epoch;
    int32_t *stopped;
    int32_t *diverged;
    vec *best; // shaped like Network.weights; NULL with KEEP_NONE
} Runs;

/* A sum for each run of a span, in two floats. In one, an epoch's would stop growing after some millions of batches. */
typedef struct {
    vec rounded;
    vec rest;
} Sum;

/* One term of the runs' histories. */
typedef struct {
    Sum *running;      // (packs, spans): over this epoch's batches so far
    float *train;      // (packs, runs, epochs)
    float *validation; // likewise, or NULL
} Curve;

/* What the runs measure in each epoch. */
typedef struct {
    int64_t epochs;
    Sum *weight; // (packs, spans): of this epoch's rows so far
    Curve ensemble_error;
    Curve member_error;
    Curve ambiguity;
} History;

/* To score or predict, the kernel needs only the network and the table. */
typedef struct {
    Network network;
    Table table;
    Rule rule;
    Sampling sampling;
    Optimizer optimizer;
    Loop loop;
    Runs runs;
    History *history; // or NULL
    Rows train;
    Rows probe;      // a few training rows, on which divergence is judged
    Rows validation; // its count is 0 if there are none
} Call;

/* A run's losses, summed or averaged over some rows. */
typedef struct {
    double ensemble_error;
    double member_error;
    double ambiguity;
    double error_rate; // 0 for rows without classes
} Terms;
