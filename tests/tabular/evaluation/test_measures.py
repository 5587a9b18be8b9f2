from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from ncjax.tabular.columns.schema import describe_columns
from ncjax.tabular.columns.values import as_floats
from ncjax.tabular.estimators.decisions import Policy
from ncjax.tabular.estimators.summary import learn_baseline
from ncjax.tabular.evaluation import columns, measures
from ncjax.tabular.evaluation.measures import Predictions, Scores
from ncjax.tabular.evaluation.rows import Labelled, label_positions
from ncjax.tabular.evaluation.words import class_table, tone, verdict

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.normal(size=(600, 3)), columns=list("abc"))
NOISE = RNG.normal(size=600)


def of_values(y, f, weights=None, loss="squared", bounds=None, groups=None):
    y, f, headline = np.array(y, float), np.array(f, float), measures.LOSSES[loss][1]
    weights = np.ones(len(y)) if weights is None else np.array(weights, float)
    baseline = measures.constant_predictions(learn_baseline(y, weights, 0), headline, 0.8, len(y))
    groups = np.arange(len(y)) if groups is None else groups
    return Scores("y", y, weights, Predictions(f, bounds=bounds), baseline, headline, [], groups, Policy())


def of_classes(labels, p, shares, weights=None, **rule):
    policy = Policy(**{"positive": 1 if len(shares) == 2 else None} | rule)
    p, headline, classes = np.array(p), measures.LOSSES["cross_entropy"][1], list("xyz")[: len(shares)]
    weights = np.ones(len(p)) if weights is None else np.array(weights, float)
    model, baseline = (
        Predictions(p, policy.choose(p)),
        measures.constant_predictions({"shares": shares}, headline, 0, len(p)),
    )
    return Scores("y", np.array(labels), weights, model, baseline, headline, classes, np.arange(len(p)), policy)


