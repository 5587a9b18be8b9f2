"""`ncjax fit`."""

from pathlib import Path
from typing import Any, Literal

from ncjax.cli.arguments import AUTOMATIC, Column, check_counts
from ncjax.cli.formats import as_json
from ncjax.cli.output import KNOWN_ENDINGS, check_ending, check_outputs
from ncjax.cli.terminal import printable, show, tell
from ncjax.storage.atomic import write_atomically
from ncjax.tables.options import Options


def _reading_of(feature: Any, unit: str | None) -> str:
    if not feature.used:
        return f"left out: {feature.kind}"
    what = f"category ({len(feature.categories)} values)" if feature.categories else feature.kind
    return what + (f" in {unit}" if unit else "") + ", some missing" * feature.has_missing


def _as_text(summary: dict[str, Any]) -> str:
    columns = [(printable(column["name"]), column["read_as"]) for column in summary["columns"]]
    width = min(40, max(len(name) for name, _ in columns))
    path = summary["path"].to_string(index=False, float_format="{:.4g}".format, na_rep="diverged")
    return "\n".join(
        [
            f"{summary['rows']:,} rows. Columns:",
            *(f"  {name:<{width}}  {reading}" for name, reading in columns),
            printable(f"Task: {summary['task']} of {', '.join(summary['targets'])} ({summary['task_reason']})"),
            "",
            f"Cross-validated {summary['loss_name']} by strength:\n{path}",
            "",
            f"Chosen strength: λ = {summary['strength']:g}",
            *(f"Cross-validated {name.replace('_', ' ')}: {value:.4g}" for name, value in summary["scores"].items()),
            "Decomposition: ensemble {loss:.4g} = members {member_loss:.4g} − ambiguity {ambiguity:.4g}\n".format(
                **summary["decomposition"]
            ),
        ]
    )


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
) -> None:
    """Train a tuned ensemble on a table, and report how well it does.

    Args:
        data: A CSV or similar, ARFF, xlsx or Parquet file.
        target: The column to predict; several for regression.
        out: Where to save the model.
        report: Where to write an HTML report.
        task: By default classification for text, or a few whole numbers.
        strength: Liu's λ from 0 to 1; with auto, cross-validation chooses.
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
    """
    check_outputs(out, report, inputs=(data,))
    check_ending(out, KNOWN_ENDINGS - {".csv", ".tsv", ".xlsx", ".parquet", ".html"}, "--out saves the model")
    check_ending(report, (".html", ".htm"), "the report is an .html page")
    check_counts(members=members, folds=folds, steps=steps, seed=seed)
    from ncjax.cli.supervised import read_supervised

    given, found = read_supervised(data, reading, target, task, drop, keep=keep, sample_weight=weight, groups=group)
    import ncjax
    from ncjax.saving import save_with_notes

    classifies = given.task == "classification"
    model = (ncjax.NCClassifier if classifies else ncjax.NCRegressor)(
        n_members=members,
        strength=strength,
        steps=steps,
        cv=folds,
        keep=keep,
        random_state=seed,
        progress=True,
    ).fit(given.x, given.y, checkpoint=checkpoint, **given.extras)
    if out:
        save_with_notes(model, out, {"targets": given.targets, "missing": reading.missing, "conventions": vars(found)})

    chosen = model.path_.set_index("strength").loc[model.strength_]
    if classifies:
        scores = {"log_loss": chosen.loss, "error_rate": chosen.error_rate}
    else:
        scores = {"squared_error": chosen.loss, "root_mean_squared_error": chosen.loss**0.5}
    summary = {
        "rows": len(given.x),
        "columns": [
            {"name": f.name, "kind": f.kind, "read_as": _reading_of(f, found.units.get(f.name))}
            for f in model.features_
        ],
        "targets": given.targets,
        "task": given.task,
        "task_reason": given.reason,
        "classes": getattr(model, "classes_", None),
        "loss_name": "log loss" if classifies else "squared error",
        "strength": model.strength_,
        "scores": scores,
        "decomposition": dict(chosen[["loss", "member_loss", "ambiguity"]]),
        "path": model.path_,
    }
    if report:
        from ncjax.cli.report import as_html

        write_atomically(report, as_html(data.name, summary).encode())
    show(as_json(summary) if json else _as_text(summary))
    tell(f"saved {out}" if out else "the model was not saved: --out MODEL saves it")
