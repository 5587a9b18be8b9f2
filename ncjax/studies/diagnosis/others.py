"""The members' predictions inside other libraries' models."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn import ensemble as sk
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

from ncjax.engines.predict import predict as predict_with
from ncjax.theory.losses import GAUSSIAN
from ncjax.theory.predictions import can_vote
from ncjax.training.ensemble import Ensemble

BAGGING = (sk.BaggingClassifier, sk.BaggingRegressor)
FORESTS = (sk.RandomForestClassifier, sk.RandomForestRegressor, sk.ExtraTreesClassifier, sk.ExtraTreesRegressor)
VOTING = (sk.VotingClassifier, sk.VotingRegressor)
AVERAGING = BAGGING + FORESTS + VOTING


@dataclass(frozen=True)
class Members:
    """An ensemble's members. `predict` gives their values `(M, rows, ...)` or probabilities `(M, rows, classes)`."""

    predict: Callable[[Any], np.ndarray]
    names: list[Any] | None = None
    weights: np.ndarray | None = None


class _AsRegressor:
    """One of our own models, with the methods by which scikit-learn's are diagnosed."""

    def __init__(self, model: Ensemble) -> None:
        self.model = model

    def predict(self, x: Any) -> np.ndarray:
        predictions = np.asarray(predict_with(self.model, x))
        return predictions[..., 0] if self.model.loss == GAUSSIAN else predictions  # its means


class _AsClassifier(_AsRegressor):
    """Likewise, for one that gives probabilities. Its classes are the positions 0, 1 and so on."""

    @property
    def classes_(self) -> np.ndarray:
        return np.arange(self.model.output_shape[-1] if self.model.loss.labels else 2)

    def predict_proba(self, x: Any) -> np.ndarray:
        probabilities = super().predict(x)
        return probabilities if self.model.loss.labels else np.column_stack([1 - probabilities, probabilities])

    def predict(self, x: Any) -> np.ndarray:
        return self.predict_proba(x).argmax(1)


def with_predict(model: Any) -> Any:
    """A `Model` or a `State` as an object that has `predict`. Anything else is left as it is."""
    if not isinstance(model, Ensemble):
        return model
    return _AsClassifier(model) if can_vote(model.loss) else _AsRegressor(model)


def class_positions(classes: np.ndarray, labels: Any) -> np.ndarray:
    """Each label's position among the classes."""
    known = {label: i for i, label in enumerate(classes)}  # True is 1.0 here, as nullable columns need
    rows, distinct = pd.factorize(np.asarray(labels))
    positions = np.array([*(known.get(label, -1) for label in distinct), -1])[rows]
    if (positions < 0).any():
        row = int(np.argmin(positions))
        label = np.asarray(labels).tolist()[row]
        raise ValueError(f"y has {label!r} at row {row}, which is not among the classes {classes.tolist()}")
    return positions


def unwrap(model: Any) -> tuple[Any, Callable[[Any], Any]]:
    """The model inside any pipelines, frozen wrappers and fitted searches, and what they do to its rows."""
    transformers = []
    while True:
        if isinstance(model, FrozenEstimator):
            model = model.estimator
        elif isinstance(model, Pipeline):
            transformers += [step for _, step in model.steps[:-1] if hasattr(step, "transform")]
            model = model[-1]
        elif hasattr(model, "best_estimator_"):
            model = model.best_estimator_
        else:
            break

    def transform(x: Any) -> Any:
        for transformer in transformers:
            x = transformer.transform(x)
        return x

    return model, transform


def _probabilities(model: Any, x: Any, columns: np.ndarray, n_classes: int, as_votes: bool) -> np.ndarray:
    """A model's probabilities of all the classes, among which its own stand at `columns`. A vote counts as 1."""
    if as_votes or not hasattr(model, "predict_proba"):
        chosen = columns[class_positions(np.asarray(model.classes_), np.ravel(model.predict(x)))]
        given = chosen[:, None] == np.arange(n_classes)
        columns = np.arange(n_classes)
    else:
        given = np.asarray(model.predict_proba(x))
    probabilities = np.zeros((len(given), n_classes))
    probabilities[:, columns] = given
    return probabilities


def _values(model: Any, x: Any) -> np.ndarray:
    values = np.asarray(model.predict(x), float)
    return values[:, 0] if values.shape[1:] == (1,) else values


def as_members(models: Mapping[Any, Any], classes: np.ndarray | None, as_votes: bool = False) -> Members:
    """Whole models as an ensemble's members. `classes` sets the probabilities' columns, as one may have missed some."""

    def predict(model: Any, x: Any) -> np.ndarray:
        if classes is None:
            return _values(model, x)
        return _probabilities(model, x, class_positions(classes, model.classes_), len(classes), as_votes)

    return Members(lambda x: np.stack([predict(model, x) for model in models.values()]), list(models))


def _columns_in(ensemble: Any, member: Any) -> np.ndarray:
    """Where a member's classes stand among its ensemble's."""
    if len(member.classes_) == len(ensemble.classes_):  # both are sorted, whatever the member's labels are
        return np.arange(len(member.classes_))
    if isinstance(ensemble, VOTING):  # a frozen member, which has the user's own labels
        return class_positions(ensemble.classes_, member.classes_)
    return member.classes_.astype(int)  # bagging trains its members on the positions


def members_of(model: Any, classes: np.ndarray | None) -> Members:
    """The members of a bagging, forest or voting model, however it is wrapped."""
    ensemble, transform = unwrap(model)
    check_is_fitted(ensemble)

    def predict_one(i: int, member: Any, x: Any) -> np.ndarray:
        x = x[:, ensemble.estimators_features_[i]] if isinstance(ensemble, BAGGING) else x
        if classes is None:
            return _values(member, x)
        columns = class_positions(classes, ensemble.classes_)[_columns_in(ensemble, member)]
        return _probabilities(member, x, columns, len(classes), getattr(ensemble, "voting", None) == "hard")

    def predict(x: Any) -> np.ndarray:
        x = transform(x)
        if not isinstance(ensemble, VOTING):  # these fit their members on arrays, so they cannot check the columns
            ensemble.predict(x[:1])
            x = check_array(x, accept_sparse="csr", dtype=None, ensure_all_finite=False)
        return np.stack([predict_one(i, member, x) for i, member in enumerate(ensemble.estimators_)])

    if not isinstance(ensemble, VOTING):
        return Members(predict)
    kept = [i for i, (_, member) in enumerate(ensemble.estimators) if member != "drop"]
    weights = None if ensemble.weights is None else np.asarray(ensemble.weights, float)[kept]
    names = [ensemble.estimators[i][0] for i in kept]
    return Members(predict, names, None if weights is None else weights / weights.sum())
