"""What the kinds of trees share: a fold's rows as scikit-learn's trees take them, and a forest for each fold."""

import abc
import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, cast

import numpy as np
import sklearn

from ncjax.networks.forest import Forest
from ncjax.runtime.machine import count_cores
from ncjax.runtime.progress import Report
from ncjax.runtime.sizes import round_up
from ncjax.tabular.estimators.kinds.distinct_rows import distinct_rows
from ncjax.tabular.estimators.kinds.networks import default_steps
from ncjax.tabular.estimators.kinds.setting import EncodedTable, Setting, TableSize
from ncjax.tabular.estimators.targets import Objective, Targets
from ncjax.training.model import Model

MOST_ROWS = 40_000  # that a forest is grown on, so that a large table's time goes to the networks
MOST_OUTPUTS = 16  # a tree's time and size grow with them
MOST_COLUMNS = 2  # that a split tries, times the square root of their number: a tree's time grows with them
THREADED_CELLS = 20_000  # on fewer, Python's part of growing a tree is the larger
ROWS_A_MEAN = 3  # of a leaf or a category, at least: a shipped model must give no single target away
# For the target encoding of categories.
PRIOR_ROWS = 10  # at the mean target, added to each category
FEW_ROWS = 30  # in a category, below which a row's own target would show in its encoding
N_PARTS = 5  # of the rows, each of which is then encoded by the others


class ForestRows(NamedTuple):
    """The rows that one forest is grown on, and the means to grow it."""

    x: np.ndarray  # with each category's target encoding in place of its code
    y: np.ndarray  # (rows, outputs): scaled, or a 1 for the row's class. Of two classes, only the second has a column.
    weight: np.ndarray  # 1 for an average row of the table; a row has its copies' too
    objective: Objective
    n_members: int
    rng: np.random.Generator
    map_trees: Callable[..., Iterator[Any]]  # `map`, on threads where that pays, which reports each tree

    def columns_a_split(self, share: float) -> int:
        """How many columns a split chooses from: this share of them, or fewer on a wide table."""
        n_columns = self.x.shape[1]
        return max(1, min(int(share * n_columns), round(MOST_COLUMNS * n_columns**0.5)))

    def grow(self, tree_class: type, target: np.ndarray, n_trees: int, n_rows: int, **settings: Any) -> list[Any]:
        """Trees of one of scikit-learn's classes, each fitted to the `target` on its own `n_rows` of the rows."""
        is_weighted = np.ptp(self.weight) > 0  # scikit-learn takes longer to check weights than to grow a small tree

        def grow_one(rng: np.random.Generator) -> Any:
            rows = slice(None) if n_rows >= len(target) else np.sort(rng.choice(len(target), n_rows, replace=False))
            weight = self.weight[rows] if is_weighted else None
            with sklearn.config_context(skip_parameter_validation=True):
                random_state = np.random.RandomState(rng.bit_generator)
                tree = tree_class(min_samples_leaf=ROWS_A_MEAN, random_state=random_state, **settings)
                return tree.fit(self.x[rows], target[rows], weight, check_input=False).tree_

        return list(self.map_trees(grow_one, self.rng.spawn(n_trees)))


