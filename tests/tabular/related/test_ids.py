"""Rows of customers that training saw, and of those that it never did."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import ncjax
from ncjax.tabular.columns.schema import describe_columns
from ncjax.tabular.columns.values import as_floats
from ncjax.tabular.related.ids import Id, find_ids
from tests.tabular.helpers import NOISE, T, Z, covered, error, regressor

pytestmark = pytest.mark.filterwarnings("ignore:these rows are unlike")

CUSTOMER = np.r_[np.arange(2400) % 150, 150 + np.arange(1600) // 2]
TRAIN, KNOWN, NEW = slice(1200), slice(1200, 2400), slice(2400, None)
EFFECT = 2 * Z[CUSTOMER, 9]
X = pd.DataFrame({"a": Z[:, 0], "b": Z[:, 1]})
Y = Z[:, 0] + EFFECT + NOISE  # the least loss is 1 for a known customer, and 5 for a new one
AGE = np.round(45 + 12 * Z[CUSTOMER, 8])


def ids_of(table, y=Y):
    features = describe_columns(table[TRAIN])
    return find_ids(
        features, as_floats(features, table[TRAIN], by_name=False), y[TRAIN, None] if y.dtype == float else y[TRAIN]
    )


@pytest.mark.filterwarnings("ignore:.*new ids in column")
def test_a_kept_column_of_whole_numbers_stays_numbers():
    model = regressor(steps=20, keep=("who",)).fit(X.assign(who=CUSTOMER)[TRAIN], Y[TRAIN])
    assert model.features_[2].kind == "number"


def test_ids_that_floats_would_merge_stay_apart():
    table = X.assign(who=15 * 10**17 + CUSTOMER)
    for dtype in "int64", "Int64", object:
        features = describe_columns(table[TRAIN].astype({"who": dtype}))
        assert_array_equal(as_floats(features, table[KNOWN], by_name=True)[:, 2], CUSTOMER[KNOWN])
    for codes, dtype in (table, float), (table, object), (-table, "category"):
        with pytest.raises(ValueError, match="'who' needs integers or text"):
            as_floats(describe_columns(codes[TRAIN]), codes.astype(float).astype({"who": dtype}), by_name=True)
    assert describe_columns(table, keep=("who",))[2].kind == "number"
    assert [found.name for found in ids_of(table)] == ["who"]


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("column", [1000 + CUSTOMER, [f"C{i}" for i in CUSTOMER]], ids=["numbers", "text"])
def test_known_and_new_customers_each_get_their_own_loss_and_bounds(column, tmp_path):
    x = X.assign(who=column)
    with pytest.warns(UserWarning, match="new ids in column 'who' the loss is about.*groups="):
        model = regressor(cv=5).fit(x[TRAIN], Y[TRAIN])
    assert model.new_rows_[["column", "kind"]].to_numpy().tolist() == [["who", "new ids"]]
    assert error(model, x[KNOWN], Y[KNOWN]) < 1.35
    assert error(model, x[NEW], Y[NEW]) < 5.5
    assert model.cv_loss_ == pytest.approx(error(model, x[KNOWN], Y[KNOWN]), rel=0.2)
    assert model.new_rows_.loss[0] == pytest.approx(error(model, x[NEW], Y[NEW]), rel=0.25)
    for rows in (KNOWN, NEW):
        assert covered(model, x[rows], Y[rows]).mean() == pytest.approx(0.9, abs=0.05)
    ncjax.save(model, tmp_path / "m")
    mixed = x[2395:2405]
    for again in (ncjax.load(tmp_path / "m"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(again.predict_interval(mixed.astype({"who": str})), model.predict_interval(mixed))
        assert again.new_rows_.equals(model.new_rows_)


def test_customers_are_known_by_their_own_measurements_too():
    x = X.assign(height=Z[CUSTOMER, 7], weight=Z[CUSTOMER, 6])
    with pytest.warns(UserWarning, match="new ids in column 'height'"):
        model = regressor().fit(x[TRAIN], Y[TRAIN])
    assert covered(model, x[NEW], Y[NEW]).mean() > 0.8


def test_a_classifier_gives_both_losses():
    x, y = X.assign(who=CUSTOMER), Y > 0
    with pytest.warns(UserWarning, match="new ids in column 'who'"):
        model = ncjax.NCClassifier(n_members=4, steps=400, random_state=0).fit(x[TRAIN], y[TRAIN])
    real = -np.log(model.predict_proba(x[NEW])[np.arange(1600), 1 * y[NEW]]).mean()
    assert 1.3 * model.cv_loss_ < model.new_rows_.loss[0] == pytest.approx(real, rel=0.15)


def test_an_id_is_found_behind_an_interaction_that_dwarfs_it():
    x, y = X.assign(who=[f"C{i}" for i in CUSTOMER]), 6 * Z[:, 0] * Z[:, 1] + EFFECT / 2 + 0.1 * NOISE
    assert not ids_of(x, y)
    with pytest.warns(UserWarning, match="new ids in column 'who'"):
        regressor(steps=1000).fit(x[:2400], y[:2400])


def test_an_id_is_told_from_what_it_fixes_and_from_what_holds_it():
    assert ids_of(X.assign(age=AGE, income=np.round(3e4 + 1e4 * Z[CUSTOMER, 7]), n=CUSTOMER)) == [Id("n", True)]
    assert ids_of(X.assign(n=CUSTOMER), Y + CUSTOMER / 10) == [Id("n", False)]  # a quantity as well
    shop = np.random.default_rng(0).permutation(30)[CUSTOMER % 30]
    assert ids_of(X.assign(shop=shop, n=CUSTOMER), Y + 5 * Z[shop, 5]) == [Id("n", True), Id("shop", True)]


@pytest.mark.parametrize(
    "effect", [lambda n: 0 * n, lambda n: n / 5, lambda n: np.sin(n / 4), lambda n: 5.0 * (n == 40)]
)
def test_a_quantity_is_no_id_whatever_it_is_called(effect):
    number = np.round(45 + 12 * Z[:, 8])
    assert not ids_of(X.assign(customer_id=number), effect(number) + T + 0.1 * NOISE)


def test_a_table_without_ids_or_dates_has_no_second_check_and_nor_have_folds_of_whole_ids(monkeypatch):
    monkeypatch.delattr("ncjax.tabular.estimators.new_rows.small_ensemble")
    assert regressor(steps=20).fit(X.assign(age=np.round(10 * Z[:, 3]))[TRAIN], Y[TRAIN]).new_rows_.empty
    with warnings.catch_warnings(action="error"):
        model = regressor(steps=20).fit(X.assign(who=CUSTOMER)[TRAIN], Y[TRAIN], groups=CUSTOMER[TRAIN])
    assert model.new_rows_.empty


def test_a_dozen_sites_are_ids_if_they_decide_much_of_the_target():
    site = np.arange(4000) % 12
    assert ids_of(X.assign(site=site), Z[:, 0] + 3 * Z[site, 9] + NOISE) == [Id("site", True)]
    assert not ids_of(X.assign(site=site), Z[:, 0] + 0.3 * Z[site, 9] + NOISE)
    assert not ids_of(X.assign(site=site), np.zeros(4000, int))  # as where weights leave one class
