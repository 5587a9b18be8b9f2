"""The content of saved models, sweeps and estimators, brought from each format to the next. Nothing here may change."""

from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np

Content = dict[str, Any]

OLD_PARTS = ("year_sine", "year_cosine", "weekday", "day_sine", "day_cosine")  # of every date, which was read in UTC
_NO_FOLDS = {"features": (), "encoders": (), "folds": ()}


def _member_from_1(described: Content) -> Content:
    member = {"kind": "MLP"} | described["mlp"] if described["mlp"] else {"kind": "own"}
    return {"kind": "Masked", "member": member} if described["masked"] else member


def _build_keys(n_members: int) -> np.ndarray:
    """Format 1 kept no key for an nnx member with hidden draws. These are the ones that it predicted with."""
    keys = (jax.random.split(jax.random.fold_in(jax.random.key(0), i))[0] for i in range(n_members))
    return np.stack(list(map(jax.random.key_data, keys)))


def _from_1(content: Content) -> None:
    """A model had MLPs or the user's members, and no choice of network or combiner."""
    estimator = content.get("estimator")
    if estimator:
        estimator["params"]["member"] = estimator["params"]["member"] and _member_from_1(estimator["params"]["member"])
    for holder in estimator["folds"] if estimator else [content]:
        model = holder["model"]
        model |= {"member": _member_from_1(model["member"]), "combiner": "centroid"}
        model |= dict.fromkeys(("network", "emitted", "engine"))
        if model["member"].get("member", model["member"])["kind"] == "own":
            model["if_needed"] = {"_build_key": _build_keys(model["n_members"])}


def _from_2(content: Content) -> None:
    """An estimator had one model and a one-hot encoder for each fold, and its residuals' sizes for intervals."""
    estimator = content.get("estimator")
    if not estimator:
        return
    folds = estimator["folds"]
    fitted = estimator["fitted"]
    estimator["encoders"] = [{"n_ramps": fold["n_ramps"], "statistics_": fold["statistics"]} for fold in folds]
    estimator["folds"] = [{"encoder": i, "shares": (1.0,), "models": [fold["model"]]} for i, fold in enumerate(folds)]
    estimator["intervals"] = residual_intervals(fitted)


def residual_intervals(fitted: Content) -> Content | None:
    """Format 3's intervals, for an estimator from before it."""
    sizes = fitted.get("residuals_")
    if sizes is None:
        return None
    return {"scores": sizes.reshape(len(sizes), -1), "widths": _NO_FOLDS, "is_signed": False, "least": -np.inf}


def feature_from_3(feature: Content) -> Content:
    """A column's description. The first formats had no shares, and lenient ones raise no false alarm."""
    by_kind = {"date": {"zone": "UTC", "parts": OLD_PARTS}, "number": {"spelling": {"minutes_first": False}}}
    return {"blank_share": 1.0, "rare_share": 0.3} | feature | by_kind.get(feature["kind"], {})


def _folds_from_3(described: Content, factor: float = 1.0) -> Content:
    one_hot = {"one_hot": True, "normal_scores_": (), "commonest_": ()}
    return {
        "features": list(map(feature_from_3, described["features"])),
        "encoders": [one_hot | encoder for encoder in described["encoders"]],
        "n_folds": len(described["folds"]),
        "folds": [
            fold
            | {"shares": tuple(factor * share for share in fold["shares"])}
            | {"offset": np.zeros(np.prod(fold["models"][0]["output_shape"], dtype=int))}
            for fold in described["folds"]
        ],
    }


def parts_with(keys: set[str], part: Any) -> Iterator[Content]:
    """Every dictionary within a file's content that has these keys."""
    if isinstance(part, dict) and keys <= part.keys():
        yield part
    elif isinstance(part, dict | list | tuple):
        for inner in part.values() if isinstance(part, dict) else part:
            yield from parts_with(keys, inner)


