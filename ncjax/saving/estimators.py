"""An estimator as plain data, and back."""

import dataclasses
import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from ncjax.estimators.base import NCEstimator
from ncjax.estimators.classifier import NCClassifier
from ncjax.estimators.drift import Drift
from ncjax.estimators.encoder import Encoder
from ncjax.estimators.fold_model import FoldModel
from ncjax.estimators.intervals import IdIntervals, Intervals
from ncjax.estimators.new_rows import as_frame
from ncjax.estimators.regressor import NCRegressor
from ncjax.estimators.schema import Feature, slots
from ncjax.estimators.seen_rows import SeenRows
from ncjax.estimators.summary import BACKGROUND_ROWS
from ncjax.networks.catalogue import describe, rebuild
from ncjax.saving.models import Own, describe_model, make_model
from ncjax.storage.trees import require_shapes

ESTIMATORS = {"NCRegressor": NCRegressor, "NCClassifier": NCClassifier}
FITTED = (  # the attributes that are plain data already
    *("n_features_in_", "feature_names_in_", "strength_", "oof_predictions_", "cv_loss_", "cv_terms_", "_n_folds"),
    *("classes_", "temperature_", "loss_", "target_scale_", "least_", "target_names_", "baselines_", "background_"),
)
LEARNT = (
    *FITTED,
    *("features_", "folds_", "path_", "intervals_", "drifts_", "id_intervals_", "new_rows_"),
    *("_seen_rows", "_last_fold", "_oof_spreads"),
)


def class_name(estimator: NCEstimator) -> str:
    return next(name for name, kind in ESTIMATORS.items() if isinstance(estimator, kind))


def _describe_folds(folds: Sequence[FoldModel]) -> dict[str, Any]:
    """The folds' models, and their encoders. One that folds share is stored once."""
    encoders = list(dict.fromkeys(fold.encoder for fold in folds))
    return {
        "features": [dataclasses.asdict(feature) for encoder in encoders[:1] for feature in encoder.features],
        "encoders": [encoder.to_data() for encoder in encoders],
        "n_folds": len(folds),
        "folds": [
            {
                "encoder": encoders.index(fold.encoder),
                "shares": fold.shares,
                "offset": fold.offset,
                "models": list(map(describe_model, fold.models)),
            }
            for fold in folds
        ],
    }


def _make_folds(described: dict[str, Any], own: Own, n_outputs: int) -> list[FoldModel]:
    features = tuple(Feature(**feature) for feature in described["features"])
    encoders, folds = [Encoder.from_data(features, stored) for stored in described["encoders"]], []
    require_shapes(folds=([None] * len(described["folds"]), (described["n_folds"],)))
    for fold in described["folds"]:
        encoder, models = encoders[fold["encoder"]], tuple(make_model(model, own) for model in fold["models"])
        sizes = [(*model.input_shape, math.prod(model.output_shape)) for model in models]
        if set(sizes) != {(encoder.width(), n_outputs)}:
            raise LookupError(f"a fold's networks have the inputs and outputs {sizes}")
        require_shapes(shares=(fold["shares"], (len(models),)), offset=(fold["offset"], (n_outputs,)))
        folds.append(FoldModel(encoder, models, tuple(fold["shares"]), fold["offset"]))
    return folds


def _describe_intervals(intervals: Intervals) -> dict[str, Any]:
    plain = {field.name: getattr(intervals, field.name) for field in dataclasses.fields(intervals)}
    folds = {"widths": _describe_folds(intervals.widths), "chances": _describe_folds(intervals.chances)}
    return plain | folds | {"n_scores": len(intervals.scores)}


def _make_intervals(described: dict[str, Any]) -> Intervals:
    shape = described["n_scores"], len(described["targets"])
    require_shapes(**{name: (described[name], shape) for name in ("scores", "weights") if described[name] is not None})
    widths, chances = _make_folds(described["widths"], Own(), shape[1]), _make_folds(described["chances"], Own(), 2)
    plain = {name: described[name] for name in ("targets", "scores", "weights", "spike", "off_spike")}
    return Intervals(**plain, widths=tuple(widths), chances=tuple(chances))


def _describe_id_intervals(ids: IdIntervals) -> dict[str, Any]:
    intervals = list(map(_describe_intervals, ids.intervals))
    return {"slot": ids.slot, "seen": ids.seen, "n_seen": len(ids.seen), "intervals": intervals}


