"""Diagnosis of scikit-learn-style models, whose members' values or probabilities are averaged."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ncjax.studies.diagnosis.others import AVERAGING, Members, as_members, class_positions, members_of, unwrap
from ncjax.studies.diagnosis.refits import by_rows, paired_rows, thawed, untrained
from ncjax.studies.diagnosis.result import Diagnosis, decompose_outputs, joined, named, with_members
from ncjax.theory.combiners import MEAN
from ncjax.theory.losses import BRIER, CROSS_ENTROPY, LOSSES, POISSON, Loss
from ncjax.theory.predictions import as_outputs

CLASSIFIER_LOSSES = ("squared", "cross_entropy", "zero_one")
REGRESSOR_LOSSES = ("squared", "absolute", "poisson")


def _log(predictions: Array) -> Array:
    return jnp.log(jnp.maximum(predictions, 0))  # a mean less one member may round to just below 0


# Each loss as a function of predictions, not of logits or labels, so that the ensemble is a plain mean.
OF_PROBABILITIES = Loss(BRIER.value, labels=True)
OF_PREDICTIONS = LOSSES | {
    "cross_entropy": Loss(lambda p, d: CROSS_ENTROPY.value(_log(p), d), labels=True),
    "zero_one": Loss(lambda p, d: (p.round(12).argmax(-1) != d) * 1.0, labels=True),  # rounded, so a tie stays one
    "poisson": Loss(lambda rate, d: POISSON.value(_log(rate), d)),
}


def _brier_terms(probabilities: np.ndarray, labels: np.ndarray, weights: Any) -> Diagnosis:
    one_hot = labels[:, None] == np.arange(probabilities.shape[-1])
    found = decompose_outputs(probabilities, one_hot.astype(float), "squared", weights=weights)
    terms, covariance = jax.tree.map(lambda term: term.sum(-1), (found.decomposition, found.covariance))
    return replace(found, decomposition=terms, covariance=covariance, loss="Brier")


def _zero_one_terms(probabilities: np.ndarray, labels: np.ndarray, weights: Any) -> Diagnosis:
    found = decompose_outputs(probabilities.argmax(-1), labels, "zero_one", weights=weights)
    # The model averages probabilities, which can overturn the plurality vote: that is the remainder.
    wrong = np.average(probabilities, -3, weights).argmax(-1) != labels
    error, name = (wrong.astype(float), "ensemble_error") if wrong.ndim == 1 else (wrong.mean(0), "error")
    changes = {name: error, "remainder": (error - getattr(found.decomposition, name)).round(12)}
    return replace(found, decomposition=replace(found.decomposition, **changes))


def _of_chunk(trials: np.ndarray, y: np.ndarray, loss: str, classifies: bool, weights: Any) -> Diagnosis:
    """The diagnosis of some rows' predictions `(trials, members, rows, ...)`."""
    f = trials if len(trials) > 1 else trials[0]
    is_brier = classifies and loss == "squared"
    if not classifies and trials.shape[3:] != y.shape[1:]:
        raise ValueError(f"the model predicts rows of shape {trials.shape[3:]}, and y has rows of shape {y.shape[1:]}")
    if is_brier:
        terms = _brier_terms(f, y, weights)
    elif loss == "zero_one":
        terms = _zero_one_terms(f, y, weights)
    else:
        terms = decompose_outputs(as_outputs(f, LOSSES[loss]), y, loss, weights=weights, combiner="probabilities")
    return with_members(terms, trials, y, OF_PROBABILITIES if is_brier else OF_PREDICTIONS[loss], MEAN, weights)


def has_members(model: Any, is_refitted: bool) -> bool:
    """Whether the model averages members. A search may choose others at each refit, so it then counts as one."""
    return isinstance(unwrap(untrained(thawed(model)) if is_refitted else model)[0], AVERAGING)


def _classifies(model: Any) -> bool:
    """Whether a fitted model has classes. Some libraries give a regressor empty ones, or None."""
    classes = getattr(model, "classes_", None)
    return classes is not None and len(classes) > 0


def _classes(models: Mapping[Any, Any], train: Any) -> np.ndarray | None:
    """The classes of all the models together, or None if they predict numbers."""
    by_member = {name: model.classes_ for name, model in models.items() if _classifies(model)}
    for name, model in models.items():
        if name not in by_member and hasattr(model, "predict_proba"):
            raise ValueError(f"{type(model).__name__} has no classes_ to name its probabilities. Is it fitted?")
        if by_member and name not in by_member:
            raise ValueError(
                f"member {next(iter(by_member))!r} is a classifier and member {name!r} is not, or is not fitted"
            )
    if not by_member:
        return None
    if train is not None:
        return np.unique(np.asarray(train[1]))
    (first, expected), *_ = by_member.items()
    for name, classes in by_member.items():
        if set(classes).isdisjoint(expected):
            raise ValueError(
                f"member {first!r} has the classes {np.asarray(expected).tolist()} and member {name!r} has "
                f"{np.asarray(classes).tolist()}: train them on the same labels"
            )
    return np.unique(np.concatenate(list(by_member.values())))


def _chosen_loss(loss: Any, models: Mapping[Any, Any], classifies: bool) -> str:
    if loss is None:
        only_votes = classifies and not any(hasattr(model, "predict_proba") for model in models.values())
        return "zero_one" if only_votes else "squared"
    allowed = CLASSIFIER_LOSSES if classifies else REGRESSOR_LOSSES
    if loss not in allowed:
        kind = "classifier" if classifies else "regressor"
        raise ValueError(f"loss for a {kind} must be one of {list(allowed)}; got {loss!r}")
    return loss


def diagnose_models(
    trials: Iterable[Mapping[Any, Any]], x: Any, y: Any, train: Any, loss: Any, *, look_inside: bool
) -> Diagnosis:
    """Diagnose each trial's fitted models. They are the members or, with `look_inside`, the one model holds them."""
    x, y = paired_rows("the test set", (x, y))
    y = np.asarray(y)
    y = y[:, 0] if y.shape[1:] == (1,) else y
    trials = iter(trials)
    first = next(trials)
    trials = itertools.chain([first], trials)
    classifies = any(map(_classifies, first.values()))
    if classifies and y.ndim != 1:
        raise ValueError(f"y must hold one label a row; got shape {y.shape}")
    classes = _classes(first, train)
    loss = _chosen_loss(loss, first, classifies)
    if classes is not None:
        y = class_positions(classes, y)
    elif y.dtype.kind in "OUS" and any(isinstance(value, str) for value in y.flat):
        raise ValueError("y holds text, so the model must be a fitted classifier, with classes_")
    else:
        y = y.astype(float)

    def members(models: Mapping[Any, Any]) -> Members:
        if look_inside:
            return members_of(next(iter(models.values())), classes)
        # A lone model's own labels count, as it may have a threshold of its own.
        return as_members(models, classes, as_votes=loss == "zero_one" and len(models) == 1)

    typical = members(first)
    chunks = by_rows((members(models).predict for models in trials), x, len(y))
    found = joined(_of_chunk(f, y[rows], loss, classifies, typical.weights) for rows, f in chunks)
    return named(found, typical.names)
