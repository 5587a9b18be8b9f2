import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread

from ncjax import cli
from ncjax.studies.papers import EXPERIMENTS, table1
from ncjax.studies.papers.common import Options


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


def error_runs_away_as_derived(table):
    """The threshold falls as 1/epochs, votes shrink by 1/λ, raising λ escapes the trap, and none is below the floor."""
    linear, votes, trap, race = (table[table.part == part] for part in ("linear", "votes", "trap", "race"))
    searched, trained = votes.dropna(subset="members"), votes.dropna(subset="slope")
    assert np.ptp(linear.excess_times_time) < 0.2 * linear.excess_times_time.mean()
    assert (searched.most_between == 1).all()
    assert np.allclose(searched[["none_between_from", "wrong_side_from"]], 1.5, atol=0.01)  # M/(M − 1) for three
    assert np.allclose(trained.slope, 1 / np.maximum(trained["lambda"], 1), atol=0.08)
    errors = trap[(trap["lambda"] == 1.9) & (trap.scaling == "unit")].pivot(index="problem", columns="schedule")
    assert np.allclose(errors.test_loss.constant, 0.25, atol=0.005)
    assert (errors.error_rate.raised < errors.error_rate.constant / 2).all()
    return len(race) == 10 and (race.runs_away_at > race.floor).all()


def resampling_raises_diversity_and_helps_members_that_overfit(table):
    plain = table[(table.members == "large") & (table.strength == 0)].groupby("resample")[["error", "diversity"]].mean()
    assert np.allclose(table.error, table.bias + table.variance - table.diversity, atol=1e-5)
    assert plain.diversity["bootstrap"] > 1.5 * plain.diversity["all rows"]
    return plain.error["bootstrap"] < 0.9 * plain.error["all rows"]


def members_part_only_on_unlabelled_rows_that_conflict(table):
    chosen = table.dropna().groupby(["arm", "mu"]).chosen_member.mean()
    return chosen["conflicting", 0.3] > 0.95 and chosen.drop(("conflicting", 0.3)).max() < 0.87


CLAIMS = {
    "table1": lambda t: list(t) == ["dataset", "gamma", "error", "standard_error", "runs", "paper_error"],
    "bounds": lambda t: (t.lambda_upper - t.members / (t.members - 1)).abs().max() < 1e-12,
    "strength": lambda t: len(t.groupby(["dataset", "scaling"])) == 4 and is_stable_at_1_and_runs_away_by_2(t),
    "phoneme": lambda t: gentle_losses(t, "liu") == pytest.approx(gentle_losses(t, "target"), rel=1e-3),
    "covariance": lambda t: t.ambiguity.is_monotonic_increasing and (t.gap > 0).all(),
    "best-strength": lambda t: len(t) == 4 and best_gamma_falls_as_the_ensemble_grows(t),
    "single-network": lambda t: t.weight_gap_at_m_times_rate.max() < 1e-12 < 0.01 < t.weight_gap_at_same_rate.min(),
    "stability": lambda t: set(t[t.diverged > 0].output) == {"linear"} and t[t.diverged > 0]["lambda"].min() > 1,
    "runaway": error_runs_away_as_derived,
    "family": nc_is_competitive_with_bagging,
    "combiners": medians_decompose_and_nc_raises_their_good_diversity,
    "resampling": resampling_raises_diversity_and_helps_members_that_overfit,
    "unlabelled": members_part_only_on_unlabelled_rows_that_conflict,
    "deep": members_collude_at_strength_1,
    "active-learning": lambda t: t.difference[0] == 0 != t.difference[1],
}


@pytest.mark.slow_after(3)
@pytest.mark.parametrize("name", EXPERIMENTS)
def test_a_quick_run_writes_its_table_and_figure(name, tmp_path):
    assert cli.run(["reproduce", name, "--quick", "--out", str(tmp_path)]) == 0
    assert CLAIMS[name](pd.read_csv(tmp_path / f"{name}.csv"))
    assert imread(tmp_path / f"{name}.png").std() > 0.05


def standard_errors_from_the_paper(dataset, scaling, n_strengths):
    """Our Table 1 less the published one, over the standard error of that difference."""
    published, their_errors = {  # typed again from the paper
        "breast_cancer": ([0.0408, 0.0410, 0.0383], [0.0006, 0.0007, 0.0009]),
        "heart": ([0.2022, 0.1995, 0.1802], [0.0028, 0.0027, 0.0020]),
    }[dataset]
    ours = table1.protocol(dataset, [0, 0.5, 1][:n_strengths], scaling, Options()).intervals("error_rate")
    assert (ours.runs == 200).all()
    return list((ours["mean"] - published[:n_strengths]) / np.hypot(ours.standard_error, their_errors[:n_strengths]))


@pytest.mark.slow
def test_table_1_matches_the_paper_within_two_standard_errors_but_for_one_cell():
    """The paper gives no scaling. Each set matches under one, except that at γ = 1 we do better on breast cancer."""
    *matching, better = standard_errors_from_the_paper("breast_cancer", "standard", 3)
    assert matching + standard_errors_from_the_paper("heart", "unit", 3) == pytest.approx([0] * 5, abs=2)
    assert -3.5 < better < -2


@pytest.mark.slow
@pytest.mark.parametrize(("dataset", "scaling"), [("breast_cancer", "unit"), ("heart", "standard")])
def test_under_the_other_scaling_our_error_without_nc_is_below_the_papers(dataset, scaling):
    assert standard_errors_from_the_paper(dataset, scaling, 1)[0] < -2
