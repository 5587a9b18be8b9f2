"""A fitted estimator as plain data, and back."""

import dataclasses
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import pandas as pd
from sklearn.utils.validation import check_is_fitted

from ncjax.estimators.base import NCEstimator
from ncjax.estimators.classifier import NCClassifier
from ncjax.estimators.encoder import Encoder
from ncjax.estimators.fold_model import FoldModel
from ncjax.estimators.intervals import Intervals
from ncjax.estimators.regressor import NCRegressor
from ncjax.estimators.schema import Feature
from ncjax.networks.catalogue import describe, rebuild
from ncjax.saving.models import Own, describe_model, make_model

ESTIMATORS = {"NCRegressor": NCRegressor, "NCClassifier": NCClassifier}
FITTED = (
    *("n_features_in_", "feature_names_in_", "strength_", "oof_predictions_", "cv_loss_", "cv_terms_"),
    *("classes_", "temperature_", "loss_", "target_scale_", "residuals_"),
)
ENCODER = ("n_ramps", "one_hot", "statistics_", "normal_scores_", "commonest_")


def _describe_folds(folds: Sequence[FoldModel]) -> dict[str, Any]:
    """An encoder that folds share is stored once."""
    encoders = list(dict.fromkeys(fold.encoder for fold in folds))
    return {
        "features": [dataclasses.asdict(feature) for encoder in encoders[:1] for feature in encoder.features],
        "encoders": [{name: getattr(encoder, name) for name in ENCODER} for encoder in encoders],
        "folds": [
            {
                "encoder": encoders.index(fold.encoder),
                "shares": fold.shares,
                "models": list(map(describe_model, fold.models)),
            }
            for fold in folds
        ],
    }


def _make_folds(described: dict[str, Any], own: Own) -> list[FoldModel]:
    features, encoders = tuple(Feature(**feature) for feature in described["features"]), []
    for stored in described["encoders"]:
        encoders.append(Encoder(features))
        vars(encoders[-1]).update({name: value for name, value in stored.items() if name in ENCODER})
    return [
        FoldModel(encoders[fold["encoder"]], tuple(make_model(model, own) for model in fold["models"]), fold["shares"])
        for fold in described["folds"]
    ]


def describe_estimator(estimator: NCEstimator) -> dict[str, Any]:
    check_is_fitted(estimator)
    params = estimator.get_params(deep=False)
    params["member"] = describe(estimator.member)
    # A splitter or a random generator would need code to rebuild, and prediction needs neither.
    n_folds = getattr(estimator, "_n_folds", len(estimator.folds_))
    params["cv"] = estimator.cv if isinstance(estimator.cv, Integral | None) else max(2, n_folds)
    params["refit"] = len(estimator.folds_) < n_folds or estimator.refit  # which a splitter may have turned on
    params["random_state"] = estimator.random_state if isinstance(estimator.random_state, Integral) else None
    intervals = getattr(estimator, "intervals_", None)
    return _describe_folds(estimator.folds_) | {
        "class": next(name for name, kind in ESTIMATORS.items() if isinstance(estimator, kind)),
        "params": params,
        "fitted": {name: getattr(estimator, name) for name in FITTED if hasattr(estimator, name)},
        "path": {name: column.to_numpy() for name, column in estimator.path_.items()},
        "intervals": intervals and vars(intervals) | {"widths": _describe_folds(intervals.widths)},
    }


def _with_one_model_a_fold(described: dict[str, Any]) -> dict[str, Any]:
    """Formats 1 and 2 had no blend, and an encoder for each fold."""
    folds = described["folds"]
    return described | {
        "encoders": [{"n_ramps": fold["n_ramps"], "statistics_": fold["statistics"]} for fold in folds],
        "folds": [{"encoder": i, "shares": (1.0,), "models": [fold["model"]]} for i, fold in enumerate(folds)],
        "intervals": None,
    }


def make_estimator(described: dict[str, Any], own: Own) -> NCEstimator:
    described = described if "encoders" in described else _with_one_model_a_fold(described)
    member = rebuild(described["params"]["member"], own.member)
    estimator: Any = ESTIMATORS[described["class"]](**described["params"] | {"member": member})
    vars(estimator).update({name: value for name, value in described["fitted"].items() if name in FITTED})
    estimator.path_, estimator.folds_ = pd.DataFrame(described["path"]), _make_folds(described, own)
    estimator.features_ = estimator.folds_[0].encoder.features
    if intervals := described["intervals"]:
        estimator.intervals_ = Intervals(**intervals | {"widths": tuple(_make_folds(intervals["widths"], own))})
    return estimator
