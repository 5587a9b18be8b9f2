"""The classifier, with calibrated probabilities."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from ncjax.runtime.messages import warn
from ncjax.studies.diagnosis.others import class_positions
from ncjax.studies.diagnosis.result import Diagnosis, diagnose_outputs
from ncjax.tabular.estimators.base import NCEstimator
from ncjax.tabular.estimators.blend import Blend
from ncjax.tabular.estimators.decisions import choose_classes, cost_matrix
from ncjax.tabular.estimators.plan import Plan
from ncjax.tabular.estimators.targets import CLASSES, Objective, Targets, class_targets
from ncjax.theory.arrays import check_finite

MAX_CLASSES = 1000


def encode_labels(y: Any) -> tuple[np.ndarray, np.ndarray]:
    """The classes, and each row's position among them."""
    missing = np.atleast_1d(pd.isna(np.asarray(y)))
    if missing.any():
        raise ValueError(f"y holds NaN or no label at row {np.argwhere(missing)[0, 0]} (counting from 0)")
    y = column_or_1d(y.to_numpy() if hasattr(y, "iloc") else y, warn=True)
    if y.dtype == object and not isinstance(y[0], str):
        y = pd.Series(y).infer_objects().to_numpy()
    if y.dtype.kind == "f":
        check_finite("y", y)
    n_classes = len(pd.unique(y))
    if n_classes > MAX_CLASSES:
        raise ValueError(f"y has {n_classes:,} classes, and the limit is {MAX_CLASSES:,}. Is it a number to predict?")
    check_classification_targets(y)
    classes, labels, counts = np.unique(y, return_inverse=True, return_counts=True)
    if n_classes < 2:
        raise ValueError(f"y has one class, {classes.tolist()[0]!r}, and a classifier needs at least two")
    if np.min(counts) == 1:
        rare = classes.tolist()[np.argmin(counts)]
        warn(f"class {rare!r} has one row, so one fold trains without it")
    return classes, labels


class NCClassifier(ClassifierMixin, NCEstimator):
    """An NC ensemble that tunes itself to a table, and gives calibrated probabilities for any labels.

    It takes numbers, text, categories, dates and missing values, and trains on cross-entropy.

    Args:
        n_members: members in each ensemble.
        strength: Liu's λ from 0 to 1 for every setting, or "auto" to blend settings of different strengths.
        member: a `TabularMLP`, whose columns the fit describes; or an `MLP` or `from_flax(...)`, which gets scaled
            and one-hot columns. None blends networks with forests.
        learning_rate: the peak of AdamW's schedule, which each setting multiplies by a factor of its own.
        steps: updates in the longest settings, rounded to whole epochs. None sets them from the table's size. Fewer
            than 1,000, or than a large table's default, also mean fewer trees.
        cv: a number of folds, a scikit-learn splitter, or `(train, test)` pairs.
        keep: columns to use as they are, even if they look like ids or free text, or have stray dates.
        random_state: fixes the folds and the initial weights.
        progress: whether to draw a progress bar when stderr is a terminal.
        refit: whether to train the blend again on every row, in place of the folds' models. None does so only if
            each fold holds out rows later than its training rows, as `TimeSeriesSplit` does.
        time_limit: seconds, within which the fit aims to end by shortening or leaving out settings.
        n_jobs: the most threads that train. None is one for each core.

    Attributes:
        classes_: the labels, in the order of `predict_proba`'s columns.
        temperature_: what the logits are divided by, fitted to the out-of-fold predictions. They are also shifted, so
            that each class keeps its share.
        oof_predictions_: `(rows, classes)`: each training row's probabilities from models that never saw it, or NaN
            if no fold held it out, as none does a made-up row.
        cv_loss_: their log loss.
        cv_terms_: that `loss`, the `member_loss`, the `ambiguity` by which they differ, a `remainder` of 0, and the
            `error_rate`.
        path_: those terms for each `kind` of member and `strength`, with its `gain` in loss over the first row, the
            `gain_standard_error`, and its `share` of the blend.
        strength_: the λ whose settings have the largest share between them.
        new_rows_: the `loss` to expect on each `kind` of new row, "later dates" or "new ids", in each `column`.
        features_: how each column was read: its `name` and `kind`.
        target_names_, baselines_, background_: what `ncjax.evaluate` and `explain` know of the training table.

    Examples:
        >>> import ncjax
        >>> x, y = ncjax.datasets.heart()
        >>> model = ncjax.NCClassifier(random_state=0).fit(x[:200], y[:200])
        >>> model.predict_proba(x[200:]).shape
        (70, 2)
        >>> model.score(x[200:], y[200:]) > 0.75
        True
    """

    _PLAIN_ATTRIBUTES = (*NCEstimator._PLAIN_ATTRIBUTES, "classes_", "temperature_")

    @property
    def _objective(self) -> Objective:
        """The loss that it is trained on."""
        return CLASSES

    def _learn_targets(self, y: Any, weight: np.ndarray) -> Targets:
        self.classes_, labels = encode_labels(y)
        return class_targets(labels)

    @property
    def _n_outputs(self) -> int:
        return len(self.classes_)

    @property
    def _effect_units(self) -> float:
        return 2.0  # what one class gains, the others lose

    def _learn_scale(self, plan: Plan, blend: Blend) -> None:
        self.temperature_ = float(1 / blend.coefficients.sum())

    def _held_out_predictions(self, blend: Blend) -> np.ndarray:
        return CLASSES.loss.inverse_link(blend.cross_fitted.outputs[0].astype(float))

    def _decompose(self, outputs: np.ndarray, y: Any) -> Diagnosis:
        return diagnose_outputs(outputs, class_positions(self.classes_, column_or_1d(y)), CLASSES.loss)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Give each class's probability, from the mean logits of all the members.

        Args:
            X: `(rows, columns)`, or a dict or a list of dicts. Their keys, like a frame's columns, are found by name.

        Returns:
            `(rows, classes)`, in the order of `classes_`.
        """
        return self._predictions(self._values(X))

    def predict(self, X: Any, *, costs: Any = None) -> np.ndarray:
        r"""Give the likeliest label, or with `costs` the one of least expected cost (Elkan 2001).

        $$\operatorname{argmin}_c \sum_t p(t \mid x)\, \mathrm{cost}(t, c)$$

        Args:
            X: `(rows, columns)`, or a dict or a list of dicts. Their keys, like a frame's columns, are found by name.
            costs: a mapping of mappings, `costs[true class][chosen class]`; or a frame whose axis of true classes is
                named "true". Every mistake needs a cost. A right choice costs 0 unless given.

        Returns:
            `(rows,)` labels from `classes_`.
        """
        probabilities = self.predict_proba(X)
        matrix = None if costs is None else cost_matrix(self.classes_.tolist(), costs)
        return self.classes_[choose_classes(probabilities, matrix)]
