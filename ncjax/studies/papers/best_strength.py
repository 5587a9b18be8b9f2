"""2003 §2.3 and §3 conjecture that the best γ falls as the ensemble grows, and rises with noise."""

import jax
import numpy as np
import pandas as pd

import ncjax
from ncjax.studies.papers.common import Options, Report, as_text, panels

LAMBDAS = np.array([0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.75, 0.8, 0.85, 0.9, 0.93, 0.96, 0.98, 1])
OPTIMIZER = ncjax.sgd(0.01)
ROWS = (200, 500, 500)  # to train, validate and test, drawn anew for each repeat


def run(options: Options) -> Report:
    """Sweep the strength at each size and noise, and choose one in each repeat."""
    repeats = options.size(20, 2)
    rows = []
    folds = [np.split(part, np.cumsum(ROWS)[:2]) for part in np.split(np.arange(repeats * sum(ROWS)), repeats)]
    for members in options.size((2, 4, 8, 16), (2, 4)):
        gammas = LAMBDAS / float(ncjax.as_liu("full", 1.0, members).lam)
        member = ncjax.MLP(hidden=(3,), activation="tanh")
        recipe = ncjax.Recipe(
            member=member,
            n_members=members,
            rule="full",
            optimizer=OPTIMIZER,
            epochs=options.size(300, 10),
            batch_size=1,
        )
        for noise in options.size((0.0, 1.0, 2.0, 4.0), (0.0, 4.0)):
            x, y = ncjax.datasets.friedman(repeats * sum(ROWS), noise=noise, seed=0)
            result = ncjax.sweep(
                jax.random.key(0), recipe, x, y, gammas, folds=folds, checkpoint=options.folder(members, noise)
            )
            assert result.validation_loss is not None
            best = np.where(result.diverged, np.inf, result.validation_loss)[..., 0].argmin(0)  # one choice a repeat
            row = {"members": members, "noise": noise}
            for name, chosen in (("gamma", gammas[best]), ("lambda", LAMBDAS[best])):
                row |= {f"best_{name}": chosen.mean(), f"{name}_error": chosen.std(ddof=1) / repeats**0.5}
            test = result.test_loss[..., 0]
            rows.append(row | {"test_loss_ratio": test[best, np.arange(repeats)].mean() / test[0].mean()})
    table = pd.DataFrame(rows)

    figure, axes = panels(1, 2, sharey=True)
    for ax, (name, symbol) in zip(axes, (("gamma", "γ"), ("lambda", "λ")), strict=True):
        for i, (noise, part) in enumerate(table.groupby("noise")):
            look = {"capsize": 2, "label": f"noise s.d. {noise:g}"} | ncjax.plot.style(i)
            ax.errorbar(part.members, part[f"best_{name}"], part[f"{name}_error"], **look)
        ax.set_xscale("log", base=2)
        ax.set_xticks(table.members.unique(), table.members.unique())
        ax.set(xlabel="members, M", ylabel=f"best {symbol} on validation rows (± s.e.)", ylim=(0, 1))
    axes[0].legend(frameon=False)
    return Report(table, figure, as_text(table))
