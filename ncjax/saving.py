"""Models and estimators to and from one safetensors file. Loading runs no code from the file."""

import dataclasses
from numbers import Integral
from typing import Any

import jax
import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from ncjax import storage
from ncjax.estimators.base import FoldModel, NCEstimator
from ncjax.estimators.classifier import NCClassifier
from ncjax.estimators.regressor import NCRegressor
from ncjax.members.masked import Masked
from ncjax.members.mlp import MLP
from ncjax.members.protocol import Member
from ncjax.tables.scaling import Scaler
from ncjax.tables.schema import Feature
from ncjax.theory.losses import Loss, loss_name, resolve_loss
from ncjax.training.model import History, Model, count_members

KIND = "model"
ESTIMATORS = {"NCRegressor": NCRegressor, "NCClassifier": NCClassifier}
FITTED = ("n_features_in_", "feature_names_in_", "strength_", "classes_", "temperature_", "target_scale_", "residuals_")


def _flatten(value: Any, path: str, arrays: dict[str, np.ndarray]) -> Any:
    """`value` as JSON, with its numeric arrays moved to `arrays`."""
    if isinstance(value, dict):
        return {"dict": {name: _flatten(item, f"{path}/{name}", arrays) for name, item in value.items()}}
    if isinstance(value, list | tuple):
        return [_flatten(item, f"{path}/{i}", arrays) for i, item in enumerate(value)]
    if isinstance(value, np.ndarray) and value.dtype.kind in "OUSMm":
        kind = value.dtype.kind
        return {"text": (value if kind == "O" else value.astype(str)).tolist(), "dtype": str(value.dtype)}
    if isinstance(value, np.ndarray | jax.Array):
        arrays[path] = np.asarray(value)
        return {"array": path}
    return value.item() if isinstance(value, np.generic) else value


def _restore(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(value, list):
        return tuple(_restore(item, arrays) for item in value)
    if not isinstance(value, dict):
        return value
    if "dict" in value:
        return {name: _restore(item, arrays) for name, item in value["dict"].items()}
    return arrays[value["array"]] if "array" in value else np.array(value["text"], value["dtype"])


def _describe_member(member: Member) -> dict[str, Any]:
    inner = member.member if isinstance(member, Masked) else member
    return {"masked": inner is not member, "mlp": vars(inner) if type(inner) is MLP else None}


def _make_member(described: dict[str, Any], own: Member | None) -> Member:
    if described["mlp"] is None and own is None:
        raise ValueError("this model's members are your own network: pass it, as load(path, member=from_flax(...))")
    member = MLP(**described["mlp"]) if described["mlp"] else own
    assert member is not None
    return Masked(member) if described["masked"] else member


def _by_path(tree: Any) -> dict[str, Any]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in jax.tree.leaves_with_path(tree)
    }


def _describe_model(model: Model) -> dict[str, Any]:
    if np.ndim(model.diverged) or model.diverged:
        raise ValueError("save takes one model that has not diverged, not a vmapped batch of them")
    return {
        "member": _describe_member(model.member),
        "n_members": count_members(model),
        "loss": loss_name(model.loss),
        "input_shape": model.input_shape,
        "output_shape": model.output_shape,
        "arrays": _by_path({"params": model.params, "state": model.member_state}),
        "weights": model.weights,
        "gate": model.gate,
        "history": model.history and vars(model.history),
        "best_epoch": int(model.best_epoch),
        "found": model.found,
    }


def _member_shapes(member: Member, described: dict[str, Any]) -> dict[str, Any]:
    def init(dtype: Any) -> Any:
        x = jax.ShapeDtypeStruct((1, *described["input_shape"]), dtype)
        n_outputs = (described["output_shape"] or (1,))[0]
        return jax.eval_shape(lambda x: member.init(jax.random.key(0), x, n_outputs), x)

    try:
        params, state = init(np.float32)
    except ValueError:  # a network that embeds integers
        params, state = init(np.int32)
    return {"params": params, "state": state}


