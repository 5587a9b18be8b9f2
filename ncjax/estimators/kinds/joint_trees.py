"""Small trees, whose leaves NC trains together. They are grown in rounds, each on what those so far get wrong."""

from dataclasses import dataclass

import numpy as np
from scipy import special
from sklearn.tree import DecisionTreeRegressor

from ncjax.estimators.kinds.trees import Ground, Trees
from ncjax.forests.leaves import membership, solve_leaves
from ncjax.forests.trees import as_model
from ncjax.training.model import Model

SMALL_TABLE = 2000  # rows; beyond it, a tree's leaves grow as their square root
LEAST_ROWS, MOST_ROWS = 300, 4000  # that one tree is grown on
LINK_RIDGE = 0.1  # a row weighs about so much, for logits, beside 1 for values
SOLVER_STEPS = 32  # over all the rounds
LONGEST_STEP = 4  # of a logit or a log-rate, in one round


def _all_outputs(ground: Ground, outputs: np.ndarray) -> np.ndarray:
    """Two classes share one logit while they train."""
    is_binary = ground.objective.loss.labels and outputs.shape[1] == 1
    return np.hstack([-outputs / 2, outputs / 2]) if is_binary else outputs


def _as_squares(ground: Ground, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The loss's negative gradient at these outputs, and the curvature of a squared loss that stands in for it."""
    loss, n_outputs = ground.objective.loss, outputs.shape[1]
    if not ground.objective.has_link:
        errors = outputs - ground.y
        sizes = np.maximum(np.abs(errors), 0.1 * np.median(np.abs(errors)) + 1e-6)
        curvature = loss.gradient(sizes, np.zeros_like(sizes)) / sizes  # 1 for squared loss
        return -errors * curvature, curvature
    means = loss.inverse_link(_all_outputs(ground, outputs))[:, -n_outputs:]
    variances = means * (1 - means) * n_outputs / max(1, n_outputs - 1) if loss.labels else means
    curvature = np.maximum(variances, 1e-3)
    return np.clip(ground.y - means, -LONGEST_STEP * curvature, LONGEST_STEP * curvature), curvature


def _first_output(ground: Ground) -> np.ndarray:
    """The output before there are trees. Values are centred already."""
    if not ground.objective.has_link:
        return np.zeros(ground.y.shape[1])
    mean = (ground.weight @ ground.y + 0.5) / (len(ground.y) + 1)
    return special.logit(mean) if ground.objective.loss.labels and len(mean) == 1 else np.log(mean)


@dataclass(frozen=True)
class JointTrees(Trees):
    """One way to grow small trees. Their leaves hold outputs: values, log-rates or logits."""

    kind = "small trees"

    rounds: int
    n_leaves: int  # on a small table
    columns: float  # the share of them that a split chooses from
    rows: float  # the share of them that a tree is grown on
    ridge: float

    def grow(self, ground: Ground, n_trees: int) -> Model:
        (n_rows, n_columns), first = ground.x.shape, _first_output(ground)
        own_rows = min(MOST_ROWS, max(int(self.rows * n_rows), min(LEAST_ROWS, n_rows // 2), 1))
        size = {
            "max_leaf_nodes": int(self.n_leaves * max(1, n_rows / SMALL_TABLE) ** 0.5),
            "max_features": max(int(self.columns * n_columns), min(2, n_columns)),
            "min_samples_leaf": 3,
        }
        ridge, steps = self.ridge * (LINK_RIDGE if ground.objective.has_link else 1), SOLVER_STEPS // self.rounds
        trees, nodes, values, outputs = [], [], np.zeros((0, len(first))), np.tile(first, (n_rows, 1))
        for count in map(len, np.array_split(np.arange(n_trees), min(self.rounds, n_trees))):
            pull, curvature = _as_squares(ground, outputs)
            new = ground.grow(DecisionTreeRegressor, pull, count, own_rows, **size)
            # The new trees start at 0, so the others start larger, and their mean is as it was.
            start = np.pad(
                values * (1 + count / max(1, len(trees))), [(0, sum(tree.node_count for tree in new)), (0, 0)]
            )
            trees, nodes = trees + new, nodes + [tree.apply(ground.x) for tree in new]
            matrix, wanted = membership(trees, nodes), outputs - first + pull / curvature
            values = solve_leaves(
                matrix, wanted, ground.weight[:, None] * curvature, self.strength, ridge, start, steps
            )[0]
            outputs = first + matrix @ values / len(trees)
        return as_model(trees, _all_outputs(ground, first + values), ground.n_members, ground.objective.loss)
