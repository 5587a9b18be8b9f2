"""`ncjax fit`."""

import math
from pathlib import Path
from typing import Any, Literal

from ncjax.cli.arguments import AUTOMATIC, Column, check_counts
from ncjax.cli.formats import as_json
from ncjax.cli.output import KNOWN_ENDINGS, check_ending, check_outputs
from ncjax.cli.terminal import show, tell
from ncjax.storage.atomic import write_atomically
from ncjax.tables.options import Options


def _reading_of(feature: Any, unit: str | None) -> str:
    if not feature.used:
        return f"left out: {feature.kind}"
    what = f"category ({len(feature.categories)} values)" if feature.categories else feature.kind
    return what + (f" in {unit}" if unit else "") + ", some missing" * feature.has_missing


def _describe_fit(model: Any, given: Any, units: dict[str, str]) -> dict[str, Any]:
    """How the table was read and which strength was chosen, under the names that the JSON has."""
    return {
        "rows": len(given.x),
        "columns": [
            {"name": feature.name, "kind": feature.kind, "read_as": _reading_of(feature, units.get(feature.name))}
            for feature in model.features_
        ],
        "targets": given.targets,
        "task": given.task,
        "task_reason": given.reason,
        "classes": getattr(model, "classes_", None),
        "strength": model.strength_,
        "path": model.path_,
    }


def _overall_scores(evaluations: list[Any]) -> dict[str, float]:
    """Over all the targets."""
    if evaluations[0].classes:
        measures = evaluations[0].measures
        return {"log_loss": measures["log_loss"][0], "error_rate": 1 - measures["accuracy"][0]}
    squared = sum(each.measures["root_mean_squared_error"][0] ** 2 for each in evaluations) / len(evaluations)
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
        keep: Columns to use even if they look like ids or free text.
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
    check_ending(out, KNOWN_ENDINGS - {".csv", ".tsv", ".xlsx", ".parquet", ".html"}, "--out saves the model")
    check_ending(report, (".html", ".htm"), "the report is an .html page")
    check_counts(members=members, folds=folds, steps=steps, seed=seed)
    if time_limit is not None and not 0 < time_limit < math.inf:
        raise ValueError(f"--time-limit must be a positive number of seconds; got {time_limit:g}")
    if time_limit and checkpoint:
        raise ValueError("--checkpoint resumes the same work, which --time-limit would change: pass one of them")
    if time and group:
        raise ValueError("--time and --group each choose the folds: pass one of them")
    if loss and task == "classification":
        raise ValueError("--loss is for regression; a classifier is trained on log loss")
    from ncjax.cli.supervised import read_supervised

    task = "regression" if loss else task
    given, found = read_supervised(data, reading, target, task, drop, keep, time, sample_weight=weight, groups=group)
    if time and folds >= len(given.x):
        raise ValueError(f"with --time, --folds must be below the number of rows, {len(given.x):,}; got {folds}")
    import pandas as pd
    from sklearn.model_selection import TimeSeriesSplit

    from ncjax import NCClassifier, NCRegressor
    from ncjax.cli import printout, scoring
    from ncjax.cli.saved import Saved
    from ncjax.saving import save_with_notes

    model = NCClassifier() if given.task == "classification" else NCRegressor(loss=loss or "squared")
    model.set_params(
        n_members=members,
        strength=strength,
        steps=steps,
        cv=TimeSeriesSplit(folds) if time else folds,
        keep=keep,
        time_limit=time_limit,
        random_state=seed,
        progress=True,
    ).fit(given.x, given.y, checkpoint=checkpoint, **given.extras)
    notes = {"targets": given.targets, "missing": reading.missing, "conventions": vars(found)}
    saved = Saved(model, notes, given.targets)
    rows = scoring.Labelled.of(saved, given.x, pd.DataFrame(given.y), given.extras.get("sample_weight"))
    notes["baselines"] = scoring.baselines(saved, rows)
    if out:
        save_with_notes(model, out, notes)

    fitted = _describe_fit(model, given, {name: own.get("unit", "") for name, own in found.columns.items()})
    findings = scoring.out_of_fold(saved, rows, in_time_order=bool(time))
    if report:
        from ncjax.cli.report import as_html

        ranking = scoring.held_out_ranking(model, rows, findings)
        write_atomically(report, as_html(data.name, findings, ranking, fitted).encode())
    if json:
        show(as_json(fitted | {"scores": _overall_scores(findings.evaluations)} | findings.to_json()))
    else:
        show(printout.of_fit(fitted, findings))
    tell(f"saved {out}" if out else "the model was not saved: --out MODEL saves it")