def _make_id_intervals(described: dict[str, Any]) -> IdIntervals:
    require_shapes(ids=(described["seen"], (described["n_seen"],)))
    return IdIntervals(described["slot"], described["seen"], tuple(map(_make_intervals, described["intervals"])))


def _describe_seen_rows(seen: SeenRows | None) -> dict[str, Any] | None:
    return None if seen is None else {"hashes": seen.hashes, "n_rows": len(seen.hashes), "chance": seen.chance}


def _make_seen_rows(described: dict[str, Any] | None) -> SeenRows | None:
    if described is None:
        return None
    require_shapes(hashes=(described["hashes"], (described["n_rows"],)))
    return SeenRows(described["hashes"], described["chance"])


def describe_estimator(estimator: NCEstimator) -> dict[str, Any]:
    """Its arguments, and if it is fitted all that it learnt."""
    name = class_name(estimator)
    params = {key: getattr(estimator, key) for key in ESTIMATORS[name]._get_param_names()}
    params["member"] = describe(estimator.member)
    if not hasattr(estimator, "folds_"):
        return {"class": name, "params": params, "fitted": None}
    # A splitter or a random generator would need code to rebuild, and prediction needs neither.
    n_folds = getattr(estimator, "_n_folds", len(estimator.folds_))
    params["cv"] = estimator.cv if isinstance(estimator.cv, Integral | None) else max(2, n_folds)
    params["refit"] = len(estimator.folds_) < n_folds or estimator.refit  # which a splitter may have turned on
    params["random_state"] = estimator.random_state if isinstance(estimator.random_state, Integral) else None
    return _describe_folds(estimator.folds_) | {
        "class": name,
        "params": params,
        "fitted": {key: getattr(estimator, key) for key in FITTED if hasattr(estimator, key)},
        "path": {key: column.to_numpy() for key, column in estimator.path_.items()},
        "intervals": list(map(_describe_intervals, getattr(estimator, "intervals_", ()))),
        "drifts": list(map(vars, getattr(estimator, "drifts_", ()))),
        "id_intervals": list(map(_describe_id_intervals, getattr(estimator, "id_intervals_", ()))),
        "new_rows": estimator.new_rows_.to_dict("list"),
        "seen_rows": _describe_seen_rows(estimator._seen_rows),
    }


def _add_intervals(regressor: NCRegressor, described: dict[str, Any], n_targets: int) -> None:
    regressor.intervals_ = tuple(map(_make_intervals, described["intervals"]))
    regressor.drifts_ = tuple(Drift(**drift) for drift in described["drifts"])
    require_shapes(scale=(regressor.target_scale_, (2, n_targets)), least=(regressor.least_, (n_targets,)))
    regressor.id_intervals_ = tuple(map(_make_id_intervals, described["id_intervals"]))
    for intervals in (regressor.intervals_, *(ids.intervals for ids in regressor.id_intervals_)):
        if sorted(target for own in intervals for target in own.targets) != list(range(n_targets)):
            raise LookupError("its intervals are not those of its targets")
    for drift in regressor.drifts_:
        require_shapes(slope=(drift.slope, (n_targets,)), widening=(drift.widening, (n_targets,)))


def make_estimator(described: dict[str, Any], own: Own) -> NCEstimator:
    """The estimator that was described. Parts that do not fit each other raise `LookupError`."""
    member = rebuild(described["params"]["member"], own.member)
    estimator: Any = ESTIMATORS[described["class"]](**described["params"] | {"member": member})
    if (fitted := described["fitted"]) is None:
        return estimator
    vars(estimator).update({name: value for name, value in fitted.items() if name in FITTED})
    is_regressor = isinstance(estimator, NCRegressor)
    n_outputs = np.shape(fitted["target_scale_"] if is_regressor else fitted["classes_"])[-1]
    estimator.folds_ = _make_folds(described, own, n_outputs)
    estimator.features_ = estimator.folds_[0].encoder.features
    require_shapes(
        **{key: (column, np.shape(described["path"]["strength"])) for key, column in described["path"].items()}
    )
    require_shapes(columns=(estimator.features_, (estimator.n_features_in_,)))
    if (background := fitted["background_"]) is not None:
        require_shapes(background=(background, (BACKGROUND_ROWS, len(slots(estimator.features_)))))
    estimator.path_ = pd.DataFrame(described["path"])
    estimator.new_rows_ = as_frame(**described["new_rows"])
    estimator._seen_rows = _make_seen_rows(described["seen_rows"])
    if is_regressor:
        _add_intervals(estimator, described, n_outputs)
    return estimator
