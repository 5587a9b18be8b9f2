"""Pickles of formats 1 to 3 hold our objects' attributes. Here those become today's objects."""

from typing import Any

from ncjax.migrations.files import residual_intervals, upgrade
from ncjax.saving.estimators import FITTED, class_name, make_estimator
from ncjax.saving.models import describe_model, own_code
from ncjax.theory.losses import LOSSES, Loss

_LATER_ARGUMENTS = {"refit": None, "time_limit": None, "n_jobs": None}


def restore_model(model: Any, state: dict[str, Any]) -> None:
    """Format 1's built-in losses were plain `Loss`es, and are known by their functions."""
    loss = state["loss"]
    same = (known for known in LOSSES.values() if type(loss) is Loss and vars(loss).items() <= vars(known).items())
    vars(model).update(state, loss=next(same, loss))


def _blends(folds: Any) -> list[Any]:
    """Each fold's attributes. Before format 3 a fold had one model."""
    return [
        {"encoder": own["scaler"], "models": (own["model"],), "shares": (1.0,)} if "scaler" in own else own
        for own in map(vars, folds)
    ]


def _folds_as_saved(folds: Any) -> dict[str, Any]:
    """As format 3 saved them."""
    folds = _blends(folds)
    encoders = list(dict.fromkeys(fold["encoder"] for fold in folds))
    fields = ("name", "kind", "has_missing", "categories", "blank_share", "rare_share", "percentiles")
    features = [vars(feature) for encoder in encoders[:1] for feature in encoder.features]
    return {
        "features": [{name: own[name] for name in fields if name in own} for own in features],
        "encoders": list(map(vars, encoders)),
        "folds": [
            fold | {"encoder": encoders.index(fold["encoder"]), "models": list(map(describe_model, fold["models"]))}
            for fold in folds
        ],
    }


def restore_estimator(estimator: Any, state: dict[str, Any]) -> None:
    """A fitted one goes by way of the file that format 3 would have saved of it."""
    rest: dict[str, Any] = dict(
        _LATER_ARGUMENTS | ({"loss": "squared"} if hasattr(estimator, "predict_interval") else {}) | state
    )
    for name in ("_sklearn_version", "_last_fold", "_oof_widths"):
        rest.pop(name, None)
    if folds := rest.pop("folds_", None):
        fitted = {name: rest.pop(name) for name in (*FITTED, "residuals_", "features_") if name in rest}
        path = rest.pop("path_", {"strength": ()})
        old = rest.pop("intervals_", None)
        intervals = vars(old) | {"widths": _folds_as_saved(old.widths)} if old else residual_intervals(fitted)
        saved = {"class": class_name(estimator), "params": {"member": None}, "fitted": fitted, "path": path}
        content = upgrade({"estimator": _folds_as_saved(folds) | saved | {"intervals": intervals}, "notes": {}}, 3)
        made = make_estimator(content["estimator"], own_code(_blends(folds)[0]["models"][0]))
        vars(estimator).update(vars(made))
    vars(estimator).update(rest)
