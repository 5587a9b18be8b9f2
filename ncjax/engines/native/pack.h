/* The pack of runs that a thread is working on, and the scratch space that it works in. */
#pragma once

#include <stdlib.h>
#include <string.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

#include "call.h"
#include "draws.h"
#include "matrix.h"
#include "team.h"
#include "vectors.h"

enum {
    SLICE = 33,              // the most rows that go through the network at a time, so that they stay in the cache
    WINDOW_ROWS = 2048,      // about how many rows one pack trains on before the next has its turn
    BLOCK_ROWS = 2,          // of row_step.h
    TABLE_WINDOW_STEPS = 64, // a TabularMLP's windows have at least so many, as its rare rows are fetched once in each
};

/* A layer, and its values for a slice of rows. Each array is (groups, units, rows). In a step on a batch, a hidden
   layer's have one more unit, whose output is 1, for the next layer's biases. */
typedef struct {
    int64_t inputs;
    int64_t units;
    int64_t activation;
    int64_t offset; // where its weights start among a network's
    int64_t is_hidden;
    vec *output;
    vec *slope; // of the activation: the derivative of each output by its unit's sum
    vec *delta; // the derivative of the loss by each unit's sum
} Layer;

/* Where a value falls among its column's rows of weights: between `row` and the next. */
typedef struct {
    int32_t row;
    float own;  // its share of that row
    float next; // and of the next, which is not read if this is 0
} Place;

/* The features of a block's rows; see row_step.h. */
typedef struct {
    const float *first;
    const float *second;
} Block;

/* The optimiser's constants at one step. SGD needs only the first, or with momentum two.
   Adam's corrections for moments that start at 0 are folded into them. */
typedef struct {
    float rate;
    float decay1;
    float decay2;
    float rest1; // 1 - decay1
    float rest2;
    float epsilon;
    float weight_decay;
} Update;

/* What the rule and the scores work out for one row and one span. Each is (outputs). */
typedef struct {
    vec *target;
    vec *mean;                // of the members' outputs
    vec *ensemble_prediction; // from that mean
    vec *member_prediction;   // from the outputs of one group
    vec *coupling;            // the part of the rule's gradient that is the same for all members
} RowValues;

enum { ROW_VALUES = sizeof(RowValues) / sizeof(vec *) };

/* The lanes of a pack's runs, one member of each, fill `spans` vectors. So group g has the runs of span g % spans. */
typedef struct {
    const Call *call;
    int64_t groups;
    int64_t spans;
    int64_t orders;      // of the rows: 1, or one for each span
    int64_t size;        // how many weights a network has
    float member_share;  // 1 / members, as a division at each row would be slow
    vec *is_real;        // (groups): 1 in a lane that has a member, and 0 in a spare one
    signed_bits *member; // (groups): which member that is; in a spare lane, the last

    // The pack that `turn_to` chose
    int64_t number;
    int64_t first_run;
    int64_t first_span;
    int64_t first_weight; // where it starts in Network.weights, and in every array of that shape
    vec *weights;         // (groups, size)
    Key *key;             // (spans)
    bits *member_bits;    // (groups): from which each member draws its rows
    vec *strength;        // (spans)
    vec *step_scale;      // (spans)

    // This thread's part of it: all the groups, unless it is in a team
    Team *team;
    int64_t first_group;
    int64_t end_group;

    // For a slice of rows
    Layer *first;
    Layer *last;
    float *x;      // (rows, features + 1): an MLP's inputs, and a 1 for the biases
    int has_tiers; // whether those are vectors, with another row in each lane: see lone_step.h
    Place *places; // (columns, SLICE): a TabularMLP's inputs
    vec *masks;    // (spans, columns, SLICE): 0 where a step drops one of those, or else 1; NULL without dropout

    // For one row
    vec *row_values;  // (ROW_VALUES, outputs)
    vec *row_weights; // (groups): each member's weight for one row, if they have rows of their own

    // For a block; see row_step.h
    vec *first_moves; // (groups, the first layer's units): for its first row
    vec *first_sums;  // likewise: for that row, if the pass does not hand them on
    vec *second_sums; // likewise: for its second row, before those moves
    float *overlaps;  // (WINDOW_ROWS / BLOCK_ROWS, orders): of each block of the window
    Block *previous;  // (orders): the block for which the weights have yet to move
    Block *next;      // (orders): and that which goes forward

    // For a step
    vec *delta_scale;     // (spans): by which the rule multiplies its deltas
    vec *gradient;        // (groups, size)
    vec *levels;          // (groups, knots, the first layer's units): see table.h
    vec *linear_gradient; // (the first layer's units): see table.h
    float *blank_row;     // (features) zeros

    // For a window; see rare_rows.h
    Update *updates;    // (WINDOW_ROWS): of its steps so far
    int32_t *next_step; // (the first layer's inputs): the first that each rare row has yet to take
    uint8_t *is_awake;  // likewise: whether this step's batch looks the row up

    // For the loop
    int32_t *order;           // the rows of a window; with several orders, (orders, WINDOW_ROWS)
    Terms *probe_scores;      // (runs)
    Terms *validation_scores; // (runs)
} Pack;

