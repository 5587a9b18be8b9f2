"""The pickles of formats 1 to 3, which hold our objects' attributes, as the content of a saved file."""

from typing import Any, NamedTuple

import ncjax
from ncjax.storage.upgrades.files import Content, parts_with, residual_intervals, upgraded_content
from ncjax.storage.upgrades.names import pickled_name

_LEARNT = (
    *("n_features_in_", "feature_names_in_", "strength_", "oof_predictions_", "cv_loss_", "cv_terms_", "_n_folds"),
    *("classes_", "temperature_", "loss_", "target_scale_", "residuals_", "features_"),
)
_DROPPED = ("_sklearn_version", "_last_fold", "_oof_widths")
_FEATURE_FIELDS = ("name", "kind", "has_missing", "categories", "blank_share", "rare_share", "percentiles")


class Upgraded(NamedTuple):
    """A pickled object as today's `content`, with the user's `code` in it; and its other attributes."""

    content: Content | None  # None if the attributes are all that it has
    code: Any
    attributes: dict[str, Any]


def _known_loss(loss: Any) -> Any:
    """The built-in loss that has the same functions, if there is one. In format 1 those were plain `Loss`es."""
    if type(loss) is not ncjax.Loss:
        return loss
    built_in = pickled_name("ncjax.theory.losses", "_built_in").values()
    return next((known for known in built_in if vars(loss).items() <= vars(known).items()), loss)


def _fold_attributes(fold: Any) -> dict[str, Any]:
    """A fold's encoder, models and shares. Before format 3 it had one model."""
    if hasattr(fold, "scaler"):
        return {"encoder": fold.scaler, "models": (fold.model,), "shares": (1.0,)}
    return vars(fold)


def _folds_as_saved(folds: Any) -> Content:
    """The folds as format 3 saved them, but for their models, which are today's already and need no upgrade."""
    folds = [_fold_attributes(fold) for fold in folds]
    encoders = list(dict.fromkeys(fold["encoder"] for fold in folds))
    features = [vars(feature) for feature in encoders[0].features] if encoders else []
    saved = []
    for fold in folds:
        models = [{"live_model": model, "output_shape": model.output_shape} for model in fold["models"]]
        saved.append(fold | {"encoder": encoders.index(fold["encoder"]), "models": models})
    return {
        "features": [{name: feature[name] for name in _FEATURE_FIELDS if name in feature} for feature in features],
        "encoders": [vars(encoder) for encoder in encoders],
        "folds": saved,
    }


def _estimator(name: str, state: dict[str, Any]) -> Upgraded:
    """An estimator. A fitted one goes by way of the file that format 3 would have saved of it."""
    attributes: dict[str, Any] = {"refit": None, "time_limit": None, "n_jobs": None}  # which came later
    if name == "NCRegressor":
        attributes["loss"] = "squared"
    attributes |= {key: value for key, value in state.items() if key not in _DROPPED}
    folds = attributes.pop("folds_", None)
    if not folds:
        return Upgraded(content=None, code=None, attributes=attributes)

    fitted = {key: attributes.pop(key) for key in _LEARNT if key in attributes}
    intervals = attributes.pop("intervals_", None)
    if intervals:
        intervals = vars(intervals) | {"widths": _folds_as_saved(intervals.widths)}
    saved = _folds_as_saved(folds) | {
        "class": name,
        "params": {"member": None},
        "fitted": fitted,
        "path": attributes.pop("path_", {"strength": ()}),
        "intervals": intervals or residual_intervals(fitted),
    }
    first_model = _fold_attributes(folds[0])["models"][0]
    content = upgraded_content({"estimator": saved, "notes": {}}, version=3)
    for part in parts_with({"live_model"}, content):
        part |= part.pop("live_model")._to_data()
    return Upgraded(content=content, code=first_model._user_code(), attributes=attributes)


def upgraded_state(name: str, state: dict[str, Any]) -> Upgraded:
    """What to make of the attributes in a pickle of the public class with this name."""
    if name == "Model":
        return Upgraded(content=None, code=None, attributes=state | {"loss": _known_loss(state["loss"])})
    if name == "Sweep":
        return Upgraded(content=None, code=None, attributes=state)
    return _estimator(name, state)
