"""Extra trees, each grown deep. They find what is local, where networks are smooth."""

from dataclasses import dataclass

import numpy as np
from sklearn.tree import ExtraTreeRegressor

from ncjax.tabular.estimators.kinds.trees import ForestRows, Trees
from ncjax.tabular.forests.leaves import forest_model, membership, node_values, solve_leaves
from ncjax.training.model import Model

LEAVES = 7500  # about the most in a tree of one output, which bounds a saved model's size
MOST_ROWS = 20_000  # that one tree is grown on
SOLVER_STEPS = 10
RIDGE = 0.1


@dataclass(frozen=True, kw_only=True)
class DeepTrees(Trees):
    """One way to grow deep trees. Their leaves hold means: of values, rates or classes."""

    kind = "deep trees"

    columns: float  # the share of them that a split chooses from, on a narrow table

    def grow(self, rows: ForestRows, n_trees: int) -> Model:
        """Grow the trees. At a strength above 0, their leaves are then trained together."""
        n_rows, n_outputs = rows.y.shape
        loss = rows.objective.loss
        n_leaves = LEAVES * 4 / (3 + n_outputs + loss.labels)
        rows_a_tree = min(n_rows, MOST_ROWS)
        size = {
            "max_features": rows.columns_a_split(self.columns),
            "min_samples_split": max(2, round(3 * rows_a_tree / n_leaves)),
        }
        trees = rows.grow(ExtraTreeRegressor, rows.y, n_trees, rows_a_tree, **size)
        values = node_values(trees)
        mean = np.average(rows.y, 0, rows.weight)
        if self.strength:
            matrix = membership(trees, [tree.apply(rows.x) for tree in trees])
            solved = solve_leaves(
                matrix,
                rows.y - mean,
                rows.weight[:, None],
                self.strength,
                ridge=RIDGE,
                start=values - mean,
                most_steps=SOLVER_STEPS,
            )
            values = mean + solved.values
        if loss.labels and n_outputs == 1:  # of two classes, only the second had a column
            values = np.hstack([1 - values, values])
            mean = np.append(1 - mean, mean)
        if rows.objective.has_link:  # a leaf with no event does not rule one out
            values = values + 0.01 * mean + 0.002 / len(mean)
        return forest_model(trees, values, rows.n_members, loss, gives_logs=rows.objective.has_link)
