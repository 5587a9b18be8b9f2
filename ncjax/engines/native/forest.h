/* Grown trees: each row walks from a tree's first split to a leaf. networks/forest.py describes them. */
#pragma once

#include <stdint.h>

#include "vectors.h"

typedef struct {
    float threshold;
    int32_t column;      // or its bitwise not, if a missing value goes to the second child
    int32_t children[2]; // a later split, or the bitwise not of a leaf
} Split;

typedef struct {
    int64_t members;
    int64_t trees; // in a member
    int64_t n_leaves;
    int64_t features;
    int64_t outputs;
    const Split *splits; // (members, trees, n_leaves - 1)
    const float *leaves; // (members, trees, n_leaves, outputs)
} Forest;

enum { WALKERS = 8 }; // rows that walk a tree together, so that one need not wait for another's split to load

/* The child that a row goes to. */
static inline int32_t descend(const Split *split, const float *row) {
    int32_t missing_goes_right = split->column < 0;
    float value = row[split->column ^ -missing_goes_right];
    return split->children[(value > split->threshold) | (missing_goes_right & (value != value))];
}

/* Adds one tree's leaf to the sums of a few rows.
   x: (n_rows, features); sums: (n_rows, outputs) */
static inline void add_leaves(const Forest *forest, int64_t tree, const float *x, int64_t n_rows, float *sums) {
    const Split *splits = forest->splits + tree * (forest->n_leaves - 1);
    const float *leaves = forest->leaves + tree * forest->n_leaves * forest->outputs;
    int32_t nodes[WALKERS] = {0};
    int32_t all = 0; // negative once every node is
    while (all >= 0) {
        all = -1;
        EACH (row, n_rows) {
            int32_t arrived = nodes[row] >> 31; // all bits or none, as a branch here could not be foreseen
            int32_t next = descend(splits + (nodes[row] & ~arrived), x + row * forest->features);
            nodes[row] = (nodes[row] & arrived) | (next & ~arrived);
            all &= nodes[row];
        }
    }
    EACH (row, n_rows) {
        EACH (output, forest->outputs) {
            sums[row * forest->outputs + output] += leaves[~nodes[row] * forest->outputs + output];
        }
    }
}

/* Adds every tree's leaves to its member's sums.
   x: (n_rows, features); sums: (members, n_rows, outputs) */
static inline void sum_leaves(const Forest *forest, const float *x, int64_t n_rows, float *sums) {
    EACH (tree, forest->members * forest->trees) {
        float *own = sums + tree / forest->trees * n_rows * forest->outputs;
        for (int64_t row = 0; row < n_rows; row += WALKERS) {
            int64_t some = LEAST(WALKERS, n_rows - row);
            add_leaves(forest, tree, x + row * forest->features, some, own + row * forest->outputs);
        }
    }
}
