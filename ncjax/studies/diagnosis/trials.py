"""One recipe trained on many training sets, and all those ensembles' outputs, a few test rows at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax import Array

from ncjax.engines.predict import member_outputs
from ncjax.engines.sweeps.folds import check_raw_rows, preprocessed
from ncjax.engines.sweeps.runs import Runs, train_runs
from ncjax.engines.sweeps.splits import NO_ROWS, Split, hold_out, rows_at
from ncjax.runtime.keys import derive_key, host_seed, root_key, typed_key
from ncjax.runtime.machine import require_memory
from ncjax.runtime.sizes import check_count, even_part
from ncjax.training.recipe import Recipe

CHUNK_VALUES = 2**20  # outputs held at a time, over all trials and members
FRACTIONS = {"bootstrap": 1.0, "subsample": 0.5}

Outputs = Callable[[Any], Any]  # from some rows of x to one trial's `(M, rows, ...)`


def check_xy(name: str, pair: Any) -> tuple[Any, np.ndarray]:
    """A pair of features and targets with as many rows. `name` is what an error calls it."""
    if not isinstance(pair, tuple | list) or len(pair) != 2 or pair[0] is None or pair[1] is None:
        raise ValueError(f"{name} must be (x, y)")
    x = pair[0] if hasattr(pair[0], "shape") else np.asarray(pair[0])
    y = np.asarray(pair[1])
    if x.shape[:1] != y.shape[:1] or not y.size:
        raise ValueError(f"{name} must be (x, y), with as many rows in each; got shapes {x.shape} and {y.shape}")
    return x, y


def _joined(sets: list[tuple[Any, np.ndarray]]) -> tuple[Any, np.ndarray]:
    if len({(x.shape[1:], y.shape[1:]) for x, y in sets}) > 1:
        shapes = sorted({(x.shape, y.shape) for x, y in sets})
        raise ValueError(f"training and test rows must be shaped alike; x and y have the shapes {shapes}")
    xs, ys = zip(*sets, strict=True)
    is_table = all(isinstance(x, pd.DataFrame) for x in xs)
    return pd.concat(xs, ignore_index=True) if is_table else np.concatenate(xs), np.concatenate(ys)


@dataclass(frozen=True)
class Trials:
    """Every trial's training set as a split of one table. The test rows come last in `x` and `y`."""

    x: Any
    y: np.ndarray
    splits: list[Split]

    @classmethod
    def draw(
        cls, key: Array, train: Any, test: Any, trials: int, resample: Any, fraction: Any, validation: Any
    ) -> "Trials":
        """The training sets for these arguments of `bias_variance_sweep`."""
        check_count("trials", trials, least=1)
        if trials < 2:
            raise ValueError("trials must be at least 2: a single trial has no variance to measure")
        if not callable(resample) and resample not in FRACTIONS:
            raise ValueError(f"resample must be one of {list(FRACTIONS)} or a function of a key; got {resample!r}")
        if fraction is not None and (callable(resample) or not (isinstance(fraction, Real) and 0 < fraction <= 1)):
            raise ValueError(f"fraction must be above 0 and at most 1, for {list(FRACTIONS)}; got {fraction!r}")
        words = root_key(key)
        test = check_xy("test", test)
        if callable(resample):
            sets = [check_xy("resample's result", resample(typed_key(derive_key(words, i)))) for i in range(trials)]
        else:
            sets = [check_xy("the training set", train)]
            require_memory(16 * trials * len(sets[0][1]), "trials")
        *pools, test_rows = np.split(
            np.arange(sum(len(y) for _, y in (*sets, test))), np.cumsum([len(y) for _, y in sets])
        )
        splits = []
        for trial in range(trials):
            rows = pools[trial % len(pools)]
            held = NO_ROWS
            rng = host_seed(words, trial, 4)
            if validation is not None:  # first, so that no copy of a validation row is trained on
                rows, held = hold_out(rows, validation, labels=None, rng=rng)
            if not callable(resample):
                size = max(1, round((fraction or FRACTIONS[resample]) * len(rows)))
                rows = rng.choice(rows, size, replace=resample == "bootstrap")
            splits.append(Split(rows, held, test_rows))
        return cls(*_joined([*sets, test]), splits)

    def train(self, key: Array, recipe: Recipe, strengths: Any, preprocess: Any = None, **options: Any) -> Runs:
        """A run at each strength in each trial. The `options` are those of `train_runs`."""
        rows = check_raw_rows(recipe, self.x, self.y, sample_weight=None, preprocess=preprocess)
        return train_runs(
            np.asarray(root_key(key)), recipe, rows, self.splits, strengths, preprocess=preprocess, **options
        )


def outputs_of(result: Runs, entry: int) -> list[Outputs]:
    """The outputs of each trial that did not diverge, at the strength numbered `entry`."""

    def outputs(model: Any, preprocessor: Any) -> Outputs:
        return lambda x: member_outputs(model, preprocessed(preprocessor, x))

    pairs = zip(result.models[entry, :, 0], result.preprocessors, strict=True)
    return [outputs(model, preprocessor) for model, preprocessor in pairs if not model.diverged]


def in_chunks(trials: Sequence[Outputs], x: Any, n_rows: int) -> Iterator[tuple[slice, np.ndarray]]:
    """Some rows, and their outputs `(trials, members, rows, ...)` in float64."""
    a_row = len(trials) * jax.device_get(trials[0](rows_at(x, np.arange(1)))).size
    size = even_part(n_rows, max(1, CHUNK_VALUES // a_row))
    for start in range(0, n_rows, size):
        rows = slice(start, min(start + size, n_rows))
        some = rows_at(x, np.arange(rows.start, rows.stop))
        yield rows, np.stack([np.asarray(outputs(some), float) for outputs in trials])