def _upgrade_conventions(notes: dict[str, Any], names: Iterable[str]) -> None:
    """Give each column in the notes of `ncjax fit` the spelling under which its release read every file."""
    old = notes.get("conventions")
    if not old:
        return
    units = old["units"]
    largest = old.get("largest", {})
    columns: dict[str, dict[str, Any]] = {}
    for name in dict.fromkeys([*names, *notes["targets"], *units, *largest]):
        columns[name] = {"unit": units.get(name, ""), "scaled": False, "last_year": 2068, "minutes_first": False}
        if name in largest or name in units:
            # Numbers were fractions of a percentage if 100 times them stayed within twice the largest in training.
            size = largest.get(name, 100)
            columns[name]["sizes"] = [size / 25, size]
    notes["conventions"] = {key: old[key] for key in ("separator", "decimal", "date_order")} | {"columns": columns}


def _summary_from_3(fitted: Content, notes: Content) -> Content:
    """Only `ncjax fit` noted the targets' names and baselines, and no estimator kept a background."""
    n_targets = np.size(fitted["target_scale_"]) // 2 if "target_scale_" in fitted else 1
    unnamed = ("target",) if n_targets == 1 else tuple(f"target_{i + 1}" for i in range(n_targets))
    return {"target_names_": notes.get("targets") or unnamed, "baselines_": notes.get("baselines"), "background_": None}


def _from_3(content: Content) -> None:
    """A classifier divided by its temperature last. A regressor had one set of intervals, unweighted, and no drift."""
    for model in parts_with({"arrays", "n_members", "best_epoch"}, content):
        model["columns"] = None  # a frame's were read by position
    for tabular_member in parts_with({"kind", "ramp_scale", "gate_penalty"}, content):
        tabular_member["dropout"] = 0.0
    estimator = content.get("estimator")
    if not estimator:
        return
    fitted = estimator["fitted"]
    old = estimator["intervals"]
    estimator |= _folds_from_3(estimator, 1 / fitted.get("temperature_", 1)) | {"intervals": (), "drifts": ()}
    estimator["path"] = {**estimator["path"], "kind": np.full(len(estimator["path"]["strength"]), "networks")}
    _upgrade_conventions(content["notes"], fitted.get("feature_names_in_", ()))
    fitted |= _summary_from_3(fitted, content["notes"])
    if old:
        scores = old["scores"]
        n_targets = old["scores"].shape[1]
        if not old["is_signed"]:  # with a 0 between the two signs, each rank is what it was among the sizes
            scores = np.sort(np.vstack([-scores, np.zeros(n_targets), scores]), axis=0)
        fitted.setdefault("loss_", "squared")
        fitted |= {"target_scale_": fitted["target_scale_"].reshape(2, -1), "least_": np.full(n_targets, old["least"])}
        plain = {"targets": np.arange(n_targets), "scores": scores, "weights": None, "spike": None, "off_spike": 1.0}
        folds = {"widths": _folds_from_3(old["widths"]), "chances": _folds_from_3(_NO_FOLDS)}
        estimator["intervals"] = (plain | folds | {"n_scores": len(scores)},)


def _from_4(content: Content) -> None:
    """A model had no prior and no record of what its own code gives, and an estimator none of its rows or of new ones.

    Nor did it know its columns' distributions. Only an estimator named its class. A model or a sweep was known by
    the key that it was stored under.
    """
    for model in parts_with({"arrays", "n_members", "best_epoch"}, content):
        model |= {"witness": None, "prior": None}
    estimator = content.get("estimator")
    if estimator:
        estimator |= {"id_intervals": (), "new_rows": {"column": (), "kind": (), "loss": ()}, "seen_rows": None}
        estimator |= {"trends": estimator.pop("drifts", ()), "distributions": ()}
        content |= {"class": estimator["class"], "data": estimator}
    elif "sweep" in content:
        content |= {"class": "Sweep", "data": content["sweep"]}
    else:
        content |= {"class": "Model", "data": content["model"]}


def upgraded_content(content: Content, version: int) -> Content:
    """The content of a file or a pickle of that format, changed in place into today's."""
    for step in (_from_1, _from_2, _from_3, _from_4)[version - 1 :]:
        step(content)
    return content
