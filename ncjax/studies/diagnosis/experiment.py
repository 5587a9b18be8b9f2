"""Bias, variance and diversity against the strength, over resampled training sets."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from ncjax.engines.sweeps.runs import check_strengths
from ncjax.engines.sweeps.sweep import expand_grid, setting_folder
from ncjax.runtime.machine import in_float64
from ncjax.runtime.progress import progress_bar
from ncjax.storage.atomic import PathLike
from ncjax.studies.diagnosis.trials import Outputs, Trials, check_xy, in_chunks, outputs_of
from ncjax.theory.bias_variance import covariance_terms, diversity_terms
from ncjax.theory.combiners import Combiner, combined
from ncjax.theory.losses import Loss, differentiable
from ncjax.theory.losses.base import disagreements, require_ambiguity
from ncjax.theory.named_rules import is_the_papers_ensemble
from ncjax.theory.predictions import as_outputs
from ncjax.theory.rules import Rule
from ncjax.theory.targets import in_type_of
from ncjax.training.checks import check_targets, with_outputs
from ncjax.training.recipe import Recipe, check_recipe, warn_past_joint_bound

TERMS = ("error", "noise", "bias", "variance", "diversity", "remainder", "bias_squared", "covariance", "omega")
# These are measured about a mean over the trials, which is itself a little off.
BIASED = ("bias", "variance", "bias_squared", "covariance", "omega")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class BiasVarianceSweep:
    """The result of `bias_variance_sweep`. It prints its main terms.

    Attributes:
        rule: the recipe's, which says what the strengths mean.
        settings: the names of the grid's columns.
    """

    rule: str | Rule
    settings: tuple[str, ...]
    _rows: list[dict[str, Any]]

    def to_frame(self) -> pd.DataFrame:
        """List the terms, each as its mean over the test rows.

        They add up as `error = noise + bias + variance − diversity + remainder`, with `noise` only if the truth was
        given. Squared loss with the mean also has `omega` and, on noiseless targets,
        `error = bias_squared + variance/M + (1 − 1/M)·covariance`.

        Returns:
            A row for each strength and setting of the grid. Each term but the noise has a `*_standard_error` over
            the trials. Those that few trials distort also have a `*_corrected` estimate, and need three trials for
            a standard error. `trials` counts the trials that were used, and `diverged` those left out.
        """
        return pd.DataFrame(self._rows)

    def __repr__(self) -> str:
        table = self.to_frame()
        shown = [name for name in ("strength", *self.settings, *TERMS[:6], "covariance", "diverged") if name in table]
        return table[shown].to_string(index=False, float_format="{:.4g}".format)


def _terms(loss: Loss, combiner: Combiner, f: Array, d: Array, truth: Array | None) -> dict[str, Array]:
    """Each term's mean over these points."""
    found = diversity_terms(f, d, None, loss, combiner)
    terms = {name: getattr(found, name) for name in ("error", "bias", "variance", "diversity", "remainder")}
    if truth is not None:
        terms["noise"] = loss.value(truth, d)
        terms["bias"] = disagreements(loss, truth, combined(loss.centroid, f), d).mean(0)
        terms["remainder"] += found.bias - terms["noise"] - terms["bias"]  # how the test rows' noise happened to fall
    if is_the_papers_ensemble(loss, combiner):
        squared = covariance_terms(f, d if truth is None else truth)
        terms |= {name: getattr(squared, name) for name in ("bias_squared", "covariance", "omega")}
    return {name: values.mean() for name, values in terms.items()}


@jax.jit
def _with_each_trial_left_out(loss: Loss, combiner: Combiner, f: Array, d: Array, truth: Array | None) -> Any:
    terms = functools.partial(_terms, loss, combiner, d=in_type_of(f, d, loss), truth=truth)
    others = jnp.arange(len(f) - 1)
    return terms(f), jax.lax.map(lambda trial: terms(f[others + (others >= trial)]), jnp.arange(len(f)))


def _estimates(recipe: Recipe, trials: list[Outputs], x: Any, y: np.ndarray, truth: Any) -> dict[str, float]:
    """Each term, with its jackknife error and correction over trials. For squared loss that is exactly T/(T − 1)."""
    loss, combiner = differentiable(recipe.loss, recipe.combiner)
    n = len(trials)
    parts = []
    sizes = []
    for rows, f in in_chunks(trials, x, len(y)):
        with in_float64():
            found = _with_each_trial_left_out(loss, combiner, f, y[rows], None if truth is None else truth[rows])
        parts.append(jax.device_get(found))
        sizes.append(len(y[rows]))
    whole, left_out = jax.tree.map(lambda *means: np.average(means, 0, sizes), *parts)
    row = {}
    for name in (name for name in TERMS if name in whole):
        row[name] = float(whole[name])
        if name != "noise":
            is_known = n > 2 or name not in BIASED
            row[f"{name}_standard_error"] = np.sqrt((n - 1) * left_out[name].var()) if is_known else np.nan
        if name in BIASED:
            row[f"{name}_corrected"] = n * row[name] - (n - 1) * left_out[name].mean()
    return row


