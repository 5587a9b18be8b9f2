/* Trains many small MLPs at once, with one member of one run in each lane of a vector.

   This file has all that Python calls. The headers, each of which needs only those below it, are:

     loop.h         epochs: the order of the rows, early stopping and the history
     batch_step.h   a step on a batch                 row_step.h   steps of plain SGD on one row each
     lone_step.h    the same, for a lone member       row_layers.h those steps in the later layers
     scores.h       the ensemble's losses             rule.h       the gradient at the members' outputs
     network.h      the forward and backward passes   own_rows.h   the same, where each has rows of its own
     rare_rows.h    steps for a column of many categories
     table.h        a TabularMLP's first layer        losses.h     what each loss makes of an output
     dense.h        a fully connected layer           optimizer.h  SGD and AdamW
     pack.h         the runs that train together, and their scratch space
     call.h         what Python passes in             team.h       threads that work in step
     draws.h        random numbers                    forest.h     grown trees, which only predict
     matrix.h       products                          vectors.h    the vector type and its functions

   Python has checked every size and index, and owns all memory but the scratch space. */
#include <stdint.h>

#include "call.h"
#include "forest.h"
#include "loop.h"
#include "network.h"
#include "pack.h"
#include "scores.h"
#include "vectors.h"

enum { NO_MEMORY = -1 };

/* Trains every run for call->loop.budget batches, or until it ends. Returns how many it did, or NO_MEMORY. */
int64_t ncjax_train(Call *call) {
    Pack *packs = new_packs(call, call->loop.threads);
    if (!packs) {
        return NO_MEMORY;
    }
    unsigned mode = flush_subnormals();
    int64_t done = train(call, packs);
    restore_float_mode(mode);
    free_packs(packs);
    return done;
}

/* Scores every run on some rows. Returns 0, or NO_MEMORY.
   scores: (packs, runs) */
int64_t ncjax_score(const Call *call, const Rows *data, Terms *scores) {
    Pack *pack = new_packs(call, 1);
    if (!pack) {
        return NO_MEMORY;
    }
    unsigned mode = flush_subnormals();
    EACH (number, call->network.packs) {
        turn_to(pack, number);
        measure(pack, data, scores + pack->first_run);
    }
    restore_float_mode(mode);
    free_packs(pack);
    return 0;
}

/* Finds the outputs of the members of a call's only run. Returns 0, or NO_MEMORY.
   outputs: (members, data->count, outputs) */
int64_t ncjax_predict(const Call *call, const Rows *data, float *outputs) {
    Pack *pack = new_packs(call, 1);
    if (!pack) {
        return NO_MEMORY;
    }
    unsigned mode = flush_subnormals();
    member_outputs(pack, data, outputs);
    restore_float_mode(mode);
    free_packs(pack);
    return 0;
}

/* Fills the `prior` of some rows, from a call whose networks are the priors. Returns 0, or NO_MEMORY. */
int64_t ncjax_tabulate_priors(const Call *call, const Rows *data, vec *prior) {
    Pack *pack = new_packs(call, 1);
    if (!pack) {
        return NO_MEMORY;
    }
    unsigned mode = flush_subnormals();
    EACH (number, call->network.packs) {
        turn_to(pack, number);
        tabulate_priors(pack, data, prior);
    }
    restore_float_mode(mode);
    free_packs(pack);
    return 0;
}

/* Adds the leaves that some rows fall in to each member's sums. Returns 0.
   x: (n_rows, features); sums: (members, n_rows, outputs) */
int64_t ncjax_sum_leaves(const Forest *forest, const float *x, int64_t n_rows, float *sums) {
    sum_leaves(forest, x, n_rows, sums);
    return 0;
}

/* The floats in one of this build's vectors. */
int64_t ncjax_lanes(void) {
    return LANES;
}

/* The floats in the widest vectors that this processor runs. Python asks the baseline build, which runs anywhere. */
int64_t ncjax_most_lanes(void) {
    return most_lanes();
}

/* The size of a Call, by which Python checks that its mirror of the structure matches this build. */
int64_t ncjax_call_bytes(void) {
    return sizeof(Call);
}
