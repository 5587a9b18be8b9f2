"""What the kinds of trees share: a fold's rows as scikit-learn's trees take them, and a forest for each fold."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import sklearn

from ncjax.estimators.kinds.networks import default_steps
from ncjax.estimators.objectives import Objective
from ncjax.fitting.checkpoint import open_checkpoint
from ncjax.networks.forest import Forest
from ncjax.runtime.machine import count_workers
from ncjax.runtime.progress import Report
from ncjax.runtime.sizes import round_up
from ncjax.storage import digest_of
from ncjax.storage.trees import flatten, restore
from ncjax.training.model import Model

if TYPE_CHECKING:
    from ncjax.estimators.trainer import Trainer

MOST_ROWS = 40_000  # that a forest is grown on, so that a large table's time goes to the networks
MOST_OUTPUTS = 16  # a tree's time and size grow with them
PRIOR_ROWS, FEW_ROWS, N_PARTS = 10, 30, 5  # for the categories' places
THREADED_CELLS = 20_000  # on fewer, Python's part of growing a tree is the larger


class Ground(NamedTuple):
    """The rows that one forest is grown on."""

    x: np.ndarray  # with each category's place for its code
    y: np.ndarray  # (rows, outputs): scaled, or a 1 for the row's class. Of two classes, only the second has a column.
    weight: np.ndarray  # at a mean of 1
    objective: Objective
    n_members: int
    rng: np.random.Generator
    each: Callable[..., Iterator[Any]]  # `map`, on threads where that pays, which reports each tree

    def grow(self, kind: type, target: np.ndarray, n_trees: int, n_rows: int, **settings: Any) -> list[Any]:
        """Trees of scikit-learn's `kind`, each fitted to the `target` on its own `n_rows` of the rows."""

        def grow_one(seed: int) -> Any:
            state, everyone = np.random.RandomState(seed), n_rows >= len(target)
            rows = slice(None) if everyone else state.permutation(len(target))[:n_rows]
            with sklearn.config_context(skip_parameter_validation=True):
                tree = kind(random_state=state, **settings)
                return tree.fit(self.x[rows], target[rows], self.weight[rows], check_input=False).tree_

        return list(self.each(grow_one, self.rng.integers(2**31, size=n_trees)))


def _places(codes: np.ndarray, count: int, target: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each category's mean target, shrunk toward 0, and each row's.

    Where categories have few rows, a row's comes from other rows alone: a tree would find its own target in it.
    """
    cells = codes * N_PARTS + np.arange(len(codes)) % N_PARTS
    sums, sizes = (np.bincount(cells, own, count * N_PARTS).reshape(count, -1) for own in (weight * target, weight))
    places = sums.sum(1) / (sizes.sum(1) + PRIOR_ROWS)
    if np.mean(np.bincount(codes)[codes] < FEW_ROWS) <= 0.1:
        return places, places[codes]
    others = (sums.sum(1, keepdims=True) - sums) / (sizes.sum(1, keepdims=True) - sizes + PRIOR_ROWS)
    return places, others.ravel()[cells]


def _place_categories(ground: Ground, categories: tuple[tuple[int, int], ...]) -> np.ndarray:
    """Put each row's places into `ground.x`, and return the categories' own, column after column."""
    centred = ground.y - np.average(ground.y, 0, ground.weight)
    target, found = centred @ np.linalg.eigh(centred.T @ centred)[1][:, -1], [np.zeros(0)]  # along its main axis
    for column, count in categories:
        places, ground.x[:, column] = _places(ground.x[:, column].astype(int), count, target, ground.weight)
        found.append(places)
    return np.concatenate(found, dtype=np.float32)


@dataclasses.dataclass(frozen=True)
class Trees:
    """A setting of trees, whose kind says how one forest is grown."""

    strength: float
    n_trees: int  # at the default `steps`

    def grow(self, ground: Ground, n_trees: int) -> Model:
        raise NotImplementedError

    def steps_for(self, longest: int, n_rows: int) -> int:
        """A fit that is asked for fewer steps gets fewer trees too."""
        return math.ceil(self.n_trees * min(1, longest / default_steps(n_rows)))

    def _grow_all(self, trainer: "Trainer", n_trees: int, training: list[np.ndarray], report: Report) -> list[Model]:
        targets, models, done = trainer.targets, [], 0
        counts = {column: int(trainer.x[:, column].max()) + 1 for column in trainer.encoder.categories()}
        categories = tuple((column, count) for column, count in counts.items() if count > 2)
        pool = ThreadPoolExecutor(count_workers() if trainer.x.size > THREADED_CELLS else 1)

        def each(function: Callable[[Any], Any], seeds: np.ndarray) -> Iterator[Any]:
            nonlocal done
            for tree in pool.map(function, seeds):
                report((done := done + 1) / n_trees / len(training))
                yield tree

        try:
            for number, rows in enumerate(training):
                rng = np.random.default_rng([trainer.seed, number, self.n_trees])
                rows = rng.permutation(rows)[:MOST_ROWS]
                y, weight = targets.at(rows).scaled(), trainer.weight[rows] / trainer.weight[rows].mean()
                y = np.eye(targets.n_outputs)[y, int(targets.n_outputs == 2) :] if y.ndim == 1 else y
                # Rounded, so that no error in its scaling decides between equal splits.
                y = y.astype(np.float32).astype(float)
                ground = Ground(trainer.x[rows], y, weight, targets.objective, trainer.n_members, rng, each)
                places, model = _place_categories(ground, categories), self.grow(ground, n_trees)
                network = dataclasses.replace(model.network, categories=categories)  # ty: ignore[invalid-argument-type]
                models.append(dataclasses.replace(model, network=network, shared_state=places))
        finally:
            pool.shutdown(cancel_futures=True)
        return models

    def fit(self, trainer: "Trainer", steps: int, training: list[np.ndarray], name: str, report: Report) -> list[Model]:
        n_trees = round_up(steps, trainer.n_members)
        if trainer.folder is None:
            return self._grow_all(trainer, n_trees, training, report)
        call = {"call": repr(self), "n_members": trainer.n_members, "data": digest_of(trainer.x, training)}
        with open_checkpoint(trainer.folder / name, call, {}, shared=True) as store:
            if stored := store.load("forests"):
                return [
                    Model(**own | {"network": Forest(**own["network"]), "loss": trainer.targets.objective.loss})
                    for own in restore(stored.metadata, stored.arrays)
                ]
            models, arrays = self._grow_all(trainer, n_trees, training, report), {}
            plain = [vars(model) | {"network": vars(model.network), "loss": None} for model in models]
            store.save("forests", arrays, flatten(plain, "", arrays))
            return models
