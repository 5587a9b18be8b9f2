"""2003 §1.2 and §3: what the strength does to bias, variance and covariance, over resampled training sets."""

import jax
import numpy as np

import ncjax
from ncjax.studies.papers.common import Options, Report, as_text, panels
from ncjax.studies.plots.look import add_legend

MEMBERS = 8
TRAIN_ROWS = 200
TEST_ROWS = 1000
LAMBDAS = [0, 0.2, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98]
TERMS = ("error", "bias_squared", "variance", "covariance", "omega", "ambiguity")


def run(options: Options) -> Report:
    """Decompose the error at each λ, over fresh training sets."""
    n_sets = options.size(40, 3)
    x_train, y_train = ncjax.datasets.friedman(n_sets * TRAIN_ROWS, noise=1.0, seed=0)
    sets = zip(np.split(x_train, n_sets), np.split(y_train, n_sets), strict=True)
    recipe = ncjax.Recipe(
        member=ncjax.MLP(hidden=(3,), activation="tanh"),
        n_members=MEMBERS,
        optimizer=ncjax.sgd(0.01),
        epochs=options.size(300, 10),
        batch_size=1,
    )
    result = ncjax.bias_variance_sweep(
        jax.random.key(0),
        recipe,
        None,
        None,
        LAMBDAS,
        test=ncjax.datasets.friedman(TEST_ROWS, noise=0.0, seed=1),  # without noise, so that bias² is bias alone
        trials=n_sets,
        resample=lambda key: next(sets),
        checkpoint=options.folder("covariance"),
    )
    table = result.to_frame().rename(columns={"strength": "lambda", "diversity": "ambiguity"})[["lambda", *TERMS]]
    table["approximation"] = -table.ambiguity / (MEMBERS - 1)
    table["gap"] = table.covariance - table.approximation

    figure, axes = panels(1, 3)
    curves = [
        {"error": "ensemble error", "bias_squared": "bias²"},
        {"variance": "variance", "omega": "Ω", "ambiguity": "ambiguity"},
        {"covariance": "covariance", "approximation": "−ambiguity / (M − 1)", "gap": "their difference"},
    ]
    for ax, labels in zip(axes, curves, strict=True):
        for i, (column, label) in enumerate(labels.items()):
            ax.plot(LAMBDAS, table[column], label=label, **ncjax.plot.style(i))
        ax.set(xlabel="λ", ylabel="mean over test points")
    axes[0].set(title="the ensemble", ylim=(0, None))
    axes[1].set(title="the members", yscale="log")
    axes[2].set_title("the 2003 approximation")
    axes[2].axhline(0, color="0.7", linewidth=0.8, zorder=0)
    for ax in axes:
        add_legend(ax)
    return Report(table, figure, as_text(table))
