"""Extra trees, each grown deep on all the rows. They find what is local, where networks are smooth."""

from dataclasses import dataclass

import numpy as np
from sklearn.tree import ExtraTreeRegressor

from ncjax.estimators.kinds.trees import Ground, Trees
from ncjax.forests.leaves import membership, solve_leaves
from ncjax.forests.trees import as_model, node_values
from ncjax.runtime.sizes import ceil_div
from ncjax.training.model import Model

LEAVES = 7500  # about the most in a tree of one output, which bounds a saved model's size
MANY_ROWS = 5000  # beyond which there are fewer trees, so that each may be deeper
SOLVER_STEPS, RIDGE = 10, 0.1


@dataclass(frozen=True)
class DeepTrees(Trees):
    """One way to grow deep trees. Their leaves hold means: of values, rates or classes."""

    kind = "deep trees"

    columns: float  # the share of them that a split chooses from

    def steps_for(self, longest: int, n_rows: int) -> int:
        return ceil_div(super().steps_for(longest, n_rows) * (2 if n_rows > MANY_ROWS else 3), 3)

    def grow(self, ground: Ground, n_trees: int) -> Model:
        (n_rows, n_outputs), loss = ground.y.shape, ground.objective.loss
        n_leaves = LEAVES * 4 / (3 + n_outputs + loss.labels)
        size = {"min_samples_split": max(2, round(3 * n_rows / n_leaves))}
        trees = ground.grow(ExtraTreeRegressor, ground.y, n_trees, n_rows, max_features=self.columns, **size)
        values, mean = node_values(trees), np.average(ground.y, 0, ground.weight)
        if self.strength:
            matrix, weight = membership(trees, [tree.apply(ground.x) for tree in trees]), ground.weight[:, None]
            values = (
                mean
                + solve_leaves(matrix, ground.y - mean, weight, self.strength, RIDGE, values - mean, SOLVER_STEPS)[0]
            )
        if loss.labels and n_outputs == 1:
            values, mean = np.hstack([1 - values, values]), np.append(1 - mean, mean)
        if ground.objective.has_link:  # a leaf with no event does not rule one out
            values = values + 0.01 * mean + 0.002 / len(mean)
        return as_model(trees, values, ground.n_members, loss, gives_logs=ground.objective.has_link)
