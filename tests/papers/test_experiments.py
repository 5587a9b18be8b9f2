import pandas as pd
import pytest
from matplotlib.image import imread

from ncjax import cli
from ncjax.papers import EXPERIMENTS


def gentle_losses(table, rule):
    """At the four least strengths. At the longer steps of the others, rounding soon grows."""
    return table["mean"][(table.rule == rule) & (table.metric == "validation_loss")].tolist()[:4]


def is_stable_at_1_and_runs_away_by_2(table):
    """2003 §2.3, on both sets with inputs in [0, 1]."""
    error = table[table.scaling == "unit"].pivot(index="dataset", columns="gamma", values="error")
    return (error[1.0] < 1.1 * error[0.0]).all() and (error[2.0] > 2 * error[0.0]).all()


def best_gamma_falls_as_the_ensemble_grows(table):
    """2003 §2.3, without noise, by more than two standard errors."""
    two, four = table[table.noise == 0].sort_values("members").itertuples()
    return two.best_gamma - four.best_gamma > 2 * (two.gamma_error**2 + four.gamma_error**2) ** 0.5


def nc_is_competitive_with_bagging(table):
    """2003 §5."""
    error = table.set_index("method").error
    return error["NC"] < 1.02 * min(error["bagging"], error["independent"])


def medians_decompose_and_nc_raises_their_good_diversity(table):
    medians = table.dropna()
    good = medians.pivot(index=["problem", "corrupted", "arm"], columns="lambda", values="good")
    adds_up = (medians.error - (medians.member_error - medians.good + medians.bad)).abs().max() < 1e-5
    return len(good) == 8 and adds_up and (good[0.9] > good[0.0]).all()


def members_collude_at_strength_1(table):
    """Jeffares et al. 2023: the ensemble is sound, and its members are not."""
    small = table[table["shape"] == "16 small members"].set_index("lambda")
    return small.error.max() < 0.15 and small.member_error[1.0] > 3 * small.member_error[0.0]


CLAIMS = {
    "table1": lambda t: (
        list(t) == ["dataset", "gamma", "error", "standard_error", "runs", "paper_error"] and (t.error < 0.25).all()
    ),
    "bounds": lambda t: (t.lambda_upper - t.members / (t.members - 1)).abs().max() < 1e-12,
    "strength": lambda t: len(t.groupby(["dataset", "scaling"])) == 4 and is_stable_at_1_and_runs_away_by_2(t),
    "phoneme": lambda t: gentle_losses(t, "liu") == pytest.approx(gentle_losses(t, "target"), rel=1e-3),
    "covariance": lambda t: t.ambiguity.is_monotonic_increasing and (t.gap > 0).all(),
    "best-strength": lambda t: len(t) == 4 and best_gamma_falls_as_the_ensemble_grows(t),
    "single-network": lambda t: t.weight_gap_at_m_times_rate.max() < 1e-12 < 0.01 < t.weight_gap_at_same_rate.min(),
    "stability": lambda t: set(t[t.diverged > 0].output) == {"linear"} and t[t.diverged > 0]["lambda"].min() > 1,
    "family": lambda t: nc_is_competitive_with_bagging(t) and (t.error < 0.25).all(),
    "combiners": medians_decompose_and_nc_raises_their_good_diversity,
    "deep": members_collude_at_strength_1,
    "active-learning": lambda t: t.difference[0] == 0 != t.difference[1],
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name in ("combiners", "deep"))) for name in EXPERIMENTS]
)
def test_a_quick_run_writes_its_table_and_figure(name, tmp_path):
    assert cli.run(["reproduce", name, "--quick", "--out", str(tmp_path)]) == 0
    assert CLAIMS[name](pd.read_csv(tmp_path / f"{name}.csv"))
    assert imread(tmp_path / f"{name}.png").std() > 0.05