#define OWN_GROUPS(g, pack) for (int64_t g = pack->first_group; g < pack->end_group; g++)
#define GROUPS_OF_SPAN(g, pack, span) for (int64_t g = span; g < pack->groups; g += pack->spans)

INLINE int has_table(const Pack *pack) {
    return pack->call->table.n_columns > 0;
}

/* Whether a pack is one member of one run, and an MLP. */
INLINE int is_lone_mlp(const Call *call) {
    return call->network.members * call->network.runs == 1 && !call->table.n_columns;
}

/* The most steps in a window of a call that trains. */
INLINE int64_t window_steps(const Call *call) {
    int64_t steps = (WINDOW_ROWS + call->loop.batch_size - 1) / call->loop.batch_size;
    return call->table.n_columns && steps < TABLE_WINDOW_STEPS ? TABLE_WINDOW_STEPS : steps;
}

/* The number of the order in which a group, or a span, takes the rows. `orders` is a power of two. */
INLINE int64_t which_order(const Pack *pack, int64_t g) {
    return g & (pack->orders - 1);
}

/* A span's rows, from those at the same place in the first order. */
INLINE const int32_t *order_of(const Pack *pack, const int32_t *first_order, int64_t span) {
    return first_order + which_order(pack, span) * WINDOW_ROWS;
}

INLINE int run_is_going(const Pack *pack, int64_t r) {
    return pack->call->loop.to_the_end || !pack->call->runs.stopped[pack->first_run + r];
}

/* A group's (rows, units) in one of a layer's arrays. */
INLINE Matrix by_row(vec *values, const Layer *layer, int64_t g, int64_t rows) {
    return (Matrix){.start = values + g * (layer->units + layer->is_hidden) * rows, .down = 1, .across = rows};
}

/* A group's (rows, units) deltas. Groups go back one at a time, so in a hidden layer all use the first's room. */
INLINE Matrix deltas_of(const Layer *layer, int64_t g, int64_t rows) {
    return by_row(layer->delta, layer, layer->is_hidden ? 0 : g, rows);
}

/* A group's (inputs + 1, units) of a layer, in the pack's weights or in their gradient. */
INLINE Matrix by_input(const Pack *pack, vec *values, const Layer *layer, int64_t g) {
    return (Matrix){.start = values + g * pack->size + layer->offset, .down = layer->units, .across = 1};
}

/* A row's features. One of weight 0 reads as zeros, as its own could overflow, and 0 times infinity is NaN. */
INLINE const float *features_of(const Pack *pack, const Rows *data, int64_t row) {
    return data->weight && data->weight[row] == 0 ? pack->blank_row : data->x + row * pack->first->inputs;
}

/* Where a row's (outputs) for group g start, in an array that is shaped like the `prior` of these rows. */
INLINE int64_t place_in_prior(const Pack *pack, const Rows *data, int64_t row, int64_t g) {
    return ((pack->number * data->count + row) * pack->groups + g) * pack->last->units;
}

/* Turns to the pack with this number. */
static void turn_to(Pack *pack, int64_t number) {
    const Network *network = &pack->call->network;
    const Runs *runs = &pack->call->runs;
    pack->number = number;
    pack->first_run = number * network->runs;
    pack->first_span = number * pack->spans;
    pack->first_weight = number * pack->groups * pack->size;
    pack->weights = network->weights + pack->first_weight;
    if (!runs->strength) {
        return; // this call does not train
    }
    EACH (span, pack->spans) {
        EACH (lane, LANES) {
            int64_t run = pack->first_run + (span * LANES + lane) % network->runs;
            pack->key[span].words[0][lane] = runs->key[2 * run];
            pack->key[span].words[1][lane] = runs->key[2 * run + 1];
            pack->strength[span][lane] = runs->strength[run];
            pack->step_scale[span][lane] = runs->step_scale[run];
        }
        GROUPS_OF_SPAN (g, pack, span) {
            pack->member_bits[g] = mix_lanes(random_bits(pack->key[span]) + (bits)pack->member[g]);
        }
    }
}

/* ---- The scratch space ---- */

/* Memory that is handed out piece by piece. With no `start`, the pieces are only counted. */
typedef struct {
    vec *start;
    int64_t used; // in vectors
} Arena;

/* Room for `count` things of this size. A gap follows, in which the address sanitizer catches an overrun. */
static void *take(Arena *arena, int64_t count, size_t size) {
    int64_t first = arena->used;
    arena->used += (count * size + sizeof(vec) - 1) / sizeof(vec) + 1;
    if (!arena->start) {
        return NULL;
    }
#ifdef __SANITIZE_ADDRESS__
    ASAN_POISON_MEMORY_REGION(arena->start + arena->used - 1, sizeof(vec));
#endif
    return arena->start + first;
}

