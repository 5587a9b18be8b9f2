"""`ncjax sweep`."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from ncjax.cli.arguments import AUTOMATIC, Column, check_counts
from ncjax.cli.output import check_table_output, deliver
from ncjax.cli.terminal import show, tell
from ncjax.runtime.messages import noted_warnings
from ncjax.tabular.reader.options import Options

BUNDLED = ("breast_cancer", "heart", "phoneme")
LAMBDAS = (0.0, 0.25, 0.5, 0.75, 0.9, 1.0)


def _bundled(data: str) -> Any:
    name = data.replace("-", "_")
    if name not in BUNDLED:
        raise ValueError(f"{data} is neither a file nor a bundled set ({', '.join(BUNDLED)})")
    import pandas as pd

    from ncjax import datasets

    x, y = getattr(datasets, name)()
    return pd.DataFrame(x).add_prefix("x").assign(target=y)


def _losses_in_units(spread: Any) -> dict[str, Any]:
    """Metrics for the losses in the targets' units. Several targets have several scales, so no factor converts them."""
    return {
        "ensemble": lambda f, y: (((f.mean(0) - y) * spread[None]) ** 2).mean(-1),
        "members": lambda f, y: (((f - y[None]) * spread[None, None]) ** 2).mean((0, -1)),
    }


def _in_units(result: Any, spread: Any) -> Any:
    """A sweep with its losses in the targets' own units."""
    metrics = result.metrics
    if not metrics:
        losses = ("test_loss", "member_loss", "ambiguity", "validation_loss")
        return replace(result, **{name: getattr(result, name) * spread[0] ** 2 for name in losses})
    test = metrics["ensemble"]
    members = metrics["members"]
    validation = metrics["validation_ensemble"]
    losses = {"test_loss": test, "member_loss": members, "ambiguity": members - test, "validation_loss": validation}
    return replace(result, metrics=None, **losses)


def sweep(
    data: str,
    /,
    *,
    target: tuple[Column, ...] = (),
    task: Literal["auto", "regression", "classification"] = "auto",
    strengths: tuple[float, ...] = (),
    rule: Literal["liu", "full", "target", "midpoint"] = "liu",
    members: int = 8,
    hidden: tuple[int, ...] = (8,),
    learning_rate: float = 0.01,
    epochs: int = 100,
    batch_size: int = 32,
    patience: int = 20,
    folds: int = 5,
    trials: int = 2,
    drop: tuple[Column, ...] = (),
    keep: tuple[Column, ...] = (),
    seed: int = 0,
    checkpoint: Path | None = None,
    out: Path | None = None,
    json: bool = False,
    reading: Options = AUTOMATIC,
) -> None:
    """Cross-validate an ensemble of tanh networks, trained by Adam, at several strengths.

    Args:
        data: A table, or a bundled set: breast_cancer, heart or phoneme.
        target: The column to predict; several for regression.
        task: By default classification for text, or a few whole numbers.
        strengths: The strengths to compare, in the rule's own convention. By default six, from 0 to the joint bound.
        rule: Classes are trained on cross-entropy under liu, and on squared loss under the others.
        members: The ensemble's size.
        hidden: Each hidden layer's width.
        learning_rate: Adam's learning rate.
        epochs: The most passes over the training rows.
        batch_size: Rows in each update.
        patience: Epochs without improvement on a fifth of the training rows, after which a run stops.
        folds: Cross-validation folds.
        trials: Runs for each strength and fold.
        drop: Columns to leave out.
        keep: Columns to use even if they look like ids or free text.
        seed: Fixes the folds and the initial weights.
        checkpoint: A folder from which the same command resumes.
        out: Where to write the table, as .csv, .json, .xlsx or .parquet; by default it is printed.
        json: Write JSON.
        reading: How to read the table.
    """
    check_table_output(out, json, inputs=(Path(data),))
    check_counts(members=members, folds=folds, trials=trials, epochs=epochs, patience=patience)
    check_counts(hidden=hidden, batch_size=batch_size, seed=seed)
    if not learning_rate > 0:
        raise ValueError(f"--learning-rate must be positive; got {learning_rate}")
    from ncjax.cli.supervised import as_supervised, read_supervised

    if Path(data).exists():
        given, _ = read_supervised(Path(data), reading, target, task, drop)
    else:
        given = as_supervised(_bundled(data), target or ("target",), task, drop)
    if folds > len(given.x):
        raise ValueError(f"--folds must be at most the number of rows, {len(given.x):,}; got {folds}")
    import jax
    import numpy as np

    import ncjax
    from ncjax.tabular.columns.encoder import Encoder
    from ncjax.tabular.columns.schema import describe_columns, report_left_out
    from ncjax.tabular.columns.values import as_floats
    from ncjax.tabular.estimators.classifier import encode_labels
    from ncjax.tabular.estimators.targets import REGRESSION, number_targets

    loss = "squared"
    output = "linear"
    spread = np.ones(1)
    if given.task == "regression":
        targets = number_targets(given.truth.to_numpy(float), REGRESSION[loss])
        assert targets.scale is not None
        y = targets.scaled()
        spread = targets.scale[1]
    else:
        classes, y = encode_labels(given.y)
        if rule == "liu":
            loss = "cross_entropy"
        else:
            y = y if len(classes) == 2 else np.eye(len(classes))[y]
            output = "sigmoid"
    recipe = ncjax.Recipe(
        member=ncjax.MLP(hidden, "tanh", output),
        n_members=members,
        rule=rule,
        loss=loss,
        optimizer=ncjax.adamw(learning_rate, weight_decay=0),
        epochs=epochs,
        batch_size=batch_size,
        patience=patience,
    )
    features = describe_columns(given.x, keep)
    report_left_out(features)
    tell(f"{given.task} ({given.reason}), {loss} loss")
    result = ncjax.sweep(
        jax.random.key(seed),
        recipe,
        as_floats(features, given.x, by_name=False),
        y,
        strengths or np.array(LAMBDAS) * (ncjax.stable_upper(rule, members) if members > 1 else 1),
        folds=folds,
        trials=trials,
        validation=0.2,
        preprocess=Encoder(features),
        checkpoint=checkpoint,
        metrics=_losses_in_units(spread) if len(spread) > 1 else None,
    )
    result = _in_units(result, spread)
    table = result.summary().join(result.intervals()[["fold_low", "fold_high"]])
    best = result.best_strength()
    if out or json:
        document = {"rule": rule, "loss": loss, "engine": result.engine, "best_strength": best, "table": table}
        deliver(table, out, json, document | {"warnings": noted_warnings()})
    else:
        shown = table.drop(columns="validation_error_rate", errors="ignore").to_string(
            index=False, float_format="{:.4g}".format
        )
        show(f"{shown}\nBest strength on validation rows: {best:g}\n")
