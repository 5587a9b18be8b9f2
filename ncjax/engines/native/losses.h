/* What the rule and the scores both need: a row's targets, the ensemble's outputs, and each loss's predictions.

   As in theory/losses, f is the outputs and d the targets. Squared and absolute loss are distances between the two.
   Each of the others is A(f) - d.f plus a constant, for a convex A whose gradient is the prediction. */
#pragma once

#include "call.h"
#include "pack.h"
#include "vectors.h"

/* A row that has gone forward. */
typedef struct {
    int64_t in_data;    // its position among all the rows
    int64_t in_slice;   // and among those that went forward with it
    int64_t slice_rows; // how many those are: the distance from one of its outputs to the next
} Row;

/* Where a group's first value for a row is, in the last layer's arrays. The layer has n units. */
INLINE int64_t first_output(Row row, int64_t g, int64_t n) {
    return g * n * row.slice_rows + row.in_slice;
}

/* The sum over each run's members within a vector, in every lane of that run. */
INLINE vec across_members(const Pack *pack, vec values) {
    return across_lanes(values, pack->call->network.runs);
}

/* A row's target for output k of n. */
INLINE float target_of(const Rows *data, Row row, int64_t n, int64_t k) {
    return data->y ? data->y[row.in_data * n + k] : data->classes[row.in_data] == k;
}

/* Room for a row's values, with n outputs. For one it is the caller's own array, which can stay in registers.
   local: (ROW_VALUES) */
INLINE RowValues room_for_row(const Pack *pack, int64_t n, vec *local) {
    vec *room = n == 1 ? local : pack->row_values;
    return (RowValues){room, room + n, room + 2 * n, room + 3 * n, room + 4 * n};
}

/* Fills the target and the mean, for one row and the runs of one span. */
INLINE void take_row(const Pack *pack, const Rows *data, Row row, int64_t span, int64_t n, RowValues values) {
    EACH (k, n) {
        vec sum = all(0);
        GROUPS_OF_SPAN (g, pack, span) {
            sum += pack->is_real[g] * pack->last->output[first_output(row, g, n) + k * row.slice_rows];
        }
        values.mean[k] = across_members(pack, sum) * pack->member_share;
        values.target[k] = all(target_of(data, row, n, k));
    }
}

INLINE int is_distance(int loss) {
    return loss == SQUARED || loss == ABSOLUTE;
}

/* What the sum of a loss over n outputs is divided by: all but cross-entropy are means. */
INLINE int64_t outputs_averaged(int loss, int64_t n) {
    return loss == CROSS_ENTROPY ? 1 : n;
}

/* Squared or absolute loss, of the gap between two values. */
INLINE vec distance(int loss, vec gap) {
    return loss == SQUARED ? gap * gap : at_least(gap, -gap);
}

/* The gradient of the loss by an output. For squared loss it is half that, as in the papers. */
INLINE vec residual(int loss, vec prediction, vec d) {
    return loss == ABSOLUTE ? sign(prediction - d) : prediction - d;
}

/* Class probabilities from logits. Returns A(f), the log of the sum of their exponentials.
   f: (n), `stride` apart    probabilities: (n) */
INLINE vec softmax(const vec *f, int64_t stride, int64_t n, vec *probabilities) {
    vec highest = f[0];
    EACH (k, n) {
        highest = at_least(f[k * stride], highest);
    }
    vec total = all(0);
    EACH (k, n) {
        probabilities[k] = exponential(f[k * stride] - highest);
        total += probabilities[k];
    }
    EACH (k, n) {
        probabilities[k] *= 1 / total;
    }
    return highest + logarithm(total);
}

/* The predictions from outputs. Returns A(f), which the compiler drops where it is not used; 0 for a distance.
   f: (n), `stride` apart    prediction: (n) */
INLINE vec predict(int loss, const vec *f, int64_t stride, int64_t n, vec *prediction) {
    if (loss == CROSS_ENTROPY) {
        return softmax(f, stride, n, prediction);
    }
    vec total = all(0);
    EACH (k, n) {
        vec z = f[k * stride];
        if (loss == LOGISTIC) {
            vec positive = at_least(z, all(0));
            prediction[k] = sigmoid(z);
            total += positive + logarithm(1 + exponential(z - 2 * positive)); // log(1 + e^z), with no overflow
        } else if (loss == POISSON) {
            prediction[k] = exponential(z);
            total += prediction[k];
        } else {
            prediction[k] = z;
        }
    }
    return total;
}
