"""Diagnosis of anyone's ensemble."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from ncjax.engines.driver import DivergenceError
from ncjax.engines.predict import combination_weights, member_outputs
from ncjax.runtime.progress import progress_bar
from ncjax.studies.diagnosis.models import diagnose_models, has_members
from ncjax.studies.diagnosis.others import unwrap, with_predict
from ncjax.studies.diagnosis.refits import by_rows, paired_rows, refitted, thawed
from ncjax.studies.diagnosis.result import Diagnosis, diagnose_outputs, joined, named
from ncjax.studies.diagnosis.trials import Trials, check_xy, in_chunks, outputs_of
from ncjax.theory.combiners import Combiner
from ncjax.theory.losses import Loss, resolve_loss
from ncjax.theory.predictions import as_outputs, could_be_probabilities, takes_labels
from ncjax.theory.targets import as_row_targets
from ncjax.training.checks import as_numbers, check_one_strength, check_targets
from ncjax.training.ensemble import Ensemble
from ncjax.training.model import Model, usable_model
from ncjax.training.recipe import Recipe, needs_validation, warn_past_joint_bound

VALIDATION = 0.2


def _of_array(f: np.ndarray, y: np.ndarray, loss: Loss, combiner: Any, outputs: str | None) -> Diagnosis:
    if outputs not in (None, "logits", "probabilities"):
        raise ValueError(f"outputs must be 'logits' or 'probabilities'; got {outputs!r}")
    if takes_labels(loss):  # any labels will do
        _, codes = np.unique(np.concatenate([f.ravel(), y.ravel()]), return_inverse=True)
        if f.dtype.kind == "f" and (f % 1).any():
            raise ValueError("loss='zero_one' needs predicted labels, not scores")
        y = codes[f.size :].reshape(y.shape)
        f = codes[: f.size].reshape(f.shape)
    elif f.dtype.kind not in "biuf":
        raise ValueError(f"predictions must be numbers, or labels with loss='zero_one'; got dtype {f.dtype}")
    elif outputs == "probabilities":
        f = as_outputs(f.astype(float), loss)
        combiner = combiner or "probabilities"
    elif outputs is None and could_be_probabilities(f, loss):
        raise ValueError("every row looks like probabilities: pass outputs='probabilities', or outputs='logits'")
    return diagnose_outputs(f if takes_labels(loss) else f.astype(float), y, loss, combiner=combiner or "centroid")


def _of_model(model: Model, x: Any, y: Any, combiner: str | Combiner | None) -> Diagnosis:
    f = np.asarray(member_outputs(model, x), float)
    weights = combination_weights(model, x)
    loss = model.loss
    y = as_row_targets(loss, as_numbers("y", y, keep_integers=True) if loss.labels else y, n_outputs=None)
    combiner = combiner or model.combiner
    if combiner != "vote":
        return diagnose_outputs(f, y, loss, weights=weights, combiner=combiner)
    labels = loss.classes(y)
    if labels is None:
        raise ValueError("a vote needs targets that are classes: use combiner='median'")
    return diagnose_outputs(
        np.stack([loss.decide(member).ravel() for member in f]), labels, "zero_one", weights=weights
    )


def _of_estimator(refits: list[Any], x: Any, y: Any) -> Diagnosis:
    first = refits[0]
    x, y = paired_rows("the test set", (x, y))
    chunks = by_rows((refit.member_outputs for refit in refits), x, len(y))
    y = np.asarray(y)
    return joined(first._decompose(f, y[rows]) for rows, f in chunks)


def _of_recipe(
    recipe: Recipe, strength: Any, test: Any, train: Any, trials: int, random_state: Any, progress: bool
) -> Diagnosis:
    """The diagnosis of a recipe, over the trials that `bias_variance_sweep` would train."""
    if train is None or strength is None:
        raise ValueError("a Recipe is trained first, so it needs train=(X, y) and strength=")
    key = jax.random.key(np.random.default_rng(random_state).integers(2**31))
    x, y = check_xy("X and y", test)
    validation = VALIDATION if needs_validation(recipe) else None
    drawn = Trials.draw(key, train, test, trials, resample="bootstrap", fraction=None, validation=validation)
    strength = check_one_strength(strength)
    warn_past_joint_bound(recipe, strength)
    with progress_bar("sweep", progress) as report:
        result = drawn.train(key, recipe, [strength], report=report)
    n_diverged = result.scores["diverged"].sum()
    if n_diverged:
        raise DivergenceError(f"{n_diverged} of {trials} trials diverged: lower the strength or the rate")
    chunks = in_chunks(outputs_of(result, 0), x, len(y))
    y = check_targets(recipe, y)
    return joined(diagnose_outputs(f, y[rows], recipe.loss, combiner=recipe.combiner) for rows, f in chunks)


def _kind_of(ensemble: Any, is_refitted: bool) -> str:
    if isinstance(ensemble, Recipe | Ensemble):
        return "recipe" if isinstance(ensemble, Recipe) else "model"
    if hasattr(thawed(ensemble) if is_refitted else unwrap(ensemble)[0], "decompose"):
        return "estimator"  # one of ours
    if hasattr(ensemble, "predict") or hasattr(ensemble, "get_params"):
        return "other"
    if isinstance(ensemble, Mapping | list | tuple):
        members = _by_name(ensemble)
        predict = {name: hasattr(with_predict(member), "predict") for name, member in members.items()}
        if not members:
            raise ValueError("there are no members to diagnose")
        if all(predict.values()):
            return "several"
        if any(predict.values()):
            name = min(predict, key=predict.__getitem__)
            raise TypeError(f"member {name!r} is a {type(members[name]).__name__}, which has no predict method")
    return "array"


def _by_name(members: Any) -> dict[Any, Any]:
    """The members by name, from a dict, a list, or a list of (name, model) pairs."""
    if isinstance(members, Mapping):
        return dict(members)
    are_pairs = all(
        isinstance(item, tuple) and len(item) == 2 and hasattr(with_predict(item[1]), "predict") for item in members
    )
    if are_pairs and len(dict(members)) < len(members):
        raise ValueError("two members have the same name")
    return dict(members) if are_pairs else dict(enumerate(members))


def diagnose(
    ensemble: Any,
    X: Any,
    y: Any,
    *,
    train: tuple[Any, Any] | None = None,
    trials: int = 20,
    loss: str | Loss | None = None,
    combiner: str | Combiner | None = None,
    random_state: int | None = 0,
    progress: bool = True,
    outputs: str | None = None,
    strength: float | None = None,
) -> Diagnosis:
    """Decompose the loss that an ensemble has on `X` and `y`, and compare its members.

    One ensemble's error is its members' mean error less their ambiguity (Krogh and Vedelsby 1995). Over refits it is
    bias + variance − diversity (Wood et al. 2023).

    A model is a classifier if it has `classes_`, and one with no `predict_proba` gives its label a probability of 1.
    The total is the loss that the model really has: if it combines its members otherwise than the loss's centroid does,
    the difference is the remainder. A regressor also takes the loss "absolute" or "poisson", and a classifier
    "cross_entropy" or "zero_one".

    With `train`, other libraries' models are refitted one trial at a time:

    - A model that holds rows out inside its `fit`, as a search, a stack or early stopping does, gets a random half of
      the rows, as a bootstrap would put copies on both sides of its split. So do the other models of its list.
    - If a model fails on a sample, the trial draws another, with a row for each class or category that it missed. Every
      third attempt is a half, for a model that refuses repeated rows.
    - A `FrozenEstimator` is trained again, unless it is inside another model. That gets a warning, as its variance then
      counts as bias.
    - The predictions take 8 bytes for each trial, member, row and class. Above 256 MB they wait in a temporary file,
      which `TMPDIR` moves.

    Args:
        ensemble: any of these.

            - A list or a dict of fitted models, ours or others', whose predictions are averaged.
            - A scikit-learn bagging, forest or voting model, also inside a pipeline or a search.
            - With `train`, any other model that has `fit` and `predict`. It gets bias and variance.
            - An ncjax model, estimator or `Recipe`.
            - With `X=None`, outputs `(members, ...)` or `(trials, members, ...)`, or a dict of each member's.
        X: the test rows.
        y: their targets or labels.
        train: `(X, y)` on which to refit a model or train a recipe, on each of `trials` bootstrap samples.
            That gives bias, variance, covariance and diversity; without it, the ambiguity decomposition.
        trials: the number of refits.
        loss: by default squared, which for a classifier is the Brier score summed over classes; 0-1 loss for
            a classifier that gives no probabilities; and an ncjax model's own.
        combiner: for an array or a `Model`, a name or a `Combiner`. By default a model's own, the mean of
            probabilities, and otherwise "centroid".
        random_state: fixes the bootstrap samples and the refits' seeds.
        progress: whether to draw a progress bar when stderr is a terminal.
        outputs: whether an array holds "logits" (or log-rates), which is assumed, or "probabilities" (or rates).
            If every row could be probabilities, you must say.
        strength: for a `Recipe`, the strength to train at. With patience, each trial stops on a fifth of the rows.

    Returns:
        A `Diagnosis`, which prints each term with its meaning, and has the tables `members` and `correlations`.

    Examples:
        >>> found = diagnose({"low": [0.0, 1.0], "high": [2.0, 3.0]}, None, [1.0, 2.0])
        >>> found.members.loss.to_dict(), float(found.decomposition.ensemble_error.mean())
        ({'low': 1.0, 'high': 1.0}, 0.0)
    """
    kind = _kind_of(ensemble, is_refitted=train is not None)
    applies = {
        "train": (train, kind not in ("model", "array"), "a Recipe or an estimator, which can be trained again"),
        "loss": (loss, kind in ("array", "other", "several"), "an array or a scikit-learn model"),
        "combiner": (combiner, kind in ("array", "model"), "an array or a Model: others have their own"),
        "outputs": (outputs, kind == "array", "an array"),
        "strength": (strength, kind == "recipe", "a Recipe"),
    }
    for name, (given, does, what) in applies.items():
        if given is not None and not does:
            raise ValueError(f"{name}= is for {what}")
    if kind == "recipe":
        return _of_recipe(ensemble, strength, (X, y), train, trials, random_state, progress)
    if kind == "model":
        return _of_model(usable_model(ensemble), X, np.asarray(y), combiner)
    if kind == "array":
        names, f = (list(ensemble), list(ensemble.values())) if isinstance(ensemble, Mapping) else (None, ensemble)
        found = _of_array(np.asarray(f), np.asarray(y), resolve_loss(loss or "squared"), combiner, outputs)
        if names and found.n_trials > 1:
            raise ValueError("each entry of a dict must be one member's predictions for y; trials go in one array")
        return named(found, names)

    models = _by_name(ensemble) if kind == "several" else {"model": ensemble}
    if train is None:
        fitted = [{name: with_predict(model) for name, model in models.items()}]
    else:
        fitted = refitted(models, train, trials, random_state, progress)
    if kind == "estimator" and train is None:
        estimator, transform = unwrap(ensemble)
        return estimator.decompose(transform(X), y)
    if kind == "estimator":
        return _of_estimator([trial["model"] for trial in fitted], X, y)
    look_inside = kind == "other" and has_members(ensemble, is_refitted=train is not None)
    if kind == "other" and not look_inside and train is None:
        raise TypeError(
            f"a {type(unwrap(ensemble)[0]).__name__} is not an average of members. Pass train=(X, y) for its bias "
            "and variance, or put it in a list with other fitted models"
        )
    return diagnose_models(fitted, X, y, train, loss, look_inside=look_inside)