@pytest.mark.parametrize(
    ("aim", "n_rows", "n_missed", "rows_a_group", "fails"),
    [
        (0.9, 1000, 140, 1, False),
        (0.9, 1000, 160, 1, True),
        (0.9, 1000, 200, 100, False),  # two groups of ten
        (0.9, 1000, 300, 100, True),
        (0.9, 30, 6, 1, False),
        (0.9, 10, 3, 1, True),
        (0.9, 6, 2, 1, False),
        (0.99, 1000, 25, 1, False),
        (0.99, 1000, 44, 1, True),
    ],
)
def test_intervals_fail_when_they_are_far_short(aim, n_rows, n_missed, rows_a_group, fails):
    rows = np.arange(n_rows)
    truth = 1.0 * (rows < n_missed)
    model = Predictions(np.zeros(n_rows), bounds=np.tile([-0.5, 0.5], (n_rows, 1)))
    scores = Scores("y", truth, np.ones(n_rows), model, model, None, [], rows // rows_a_group, Policy(), coverage=aim)
    assert scores.short_coverage() == (pytest.approx(1 - n_missed / n_rows) if fails else None)


def pairs(scores):
    return {name: (model, baseline) for name, model, baseline in scores.measures().itertuples()}


def test_worked_values_with_weights():
    found = of_values([1, 2, 7], [2, 2, 4], weights=[2, 1, 1], bounds=np.array([[0, 2], [3, 4], [3, 9]]))
    expected = {  # the baseline is 11 / 4
        "root_mean_squared_error": (2.75**0.5, 6.1875**0.5),
        "mean_absolute_error": (1.25, 2.125),
        "r_squared": (1 - 2.75 / 6.1875, 0),
        "percentage_error": ((2 + 3 / 7) / 4, (3.5 + 0.375 + 4.25 / 7) / 4),
        "interval_coverage": (0.75, 1),
        "interval_width": (2.75, 6),
    }
    assert pairs(found) == {name: pytest.approx(pair) for name, pair in expected.items()}
    assert of_values([1, 2, 7], [2, 2, 4], loss="absolute").baseline.values[0] == 2
    counts = of_values([0, 2], [0.5, 2], loss="poisson")
    assert pairs(counts)["poisson_deviance"] == pytest.approx((0.5, 2 * np.log(2)))


def test_worked_classes_of_which_one_is_absent():
    p = [[0.6, 0.3, 0.1], [0.3, 0.6, 0.1], [0.5, 0.4, 0.1], [0.4, 0.5, 0.1]]
    found = of_classes([0, 0, 0, 1], p, [0.25, 0.5, 0.25])
    expected = {
        "accuracy": (0.75, 0.25),
        "balanced_accuracy": (5 / 6, 0.5),
        "roc_auc": (2 / 3, 0.5),
        "average_precision": ((11 / 12 + 1 / 2) / 2, (3 / 4 + 1 / 4) / 2),
        "log_loss": (-np.log(0.6 * 0.3 * 0.5 * 0.5) / 4, 7 / 4 * np.log(2)),
    }
    assert pairs(found) == {name: pytest.approx(pair) for name, pair in expected.items()}
    assert class_table(found)[1:] == [
        ("x", "3", "66.7%", "100.0%"),
        ("y", "1", "100.0%", "50.0%"),
        ("z", "0", "-", "-"),
    ]


def test_the_verdict_tells_a_gain_from_luck_and_from_a_loss():
    y = [-1, 1] * 20
    assert (
        verdict(of_values(y, np.divide(y, 2)))
        == "The model beats the baseline: its root mean squared error is 50% lower."
    )
    assert "does not beat the baseline by more than chance" in verdict(of_values(y, [-1] + [0] * 39))
    assert "does not beat the baseline: its root mean squared error is 2, against 1" in verdict(
        of_values(y, np.negative(y))
    )


def test_recall_and_precision_follow_the_weights():
    found = of_classes([0, 0, 1], [[1, 0], [0, 1], [0, 1]], [0.5, 0.5], weights=[1, 9, 1]).by_class()
    assert found.to_dict("list") == {"rows": [2, 1], "recall": [0.1, 1], "precision": [1, 0.1]}


def test_rows_of_one_group_count_as_one_piece_of_evidence():
    y, f = np.repeat([-1, 1, -1, 1], 50), np.repeat([-1, 1, 0.2, -0.1], 50)
    assert of_values(y, f).beats_baseline()
    assert not of_values(y, f, groups=np.arange(200) // 50).beats_baseline()


def black_box(table, predict, y):
    features = describe_columns(table)
    rows = Labelled(as_floats(features, table, by_name=True), pd.DataFrame(y), np.ones(len(y)), np.arange(len(y)))
    return SimpleNamespace(features_=features, _predictions=lambda x: predict(x)[:, None]), rows


def giveaways(table, scores):
    model, rows = black_box(table, None, scores.truth)
    return [name for (name,) in columns.giveaways(model.features_, rows.values, scores)]


def test_an_effect_is_the_mean_prediction_at_each_value_of_a_column():
    days = pd.date_range("2020-01-01", periods=600)
    table = TABLE.assign(b=np.where(TABLE.b > 1, None, np.where(TABLE.b > 0, "up", "down")), c=days)[:150]
    model, rows = black_box(table, lambda x: x[:, 0] ** 2 + 3 * (x[:, 1] == 1) + x[:, 2], NOISE[:150])
    a, b, c = (columns.effect(model, rows, *columns.from_column(model, name))[0] for name in "abc")
    assert a.index[[0, -1]].tolist() == pytest.approx(table.a.quantile([0.02, 0.98]).tolist(), abs=0.2)
    assert (a - a.index**2).tolist() == pytest.approx([3 * (table.b == "up").mean() + rows.values[:, 2].mean()] * 25)
    assert b["up"] - b["down"] == pytest.approx(3)
    assert np.diff(c).tolist() == pytest.approx((c.index[1:] - c.index[:-1]).days.tolist())
    assert c.index.isin(days).all()


def of_events(p, happened, shares=(0.9, 0.1), **rest):
    return of_classes(happened, np.column_stack([1 - np.array(p), p]), shares, **rest)


def test_worked_thresholds_and_average_precision_with_weights():
    found = of_events([0.419, 0.3, 0.29, 0.1, 0.01], [1, 0, 1, 0, 0], weights=[1, 2, 1, 3, 3], threshold=0.05)
    expected = [[0.5, np.nan, 0, 0], [0.41, 1, 0.5, 0.1], [0.29, 0.5, 1, 0.4], [0.05, 2 / 7, 1, 0.7]]
    np.testing.assert_allclose(found.thresholds(1), expected)
    assert pairs(found)["average_precision"] == pytest.approx(((1 + 0.5) / 2, 0.2))


RARE = {"p": [0.4] * 50 + [0.01] * 150, "happened": [1] * 20 + [0] * 180}


def test_the_verdict_says_when_the_likeliest_label_misses_the_rare_class():
    assert tone(of_events(**RARE)) == "mixed"
    assert "never 'y', so it finds none of those rows. Choose a threshold: 0.4 finds 100.0%" in verdict(
        of_events(**RARE)
    )
    assert "with 'y' as the positive class" in verdict(of_events(**RARE, positive=0))
    assert "finds only 5.0% of the rows that are 'y'" in verdict(of_events([0.6, *RARE["p"][1:]], RARE["happened"]))
    assert tone(of_events(**RARE, threshold=0.3)) == "good"
    assert "At a threshold of 0.45, the label is never 'y'" in verdict(of_events(**RARE, threshold=0.45))
    three = of_classes([0, 1, 2], [[0.9, 0, 0.1], [0, 0.9, 0.1], [0.6, 0, 0.4]], [0.5, 0.4, 0.1])
    assert "never 'z'" in verdict(three)


def test_the_cost_stands_beside_that_of_the_best_constant_choice():
    found = of_events(**RARE, costs=np.array([[0, 1], [20, 0]]))
    assert pairs(found)["cost"] == pytest.approx((30 / 200, 180 / 200))
    assert verdict(found).endswith("Its choices cost 0.15 a row, against 0.9 for always choosing 'y'.")
    found = of_events(**RARE, costs=np.array([[0, 1], [1, 0]]))
    assert (pairs(found)["cost"], tone(found)) == (pytest.approx((0.1, 0.1)), "mixed")


def test_importance_is_the_rise_in_error_from_shuffling():
    y = (2 * TABLE.b + TABLE.a + NOISE).to_numpy()
    model, rows = black_box(TABLE, lambda x: x @ [1, 2, 0], y)
    found = columns.importances(model, rows, [of_values(y, TABLE @ [1, 2, 0])])
    # Shuffling a column whose coefficient is w adds 2w² to a squared error of 1.
    assert list(found.index) == ["b", "a", "c"]
    assert found.tolist() == pytest.approx([9**0.5 - 1, 3**0.5 - 1, 0], rel=0.15)


def test_a_column_that_gives_the_answer_away_is_named():
    price = np.exp(2 * TABLE.a + TABLE.b)
    assert giveaways(TABLE, of_values(price, price)) == []
    assert giveaways(TABLE.assign(tax=0.2 * price), of_values(price, price)) == ["tax"]
    left = (TABLE.a + TABLE.b > 1).to_numpy()
    leaks = TABLE.assign(cancelled=pd.to_datetime(TABLE.c.where(left), unit="D"), state=np.where(left, "gone", "here"))
    assert giveaways(leaks, of_classes(left * 1, np.eye(2)[left * 1], [0.5, 0.5])) == ["cancelled", "state"]


@pytest.mark.parametrize(
    ("classes", "labels"),
    [
        ([False, True], [1, 0]),
        (["FALSE", "TRUE"], [True, False]),
        (["0.0", "1.5"], ["1.50", "0"]),
        (["No", "Yes"], ["yes", "No"]),
        (["007", "7"], ["7", "007"]),
    ],
)
def test_a_label_is_known_however_its_format_spells_it(classes, labels):
    assert label_positions(classes, pd.Series(labels)).tolist() == [1, 0]


def test_a_label_that_could_be_two_classes_is_refused():
    with pytest.raises(ValueError, match="'07' in data row 2"):
        label_positions(["007", "7"], pd.Series(["7", "07"]))
