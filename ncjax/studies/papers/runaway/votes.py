"""Past λ = 1, members with outputs in [0, 1] turn into votes, and their mean shrinks toward ½."""

import itertools

import jax
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

import ncjax
from ncjax.studies.papers.common import Findings, Options, raised

LEVELS = np.linspace(0, 1, 11)  # the outputs that the search tries for each member
STRENGTHS = np.arange(1.005, 2.1, 0.01)  # between the round numbers, at which two minima tie
OPTIMIZER = ncjax.adamw(0.03, weight_decay=0)


def search(n_members: int) -> dict[str, float]:
    """What the outputs with the least joint loss are like, by trying them all at one row, for many λ and P(1)."""
    f = np.array(list(itertools.combinations_with_replacement(LEVELS, n_members))).T
    p = np.linspace(0.5, 1, 201)  # as a target, P(1) changes the expected loss only by a constant
    outputs, targets = np.broadcast_arrays(f[:, None], p[:, None])
    at_0, at_1 = (np.asarray(ncjax.joint_loss(outputs, targets[0], lam)) for lam in (0.0, 1.0))
    best = np.array([f[:, ((1 - lam) * at_0 + lam * at_1).argmin(1)] for lam in STRENGTHS])  # (λ, members, p)
    between = ((best > 0) & (best < 1)).sum(1).max(1)
    return {
        "members": n_members,
        "most_between": int(np.max(between)),
        "none_between_from": STRENGTHS[between == 0].min(),
        "wrong_side_from": np.min(STRENGTHS[best[:, :, -1].min(1) < 1]),
        "lambda_upper": ncjax.lambda_upper(n_members),
    }


def run(options: Options, ax: Axes) -> tuple[pd.DataFrame, Findings]:
    """Search for the best outputs, and train members to see whether they find them."""
    searched = pd.DataFrame(map(search, options.size((2, 3, 4), (3,))))
    p = np.linspace(0, 1, 201)
    rows = []
    x = 8 * (p[:, None] - 0.5)
    member = ncjax.MLP((5,), "tanh", "sigmoid")
    recipe = raised(ncjax.Recipe(member=member, n_members=16, optimizer=OPTIMIZER, epochs=options.size(1000, 200)), 201)
    for i, lam in enumerate((0.0, 1.25, 1.5, 2.0)):
        f = np.asarray(ncjax.member_outputs(ncjax.fit(jax.random.key(0), recipe, x, p, lam, progress=False), x))
        row = {"lambda": lam, "slope": np.polyfit(p, f.mean(0), 1)[0], "derived_slope": 1 / max(lam, 1)}
        rows.append(row | {"share_of_votes": np.mean(abs(f - 0.5) > 0.45)})
        ax.plot(p, 0.5 + (p - 0.5) * row["derived_slope"], color="0.75", linewidth=0.8)
        ax.plot(p, f.mean(0), **ncjax.plot.style(i, markevery=25, label=f"λ = {lam:g}"))
    ax.set(xlabel="P(1)", ylabel="the mean of 16 members", title="votes, beside ½ + (P(1) − ½)/λ")
    ax.legend(frameon=False)
    findings = {
        "Outputs in [0, 1] at one row: those with the least joint loss, by search.": searched,
        "Trained members: their mean's slope against P(1), and the outputs within 0.05 of 0 or 1.": pd.DataFrame(rows),
    }
    return pd.concat(findings.values()), findings