def _make_model(described: dict[str, Any], own_member: Member | None, own_loss: Loss | None) -> Model:
    member, stored = _make_member(described["member"], own_member), described["arrays"]
    if (loss := described["loss"] or own_loss) is None:
        raise ValueError("this model was trained on your own Loss: pass it, as load(path, loss=...)")
    like = _member_shapes(member, described)
    expected = {path: (described["n_members"], *leaf.shape) for path, leaf in _by_path(like).items()}
    if wrong := set(expected.items()) ^ {(path, array.shape) for path, array in stored.items()}:
        raise ValueError(f"the member does not match the saved weights, at {min(wrong)[0]}")
    tree = jax.tree.unflatten(jax.tree.structure(like), [stored[path] for path in expected])
    plain = {
        name: described[name] for name in ("input_shape", "output_shape", "weights", "gate", "best_epoch", "found")
    }
    history = described["history"] and History(**described["history"])
    return Model(
        member=member,
        loss=resolve_loss(loss),
        params=tree["params"],
        member_state=tree["state"],
        history=history,
        **plain,
    )


def _describe_estimator(estimator: NCEstimator) -> dict[str, Any]:
    check_is_fitted(estimator)
    params = estimator.get_params(deep=False)
    params["member"] = estimator.member and _describe_member(estimator.member)
    # A splitter or a random generator would need code to rebuild, and prediction needs neither.
    params["cv"] = estimator.cv if isinstance(estimator.cv, Integral) else max(2, len(estimator.folds_))
    params["random_state"] = estimator.random_state if isinstance(estimator.random_state, Integral) else None
    return {
        "class": next(name for name, kind in ESTIMATORS.items() if isinstance(estimator, kind)),
        "params": params,
        "fitted": {name: getattr(estimator, name) for name in FITTED if hasattr(estimator, name)},
        "features": [dataclasses.asdict(feature) for feature in estimator.features_],
        "path": {name: column.to_numpy() for name, column in estimator.path_.items()},
        "folds": [
            {
                "n_ramps": fold.scaler.n_ramps,
                "statistics": fold.scaler.statistics_,
                "model": _describe_model(fold.model),
            }
            for fold in estimator.folds_
        ],
    }


def _make_estimator(described: dict[str, Any], own_member: Member | None) -> NCEstimator:
    member = described["params"]["member"]
    estimator = ESTIMATORS[described["class"]](
        **described["params"] | {"member": member and _make_member(member, own_member)}
    )
    vars(estimator).update({name: value for name, value in described["fitted"].items() if name in FITTED})
    estimator.features_ = tuple(Feature(**feature) for feature in described["features"])
    estimator.path_, estimator.folds_ = pd.DataFrame(described["path"]), []
    for fold in described["folds"]:
        scaler = Scaler(estimator.features_, fold["n_ramps"])
        scaler.statistics_ = fold["statistics"]
        estimator.folds_.append(FoldModel(scaler, _make_model(fold["model"], own_member, None)))
    return estimator


def save_with_notes(model: Model | NCEstimator, path: storage.PathLike, notes: dict[str, Any]) -> None:
    """`notes` are what the command line remembers of the table."""
    if not isinstance(model, Model | NCEstimator):
        raise TypeError(
            f"save takes a Model, an NCRegressor or an NCClassifier, then a path; got {type(model).__name__}"
        )
    content = (
        {"model": _describe_model(model)} if isinstance(model, Model) else {"estimator": _describe_estimator(model)}
    )
    arrays: dict[str, np.ndarray] = {}
    storage.write(path, KIND, _flatten(content | {"notes": notes}, "", arrays), arrays)


def load_with_notes(path: storage.PathLike, member: Member | None = None, loss: Loss | None = None) -> tuple[Any, Any]:
    content = _restore(*storage.read(path, KIND))
    if "model" in content:
        return _make_model(content["model"], member, loss), content["notes"]
    return _make_estimator(content["estimator"], member), content["notes"]


def save(model: Model | NCEstimator, path: storage.PathLike) -> None:
    """Write a `Model` or a fitted estimator to one checksummed safetensors file, atomically."""
    save_with_notes(model, path, {})


def load(path: storage.PathLike, *, member: Member | None = None, loss: Loss | None = None) -> Any:
    """Read what `save` wrote. A file holds no code, so pass your own `member` or `loss` back in if it used one."""
    return load_with_notes(path, member, loss)[0]
