"""`ncjax fit`."""

import math
import warnings
from pathlib import Path
from typing import Any, Literal

from ncjax.cli.arguments import AUTOMATIC, Column, check_counts
from ncjax.cli.output import KNOWN_ENDINGS, check_ending, check_outputs, check_report
from ncjax.cli.terminal import tell
from ncjax.tabular.reader.options import Conventions, Options


def _describe_fit(model: Any, given: Any, found: Conventions) -> dict[str, Any]:
    """How the table was read and which strength was chosen, under the names that the JSON has."""

    def read_as(feature: Any) -> str:
        what = f"category ({len(feature.categories)} values)" if feature.categories else feature.kind
        unit = found.columns.get(feature.name, {}).get("unit")
        if unit:
            what += f" in {unit}"
        if feature.gaps:
            what += f", with the days since {' and '.join(map(repr, feature.gaps))}"
        if feature.has_missing:
            what += ", some missing"
        return what if feature.used else f"left out: {feature.kind}"

    return {
        "rows": len(given.x),
        "columns": [
            {"name": feature.name, "kind": feature.kind, "read_as": read_as(feature)} for feature in model.features_
        ],
        "targets": given.targets,
        "task": given.task,
        "task_reason": given.reason,
        "classes": getattr(model, "classes_", None),
        "strength": model.strength_,
        "path": model.path_,
        "new_rows": model.new_rows_,
    }


def _overall_scores(measures: Any) -> dict[str, float]:
    """The main measures over all the targets, from an evaluation's frame."""
    names = measures.index.get_level_values("measure")
    if "log_loss" in names:
        return {"log_loss": measures.model.log_loss, "error_rate": 1 - measures.model.accuracy}
    squared = (measures.model[names == "root_mean_squared_error"] ** 2).mean()
    return {"squared_error": squared, "root_mean_squared_error": squared**0.5}


def fit(
    data: Path,
    /,
    *,
    target: tuple[Column, ...] = (),
    out: Path | None = None,
    report: Path | None = None,
    task: Literal["auto", "regression", "classification"] = "auto",
    strength: float | Literal["auto"] = "auto",
    members: int = 16,
    steps: int | None = None,
    folds: int = 5,
    drop: tuple[Column, ...] = (),
    keep: tuple[Column, ...] = (),
    weight: Column | None = None,
    group: Column | None = None,
    seed: int = 0,
    checkpoint: Path | None = None,
    json: bool = False,
    reading: Options = AUTOMATIC,
    time: Column | None = None,
    loss: Literal["squared", "absolute", "poisson", "squared_log"] | None = None,
    time_limit: float | None = None,
) -> None:
    """Train a tuned ensemble on a table, and say how well it does.

    Args:
        data: A CSV or similar, ARFF, xlsx or Parquet file.
        target: The column to predict; several for regression.
        out: Where to save the model.
        report: Where to write an HTML report.
        task: By default classification for text, or a few whole numbers.
        strength: Liu's λ from 0 to 1; by default, cross-validation blends several.
        members: Members in each fold's ensemble.
        steps: Updates for each ensemble. By default the number of rows sets them.
        folds: Cross-validation folds.
        drop: Columns to leave out.
        keep: Columns to use as they are, even if they look like ids or free text, or have stray dates.
        weight: A column of sample weights.
        group: A column whose equal values stay in one fold.
        seed: Fixes the folds and the initial weights.
        checkpoint: A folder from which the same command resumes.
        json: Print JSON.
        reading: How to read the table.
        time: A column of dates or numbers. Each row is then scored from earlier rows alone, as a forecast would be.
        loss: For regression: squared, the default, predicts the mean, and absolute the median. Use poisson for
            counts, and squared_log for positive amounts whose errors count in proportion.
        time_limit: About how many seconds training may take.
    """
    check_outputs(out, report, inputs=(data,))
    check_ending(out, KNOWN_ENDINGS - {".csv", ".tsv", ".xlsx", ".parquet", ".html", ".onnx"}, "--out saves the model")
    check_report(report)
    check_counts(members=members, folds=folds, steps=steps, seed=seed)
    if time_limit is not None and not 0 < time_limit < math.inf:
        raise ValueError(f"--time-limit must be a positive number of seconds; got {time_limit:g}")
    if time_limit and checkpoint:
        raise ValueError("--checkpoint resumes the same work, which --time-limit would change: pass one of them")
    if time and group:
        raise ValueError("--time and --group each choose the folds: pass one of them")
    if loss and task == "classification":
        raise ValueError("--loss is for regression; a classifier is trained on log loss")
    from ncjax.cli.supervised import folds_in_time, read_supervised

    task = "regression" if loss else task
    given, found = read_supervised(data, reading, target, task, drop, time, sample_weight=weight, groups=group)
    from ncjax import NCClassifier, NCRegressor
    from ncjax.cli.printout import present
    from ncjax.storage.saved import save_with_notes
    from ncjax.tabular.evaluation.evaluate import out_of_fold
    from ncjax.tabular.evaluation.rows import Labelled

    model = NCClassifier() if given.task == "classification" else NCRegressor(loss=loss or "squared")
    warnings.filterwarnings("ignore", "left out .* keep")  # the table of columns says so
    model.set_params(
        n_members=members,
        strength=strength,
        steps=steps,
        cv=folds_in_time(given.times, folds) if time else folds,
        keep=keep,
        time_limit=time_limit,
        random_state=seed,
        progress=True,
    ).fit(given.x, given.y, checkpoint=checkpoint, **given.extras)
    if out:
        save_with_notes(model, out, {"missing": reading.missing, "conventions": vars(found)})
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # the fit has given them
        rows = Labelled.of(model, given.x, given.truth, **given.extras)
    fitted = _describe_fit(model, given, found)
    evaluation = out_of_fold(model, rows, in_time_order=bool(time))
    document = fitted | {"scores": _overall_scores(evaluation.to_frame())} if json else None
    present(evaluation, data, report, document, fitted)
    tell(f"saved {out}" if out else "the model was not saved: --out MODEL saves it")
