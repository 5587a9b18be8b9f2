"""Small trees, whose leaves NC trains together. They are grown in rounds, each on what those so far get wrong."""

from dataclasses import dataclass

import numpy as np
from scipy import special
from sklearn.tree import DecisionTreeRegressor

from ncjax.tabular.estimators.kinds.trees import ForestRows, Trees
from ncjax.tabular.forests.leaves import forest_model, membership, solve_leaves
from ncjax.training.model import Model

SMALL_TABLE = 2000  # rows; beyond it, a tree's leaves grow as their square root
LEAST_ROWS = 300  # that one tree is grown on
MOST_ROWS = 4000
QUANTILES = 32  # to which a column is rounded for one round's trees; they are counted in a byte
SAMPLE_ROWS = 256  # that give those quantiles
LINK_RIDGE = 0.1  # a row weighs about so much, for logits, beside 1 for values
SOLVER_STEPS = 32  # over all the rounds
LONGEST_STEP = 4  # of a logit or a log-rate, in one round


def columns_to_round(x: np.ndarray) -> np.ndarray:
    """The positions of those that have more values than they would be rounded to."""
    in_order = np.sort(x, axis=0)
    n_values = 1 + np.count_nonzero(in_order[1:] != in_order[:-1], axis=0)
    return np.flatnonzero(n_values > QUANTILES)


def rounded_to_quantiles(
    x: np.ndarray, columns: np.ndarray, importance: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Each value of these columns as the nearest of a few quantiles. Ties speed sorting, a tree's largest cost.

    The quantiles are of a sample in which each row counts by its `importance`, so they crowd where the errors are, as
    around a threshold that earlier trees have missed. A split between two of them falls where the rounding changes.
    """
    sample = np.sort(x[rng.choice(len(x), SAMPLE_ROWS, p=importance / importance.sum())], axis=0)
    positions = np.linspace(0, SAMPLE_ROWS - 1, QUANTILES).astype(int)
    rounded = x.copy()
    for column in columns:
        quantiles = np.unique(sample[positions, column])
        halfway = quantiles[:-1] / 2 + quantiles[1:] / 2
        is_beyond = np.ascontiguousarray(x[:, column]) > halfway[:, None]
        rounded[:, column] = quantiles[is_beyond.sum(0, dtype=np.uint8)]  # so few are faster to count than to bisect
    return rounded


def _all_outputs(rows: ForestRows, outputs: np.ndarray) -> np.ndarray:
    """Two classes share one logit while they train."""
    is_binary = rows.objective.loss.labels and outputs.shape[1] == 1
    return np.hstack([-outputs / 2, outputs / 2]) if is_binary else outputs


def _as_squares(rows: ForestRows, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The loss's negative gradient at these outputs, and the curvature of a squared loss that stands in for it."""
    loss = rows.objective.loss
    n_outputs = outputs.shape[1]
    if not rows.objective.has_link:
        errors = outputs - rows.y
        sizes = np.maximum(np.abs(errors), 0.1 * np.median(np.abs(errors)) + 1e-6)
        curvature = loss.gradient(sizes, np.zeros_like(sizes)) / sizes  # 1 for squared loss
        return -errors * curvature, curvature
    means = loss.inverse_link(_all_outputs(rows, outputs))[:, -n_outputs:]
    variances = means * (1 - means) * n_outputs / max(1, n_outputs - 1) if loss.labels else means
    curvature = np.maximum(variances, 1e-3)
    return np.clip(rows.y - means, -LONGEST_STEP * curvature, LONGEST_STEP * curvature), curvature


def _first_output(rows: ForestRows) -> np.ndarray:
    """The output before there are trees. Values are centred already."""
    if not rows.objective.has_link:
        return np.zeros(rows.y.shape[1])
    mean = (rows.weight @ rows.y + 0.5) / (rows.weight.sum() + 1)
    return special.logit(mean) if rows.objective.loss.labels and len(mean) == 1 else np.log(mean)


@dataclass(frozen=True, kw_only=True)
class JointTrees(Trees):
    """One way to grow small trees. Their leaves hold outputs: values, log-rates or logits."""

    kind = "small trees"

    rounds: int
    n_leaves: int  # on a small table
    columns: float  # the share of them that a split chooses from, on a narrow table
    rows: float  # the share of them that a tree is grown on
    ridge: float

    def grow(self, rows: ForestRows, n_trees: int) -> Model:
        """In each round, add trees that fit the loss's gradient, and then train all the trees' leaves together."""
        n_rows, n_columns = rows.x.shape
        rows_a_tree = min(MOST_ROWS, max(int(self.rows * n_rows), min(LEAST_ROWS, n_rows // 2), 1))
        size = {
            "max_leaf_nodes": int(self.n_leaves * max(1, n_rows / SMALL_TABLE) ** 0.5),
            "max_features": max(rows.columns_a_split(self.columns), min(2, n_columns)),
        }
        ridge = self.ridge * (LINK_RIDGE if rows.objective.has_link else 1)
        first = _first_output(rows)
        fine_columns = columns_to_round(rows.x)

        trees = []
        leaf_indices = []  # for each tree, the leaf that each row falls in
        values = np.zeros((0, len(first)))  # at every node of every tree
        outputs = np.tile(first, (n_rows, 1))
        for in_round in np.array_split(np.arange(n_trees), min(self.rounds, n_trees)):
            pull, curvature = _as_squares(rows, outputs)
            squared_errors = rows.weight * (pull**2).sum(1) + 1e-30  # never all 0
            coarse_rows = rows._replace(x=rounded_to_quantiles(rows.x, fine_columns, squared_errors, rows.rng))
            new_trees = coarse_rows.grow(DecisionTreeRegressor, pull, len(in_round), rows_a_tree, **size)
            # The new trees start at 0, so the others start larger, and their mean is as it was.
            larger = values * (1 + len(new_trees) / max(1, len(trees)))
            start = np.pad(larger, [(0, sum(tree.node_count for tree in new_trees)), (0, 0)])
            trees += new_trees
            leaf_indices += [tree.apply(rows.x) for tree in new_trees]
            matrix = membership(trees, leaf_indices)
            wanted = outputs - first + pull / curvature
            weight = rows.weight[:, None] * curvature
            solved = solve_leaves(
                matrix, wanted, weight, self.strength, ridge=ridge, start=start, most_steps=SOLVER_STEPS // self.rounds
            )
            values = solved.values
            outputs = first + matrix @ values / len(trees)
        return forest_model(trees, _all_outputs(rows, first + values), rows.n_members, rows.objective.loss)
