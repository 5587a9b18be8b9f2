from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import ncjax
from ncjax.tabular.estimators.decisions import cost_matrix, positive_class
from tests.tabular.helpers import NOISE, Z


def test_costs_choose_the_class_of_least_expected_cost():
    y = np.array(["low", "mid", "high"])[np.digitize(Z[:300, 0] + NOISE[:300], [0, 1.5])]
    model = ncjax.NCClassifier(n_members=4, steps=100, cv=3, strength=0.5, random_state=0).fit(Z[:300, :3], y)
    costs = {
        "low": {"low": 0, "mid": 1, "high": 2},
        "mid": {"low": 3, "mid": 0, "high": 1},
        "high": {"low": 20, "mid": 5, "high": -1},
    }
    expected = [
        min(costs, key=lambda chosen: sum(p * costs[true][chosen] for true, p in zip(model.classes_, row, strict=True)))
        for row in model.predict_proba(Z[:99, :3])
    ]
    assert model.predict(Z[:99, :3], costs=costs).tolist() == expected != model.predict(Z[:99, :3]).tolist()
    by_column = pd.DataFrame(costs).rename_axis(columns="true")
    for frame in (by_column, by_column.T):
        assert model.predict(Z[:99, :3], costs=frame).tolist() == expected


def test_a_right_choice_is_free_and_labels_match_by_meaning():
    frame = pd.DataFrame({"bad": {"good": 5}, "good": {"bad": 1}}).rename_axis(columns="true")
    assert cost_matrix(["bad", "good"], frame).tolist() == [[0, 5], [1, 0]]
    assert cost_matrix([False, True], {"true": {0: 9}, 0: {1: np.int8(2)}}).tolist() == [[0, 2], [9, 0]]


@pytest.mark.parametrize(
    ("costs", "message"),
    [
        ({"a": {"b": 1}, "c": {"a": 1}}, "'c' is not among the model's classes: 'a', 'b'"),
        ({"a": {"b": 1}, "b": {"a": 1}, "c": {}}, "'c' is not among"),
        ({"a": {"c": 1}, "b": {"a": 1}}, "'c' is not among"),
        *[({"a": {"b": bad}, "b": {"a": 1}}, "finite number") for bad in ("5", None, np.nan, np.inf, True, [1], 1j)],
        (
            pd.DataFrame({"a": [0, 1], "b": [pd.NA, 0]}, pd.Index(["a", "b"], name="true")),
            "choosing 'b' when the truth is 'a' must be",
        ),
        (pd.DataFrame([[0, 1], [1, 0]], pd.Index(["a", "a"], name="true"), ["a", "b"]), "given twice"),
        (pd.DataFrame({"a": {"a": 0, "b": 1}, "b": {"a": 5, "b": 0}}), "rows or as its columns.*index='true'"),
        ({"a": {"b": 1}}, "choosing 'a' when the truth is 'b' has none"),
        ({"a": 1, "b": 5}, "mapping of mappings"),
        ([[0, 1], [1, 0]], "mapping of mappings"),
    ],
)
def test_bad_costs_are_refused(costs, message):
    with pytest.raises(ValueError, match=message):
        cost_matrix(["a", "b"], costs)


@pytest.mark.parametrize(
    ("classes", "first_share", "positive"),
    [
        *[(pair, 0.1, 1) for pair in ([0, 1], [-1.0, 1.0], [False, True], ["FALSE", "TRUE"], ["N", "Y"], ["f", "t"])],
        (["Yes", "no"], 0.9, 0),
        (["left", "stayed"], 0.1, 0),
        (["fine", "fraud"], 0.9, 1),
        ([1, 2], 0.7, 1),
        (["a", "b"], 0.5, 1),
    ],
)
def test_the_positive_class_is_the_natural_one_or_else_the_rarer(classes, first_share, positive):
    model = SimpleNamespace(classes_=np.array(classes), baselines_=[{"shares": [first_share, 1 - first_share]}])
    assert positive_class(model) == positive