def _check_truth(truth: Any, recipe: Recipe, x: Any, y: np.ndarray) -> np.ndarray | None:
    """The best possible predictions for the test rows, as raw outputs."""
    if truth is None:
        return None
    loss = differentiable(recipe.loss, recipe.combiner)[0]
    truth = np.asarray(truth(x) if callable(truth) else truth, float)
    shape = loss.output_shape(y, recipe.n_outputs or 0)
    if truth.shape != shape or not np.isfinite(truth).all():
        raise ValueError(f"truth must be finite, and shaped like the test predictions, {shape}; got {truth.shape}")
    return as_outputs(truth, loss)


def bias_variance_sweep(
    key: Array,
    recipe: Recipe,
    x: Any,
    y: Any,
    strengths: Any,
    *,
    test: tuple[Any, Any],
    trials: int = 20,
    resample: str | Callable[[Array], tuple[Any, Any]] = "bootstrap",
    fraction: float | None = None,
    truth: Any = None,
    grid: Mapping[str, Any] | None = None,
    validation: float | None = None,
    preprocess: Any = None,
    checkpoint: PathLike | None = None,
    progress: bool = True,
) -> BiasVarianceSweep:
    r"""Train on many training sets at each strength, and decompose the expected test error.

    $$\text{error} = \text{noise} + \text{bias} + \text{variance} - \text{diversity} + \text{remainder}$$

    See [Wood et al. 2023](https://arxiv.org/abs/2301.03962). Squared loss also gets the terms of
    `bias_variance_covariance`. All strengths and settings get the same training sets and initial weights. The
    trained weights are kept, and their outputs are reduced a few test rows at a time.

    With `truth`, the remainder also holds the small term that comes from how the test rows' noise happened to fall.

    Args:
        key: a JAX key, which fixes the training sets, the initial weights and the row order.
        recipe: what to train and how. Its loss and combiner are those that are decomposed.
        x: the training features, rows first. With a function for `resample` they are unused, and may be None.
        y: their targets.
        strengths: values of λ or γ, in the rule's own convention.
        test: `(x, y)`, on which every trial is scored.
        trials: how many training sets; at least 2.
        resample: "bootstrap" draws rows with replacement and "subsample" without. A function maps a key to a
            fresh `(x, y)`.
        fraction: of the rows to draw. By default all for a bootstrap, and half for a subsample.
        truth: the best possible predictions for the test rows, shaped as `predict` gives them, or a function from
            the test features to those. Bias is then measured from the truth, and noise is a term of its own.
        grid: values for other fields of the recipe, such as `{"n_members": [2, 8]}`. Every combination is run.
        validation: the fraction of each trial's rows to hold out, for `patience`.
        preprocess: a scikit-learn transformer, cloned and fitted in each trial.
        checkpoint: a folder. The same call resumes from it.
        progress: whether to draw a progress bar when stderr is a terminal.

    Returns:
        A result whose `to_frame()` has a row for each strength and setting. `plot.decomposition_curve` draws it.

    Examples:
        >>> import ncjax
        >>> x, y = ncjax.datasets.phoneme()
        >>> found = bias_variance_sweep(
        ...     jax.random.key(0), ncjax.Recipe(epochs=5), x[:300], y[:300], [0, 0.9], test=(x[300:], y[300:]), trials=3
        ... )
        >>> found.to_frame().diversity.is_monotonic_increasing
        True
    """
    settings = expand_grid(check_recipe(recipe), grid)
    x_test, y_test = check_xy("test", test)
    drawn = Trials.draw(key, (x, y), test, trials, resample, fraction, validation)
    plans = []
    for labels, setting in settings:
        require_ambiguity(differentiable(setting.loss, setting.combiner)[0])
        targets = check_targets(setting, y_test, name="test y")
        setting = with_outputs(setting, check_targets(setting, drawn.y))
        plans.append((labels, setting, targets, _check_truth(truth, setting, x_test, targets)))
    rows = []
    strengths, _ = check_strengths(strengths)
    for number, (labels, setting, targets, best) in enumerate(plans):
        warn_past_joint_bound(setting, strengths.max())
        with progress_bar("sweep", progress) as report:
            folder = setting_folder(checkpoint, labels, number)
            result = drawn.train(key, setting, strengths, preprocess, checkpoint=folder, report=report)
        for entry, strength in enumerate(strengths):
            usable = outputs_of(result, entry)
            found = _estimates(setting, usable, x_test, targets, best) if len(usable) > 1 else {"error": np.nan}
            counts = {"trials": len(usable), "diverged": trials - len(usable)}
            rows.append({"strength": strength} | labels | found | counts)
    return BiasVarianceSweep(rule=recipe.rule, settings=tuple(grid or ()), _rows=rows)