def _target_encoding(
    codes: np.ndarray, n_categories: int, target: np.ndarray, weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each category's mean target, shrunk toward 0, and each row's.

    Where categories have few rows, a row's comes from other rows alone: a tree would find its own target in it.
    """
    cells = codes * N_PARTS + np.arange(len(codes)) % N_PARTS
    sums = np.bincount(cells, weight * target, n_categories * N_PARTS).reshape(n_categories, N_PARTS)
    sizes = np.bincount(cells, weight, n_categories * N_PARTS).reshape(n_categories, N_PARTS)
    sums[np.bincount(codes, minlength=n_categories) < ROWS_A_MEAN] = 0
    by_category = sums.sum(1) / (sizes.sum(1) + PRIOR_ROWS)
    if np.mean(np.bincount(codes)[codes] < FEW_ROWS) <= 0.1:
        return by_category, by_category[codes]
    from_other_parts = (sums.sum(1, keepdims=True) - sums) / (sizes.sum(1, keepdims=True) - sizes + PRIOR_ROWS)
    return by_category, from_other_parts.ravel()[cells]


def _encode_categories(rows: ForestRows, categories: tuple[tuple[int, int], ...]) -> np.ndarray:
    """Put each row's target encodings into `rows.x`, and return those of the categories, column after column."""
    centred = rows.y - np.average(rows.y, 0, rows.weight)
    main_axis = np.linalg.eigh(centred.T @ centred)[1][:, -1]  # several outputs must be put in one order
    target = centred @ main_axis
    encodings = [np.zeros(0)]
    for column, n_categories in categories:
        by_category, by_row = _target_encoding(rows.x[:, column].astype(int), n_categories, target, rows.weight)
        rows.x[:, column] = by_row
        encodings.append(by_category)
    return np.concatenate(encodings, dtype=np.float32)


def _targets_as_columns(targets: Targets) -> np.ndarray:
    """The `y` of `ForestRows`."""
    y = targets.scaled()
    if y.ndim == 1:
        first_class = 1 if targets.n_outputs == 2 else 0
        y = np.eye(targets.n_outputs)[y, first_class:]
    return y.astype(np.float32).astype(float)  # rounded, so that no error in its scaling decides between equal splits


@dataclass(frozen=True, kw_only=True)
class Trees(Setting):
    """A setting of trees, whose kind says how one forest is grown."""

    n_trees: int  # at the default `steps`

    @abc.abstractmethod
    def grow(self, rows: ForestRows, n_trees: int) -> Model:
        """One forest."""

    def for_table(self, size: TableSize) -> Self | None:
        """Trees are left out where there are many outputs."""
        return super().for_table(size) if size.n_outputs <= MOST_OUTPUTS else None

    def steps_for(self, longest: int, n_rows: int) -> int:
        """A fit that is asked for fewer steps gets fewer trees too."""
        return math.ceil(self.n_trees * min(1, longest / default_steps(n_rows)))

    def fit(self, table: EncodedTable, steps: int, row_sets: list[np.ndarray], report: Report) -> list[Model]:
        """Grow a forest on each set of rows in turn."""
        n_trees = round_up(steps, table.n_members)
        counts = {column: int(table.x[:, column].max()) + 1 for column in table.encoder.categories()}
        categories = tuple((column, count) for column, count in counts.items() if count > 2)
        pool = ThreadPoolExecutor(count_cores())
        mapper = pool.map if count_cores() > 1 and table.x.size > THREADED_CELLS else map
        n_grown = 0

        def map_trees(function: Callable[[Any], Any], generators: list[np.random.Generator]) -> Iterator[Any]:
            nonlocal n_grown
            for tree in mapper(function, generators):
                n_grown += 1
                report(n_grown / n_trees / len(row_sets))
                yield tree

        models = []
        try:
            for number, positions in enumerate(row_sets):
                rng = np.random.default_rng([table.seed, number, self.n_trees])
                counted = positions[table.weight[positions] > 0]
                chosen, weight = distinct_rows(table, rng.permutation(counted)[:MOST_ROWS])
                rows = ForestRows(
                    x=table.x[chosen],
                    y=_targets_as_columns(table.targets.at(chosen)),
                    weight=weight / table.weight[counted].mean(),
                    objective=table.targets.objective,
                    n_members=table.n_members,
                    rng=rng,
                    map_trees=map_trees,
                )
                encodings = _encode_categories(rows, categories)
                model = self.grow(rows, n_trees)
                forest = replace(cast(Forest, model.network), categories=categories)
                models.append(replace(model, network=forest, shared_state=encodings))
        finally:
            pool.shutdown(cancel_futures=True)
        return models