/* A pack for this call, with its arrays in the arena. */
static Pack lay_out(const Call *call, Arena *arena) {
    const Network *network = &call->network;
    const Table *table = &call->table;
    int64_t n_features = table->n_columns ? 0 : network->widths[0];
    int64_t n_outputs = network->widths[network->n_layers];
    Pack pack = {.call = call};
    pack.groups = (network->members * network->runs + LANES - 1) / LANES;
    pack.spans = (network->runs + LANES - 1) / LANES;
    pack.orders = call->loop.orders_differ ? pack.spans : 1;
    pack.member_share = 1.f / network->members;
    pack.end_group = pack.groups;
    pack.first = take(arena, network->n_layers, sizeof(Layer));
    EACH (i, network->n_layers) {
        Layer layer = {
            .inputs = network->widths[i],
            .units = network->widths[i + 1],
            .activation = network->activations[i],
            .offset = pack.size,
            .is_hidden = i + 1 < network->n_layers,
        };
        int64_t values = pack.groups * (layer.units + 1) * SLICE;
        layer.output = take(arena, values, sizeof(vec));
        layer.slope = take(arena, values, sizeof(vec));
        layer.delta = take(arena, layer.is_hidden ? layer.units * (SLICE + pack.groups) : values, sizeof(vec));
        pack.size += (layer.inputs + 1) * layer.units;
        if (pack.first) {
            pack.last = pack.first + i;
            *pack.last = layer;
        }
    }
    pack.size += table->n_columns; // the gates
    pack.levels = take(arena, pack.groups * table->n_knots * network->widths[1], sizeof(vec));
    pack.linear_gradient = take(arena, network->widths[1], sizeof(vec));
    pack.places = take(arena, table->n_columns * SLICE, sizeof(Place));
    pack.masks = table->dropout ? take(arena, pack.spans * table->n_columns * SLICE, sizeof(vec)) : NULL;
    pack.gradient = take(arena, pack.groups * pack.size, sizeof(vec));
    pack.is_real = take(arena, pack.groups, sizeof(vec));
    pack.member = take(arena, pack.groups, sizeof(bits));
    pack.member_bits = take(arena, pack.groups, sizeof(bits));
    pack.row_weights = take(arena, pack.groups, sizeof(vec));
    pack.key = take(arena, pack.spans, sizeof(Key));
    pack.strength = take(arena, pack.spans, sizeof(vec));
    pack.step_scale = take(arena, pack.spans, sizeof(vec));
    pack.delta_scale = take(arena, pack.spans, sizeof(vec));
    pack.row_values = take(arena, ROW_VALUES * n_outputs, sizeof(vec));
    pack.first_moves = take(arena, pack.groups * network->widths[1], sizeof(vec));
    pack.first_sums = take(arena, pack.groups * network->widths[1], sizeof(vec));
    pack.second_sums = take(arena, pack.groups * network->widths[1], sizeof(vec));
    pack.overlaps = take(arena, WINDOW_ROWS / BLOCK_ROWS * pack.orders, sizeof(float));
    pack.previous = take(arena, pack.orders, sizeof(Block));
    pack.next = take(arena, pack.orders, sizeof(Block));
    pack.updates = take(arena, WINDOW_ROWS, sizeof(Update));
    pack.next_step = take(arena, network->widths[0], sizeof(int32_t));
    pack.is_awake = take(arena, network->widths[0], sizeof(uint8_t));
    pack.probe_scores = take(arena, network->runs, sizeof(Terms));
    pack.validation_scores = take(arena, network->runs, sizeof(Terms));
    pack.x = take(arena, SLICE * (n_features + 1), is_lone_mlp(call) ? sizeof(vec) : sizeof(float));
    pack.blank_row = take(arena, n_features, sizeof(float));
    int64_t window_rows = call->train.count ? LEAST(window_steps(call) * call->loop.batch_size, call->train.count) : 0;
    pack.order = take(arena, (pack.orders - 1) * WINDOW_ROWS + window_rows, sizeof(int32_t));
    if (arena->start) {
        memset(pack.blank_row, 0, n_features * sizeof(float));
    }
    return pack;
}

/* A Pack for each thread, turned to the call's first pack; or NULL, if there is no memory.
   Their arrays follow them in the same allocation, aligned here since Windows has no `aligned_alloc`. */
static Pack *new_packs(const Call *call, int64_t threads) {
    Arena counted = {0};
    lay_out(call, &counted);
    Pack *packs = malloc(threads * sizeof(Pack) + (threads * counted.used + 1) * sizeof(vec));
    if (!packs) {
        return NULL;
    }
    char *end = (char *)(packs + threads);
    Arena arena = {.start = (vec *)(end + -(uintptr_t)end % sizeof(vec))};
    EACH (thread, threads) {
        Pack *pack = packs + thread;
        *pack = lay_out(call, &arena);
        pack->last->output = packs->last->output; // members need only each other's outputs, so threads share these
        EACH (g, pack->groups) {
            EACH (lane, LANES) {
                int64_t member = (g * LANES + lane) / call->network.runs;
                pack->is_real[g][lane] = member < call->network.members;
                pack->member[g][lane] = LEAST(member, call->network.members - 1);
            }
        }
        turn_to(pack, 0);
    }
    return packs;
}

static void free_packs(Pack *packs) {
    free(packs);
}
