"""One budget of weights on Fashion-MNIST, spent four ways: after Webb (2020), Jeffares (2023) and Abe (2024)."""

import gzip
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
import pandas as pd
from sklearn.datasets import load_digits

import ncjax
from ncjax.studies.papers.common import Options, Report, as_text, panels
from ncjax.studies.plots.look import spread_near_one

DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")
LAMBDAS = [-1.0, 0.0, 0.5, 0.9, 0.99, 1.0]
BATCH_SIZE = 256
BINS = 15
SINGLE = "one large network"
SHAPES: dict[str, dict[str, Any]] = {  # about 102,000 weights each on 784 pixels
    SINGLE: {"member": ncjax.MLP((128,)), "n_members": 1},
    "4 large members": {"member": ncjax.MLP((32,)), "n_members": 4},
    "16 small members": {"member": ncjax.MLP((8,)), "n_members": 16},
    "16 heads on a trunk": {"network": ncjax.Shared(ncjax.MLP((104,)), ncjax.MLP((11,))), "n_members": 16},
}


def read_idx(folder: Path, name: str, header_bytes: int) -> np.ndarray:
    """The bytes of one of Fashion-MNIST's files, after its header."""
    path = folder / f"{name}-ubyte.gz"
    if not path.is_file():
        raise ValueError(
            f"{path} is missing. Get Fashion-MNIST with `apt install dataset-fashion-mnist`, or its four .gz files "
            "from https://github.com/zalandoresearch/fashion-mnist, and pass their folder as --data. --quick needs none"
        )
    try:
        return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header_bytes)
    except (EOFError, gzip.BadGzipFile) as error:
        raise ValueError(f"{path} is truncated or damaged ({error})") from None


def images(options: Options) -> tuple[np.ndarray, np.ndarray, int]:
    """Pixels centred on the training rows' mean, labels, and how many of the first rows are for training."""
    if options.quick:
        x, y = load_digits(return_X_y=True)
        n_train = 1200
    else:
        folder = options.data or DEBIAN_FOLDER
        parts = ("train", "t10k")
        labels = [read_idx(folder, f"{part}-labels-idx1", 8) for part in parts]
        x = np.concatenate([read_idx(folder, f"{part}-images-idx3", 16) for part in parts])
        y = np.concatenate(labels)
        n_train = len(labels[0])
    x = x.reshape(len(y), -1).astype(np.float32)
    x /= np.max(x)
    x -= x[:n_train].mean(0)
    return x, y, n_train


def calibration_error(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """The mean gap between confidence and accuracy, over bins of confidence."""
    confidence = probabilities.max(1)
    right = probabilities.argmax(1) == labels
    bins = np.minimum(confidence * BINS, BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidence - right)).sum() / len(labels))


def runs(shape: str, x: np.ndarray, y: np.ndarray, n_train: int, options: Options) -> Iterator[dict[str, Any]]:
    """The scores of one shape's models, at each λ and in each trial."""
    epochs = options.size(12, 30)
    lambdas = [0.0] if shape == SINGLE else options.size(LAMBDAS, [-1.0, 0.0, 1.0])
    optimizer = optax.adam(optax.cosine_decay_schedule(options.size(3e-3, 2e-2), epochs * n_train // BATCH_SIZE))
    recipe = ncjax.Recipe(
        loss="cross_entropy",
        optimizer=optimizer,
        epochs=epochs,
        batch_size=BATCH_SIZE,
        divergence_factor=None,
        **SHAPES[shape],
    )
    train, test = np.split(np.arange(len(y)), [n_train])
    result = ncjax.sweep(
        jax.random.key(0),
        recipe,
        x,
        y,
        lambdas,
        folds=[(train, test)],
        trials=options.size(3, 2),
        keep_models=True,
        checkpoint=options.folder(shape),
    )
    assert result.models is not None
    for lam, models in zip(lambdas, result.models[:, 0], strict=True):
        for model in models:
            f = ncjax.member_outputs(model, x[test])
            probabilities = np.asarray(ncjax.predict(model, x[test]))
            curve = ncjax.subset_curve(f, y[test], loss="cross_entropy", n_subsets=options.size(16, 2))
            yield {
                "shape": shape,
                "weights": sum(leaf.size for leaf in jax.tree.leaves((model.params, model.shared_params))),
                "lambda": lam,
                "error": np.mean(probabilities.argmax(1) != y[test]),
                "loss": curve.error[-1],
                "calibration_error": calibration_error(probabilities, y[test]),
                "member_error": np.mean(np.argmax(f, -1) != y[test][None]),
            } | {f"loss_of_{size}": loss for size, loss in zip(curve.sizes, curve.error, strict=True)}


def run(options: Options) -> Report:
    """Train every shape at each λ, and draw its scores."""
    x, y, n_train = images(options)
    results = pd.DataFrame(row for shape in SHAPES for row in runs(shape, x, y, n_train, options))
    cells = results.groupby(["shape", "weights", "lambda"], sort=False)
    table = (
        cells.mean()
        .join(cells[["error", "loss", "calibration_error"]].sem().add_suffix("_standard_error"))
        .reset_index()
    )

    figure, axes = panels(2, 3)
    measures = {
        "error": "test error rate",
        "loss": "test cross-entropy",
        "calibration_error": "calibration error",
        "member_error": "members' test error rate",
    }
    single, *ensembles = (part for _, part in table.groupby("shape", sort=False))
    for ax, (name, label) in zip(axes.flat, measures.items(), strict=False):
        ax.axhline(single[name].item(), color="0.6", linewidth=1, label=SINGLE)
        for i, part in enumerate(ensembles):
            look = ncjax.plot.style(i, capsize=2, label=part["shape"].iloc[0])
            ax.errorbar(part["lambda"], part[name], part.get(f"{name}_standard_error"), **look)
        ax.set(xlabel="λ", ylabel=label)
        spread_near_one(ax, table["lambda"].to_numpy())
    for ax, part in zip(axes.flat[len(measures) :], ensembles[1:], strict=True):
        for i, (lam, losses) in enumerate(zip(part["lambda"], part.filter(like="loss_of_").to_numpy(), strict=True)):
            ax.plot(
                1 + np.arange(len(losses)),
                losses,
                label=f"λ = {lam:g}",
                **ncjax.plot.style(i, color=f"{0.7 - 0.14 * i:.2f}"),
            )
        ax.set(xlabel="members kept", ylabel="test cross-entropy", yscale="log", title=part["shape"].iloc[0])
        ax.set_xticks([1, 4, 8, 12, 16])
        ax.legend(frameon=False, fontsize="small", ncols=2)
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    shown = table[["shape", "weights", "lambda", *measures, "error_standard_error", "loss_of_1", "loss_of_12"]]
    note = "loss_of_k: the cross-entropy with k of the members kept. Standard errors are over initial weights."
    return Report(table, figure, f"{as_text(shown)}\n\n{note}")
