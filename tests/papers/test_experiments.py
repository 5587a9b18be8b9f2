import pandas as pd
import pytest
from matplotlib.image import imread

from ncjax import cli
from ncjax.papers import EXPERIMENTS


def gentle_losses(table, rule):
    """At the four least strengths. At the longer steps of the others, rounding soon grows."""
    return table["mean"][(table.rule == rule) & (table.metric == "validation_loss")].tolist()[:4]


CLAIMS = {
    "table1": lambda t: (
        list(t) == ["dataset", "gamma", "error", "standard_error", "runs", "paper_error"] and (t.error < 0.25).all()
    ),
    "bounds": lambda t: (t.lambda_upper - t.members / (t.members - 1)).abs().max() < 1e-12,
    "strength": lambda t: len(t.groupby(["dataset", "scaling"])) == 4 and (t.low <= t.error).all(),
    "phoneme": lambda t: gentle_losses(t, "liu") == pytest.approx(gentle_losses(t, "target"), rel=1e-3),
    "covariance": lambda t: t.ambiguity.is_monotonic_increasing and (t.gap > 0).all(),
    "best-strength": lambda t: len(t) == 4 and (t.best_gamma <= t.best_lambda + 1e-6).all(),
    "single-network": lambda t: t.weight_gap_at_m_times_rate.max() < 1e-12 < 0.01 < t.weight_gap_at_same_rate.min(),
    "stability": lambda t: set(t[t.diverged > 0].output) == {"linear"} and t[t.diverged > 0]["lambda"].min() > 1,
    "family": lambda t: t.ratio[0] == 1 and (t.error < 0.25).all(),
    "active-learning": lambda t: t.difference[0] == 0 != t.difference[1],
}


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_a_quick_run_writes_its_table_and_figure(name, tmp_path):
    assert cli.run(["reproduce", name, "--quick", "--out", str(tmp_path)]) == 0
    assert CLAIMS[name](pd.read_csv(tmp_path / f"{name}.csv"))
    assert imread(tmp_path / f"{name}.png").std() > 0.05
