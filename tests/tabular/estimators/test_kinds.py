"""Forests beside networks in the estimators' blend."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import ncjax
from ncjax.networks.catalogue import BUILT_IN
from ncjax.tabular.estimators.kinds import CAUTIOUS, FINE, SETTINGS, SMOOTH
from ncjax.tabular.estimators.kinds.deep_trees import DeepTrees
from ncjax.tabular.estimators.kinds.joint_trees import QUANTILES, JointTrees, columns_to_round, rounded_to_quantiles
from ncjax.tabular.estimators.kinds.networks import Networks, default_steps
from ncjax.tabular.estimators.kinds.setting import TableSize
from tests.tabular.helpers import NOISE, Z, regressor

pytestmark = pytest.mark.filterwarnings("ignore:on new ids")

SHOP = np.arange(4000) % 150
TABLE = pd.DataFrame({"a": Z[:, 0], "b": Z[:, 1], "shop": [f"s{i}" for i in SHOP]})
SIGNAL = 2.0 * ((Z[:, 0] > 0) & (Z[:, 1] > -0.5)) + Z[SHOP, 9]


@pytest.fixture(params=[DeepTrees, JointTrees])
def only_trees(request, monkeypatch):
    settings = tuple(each for each in SETTINGS if isinstance(each, request.param))
    monkeypatch.setattr("ncjax.tabular.estimators.kinds.SETTINGS", settings)
    return request.param


def test_trees_alone_learn_steps_and_many_categories(only_trees):
    y = SIGNAL + 0.5 * NOISE
    model = regressor().fit(TABLE[:2000], y[:2000])
    real = np.mean((model.predict(TABLE[2000:]) - y[2000:]) ** 2)
    assert real < 0.5  # the noise alone is 0.25, and without the shops it would be 1.25
    assert real < model.cv_loss_ < 0.7  # one fold's forest has fewer rows of each shop, and no row's own target
    assert model.path_.kind.tolist() == [only_trees.kind]


@pytest.mark.slow_after(2)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_trees_alone_give_probabilities(only_trees, n_classes, monkeypatch):
    logits = np.column_stack([0 * SIGNAL, 2 * SIGNAL - 1, Z[:, 1]])[:, :n_classes]
    y = (logits + np.random.default_rng(0).gumbel(size=logits.shape)).argmax(1)
    model = ncjax.NCClassifier(n_members=4, cv=3, random_state=0).fit(TABLE[:3000], y[:3000])
    found = model.predict_proba(TABLE[3000:])
    assert np.abs(found - special.softmax(logits[3000:], 1)).mean() < 0.15  # the classes' shares give 0.25 to 0.3
    assert_allclose(special.softmax(model.member_outputs(TABLE[3000:]).mean(0), 1), found, atol=1e-6)
    monkeypatch.setattr("ncjax.engines.native.engine.kernels", dict)
    assert_allclose(pickle.loads(pickle.dumps(model)).predict_proba(TABLE[3000:]), found, atol=1e-5)


@pytest.mark.parametrize(("loss", "statistic"), [("poisson", np.mean), ("squared_log", stats.gmean)])
def test_trees_alone_follow_the_loss_and_the_weights(only_trees, loss, statistic):
    group, weight = np.arange(900) % 2, np.random.default_rng(0).choice([1, 3], 900)
    y = np.where(weight == 1, 13.0, 2.0) * (1 + group)
    model = regressor(loss=loss).fit(group[:, None], y, sample_weight=weight)
    expected = [statistic(np.repeat(y[group == i], weight[group == i])) for i in (0, 1)]
    assert_allclose(model.predict([[0], [1]]), expected, rtol=0.06)


def test_rounding_keeps_few_values_and_moves_no_row_across_a_split_between_them():
    x = np.column_stack([np.exp(3 * Z[:, 0]), SHOP % QUANTILES, 3e38 * np.tanh(Z[:, 1])]).astype(np.float32)
    rounded = rounded_to_quantiles(x, columns_to_round(x), np.ones(len(x)), np.random.default_rng(0))
    assert_array_equal(rounded[:, 1], x[:, 1])
    for column in (0, 2):
        values = np.unique(rounded[:, column]).astype(float)
        assert len(values) == QUANTILES
        for split in (values[:-1] + values[1:]) / 2:
            assert_array_equal(rounded[:, column] > split, x[:, column] > split)


@pytest.mark.parametrize("threshold", [0.1, 2.2])  # in the middle, and above all but one row in seventy
def test_small_trees_find_a_sharp_threshold(threshold, monkeypatch):
    monkeypatch.setattr("ncjax.tabular.estimators.kinds.SETTINGS", SETTINGS[3:4])
    model = regressor(steps=None).fit(Z[:, :2], 1.0 * (Z[:, 0] > threshold))
    assert model.path_.kind.tolist() == ["small trees"]
    assert model.cv_loss_ < 0.001  # evenly spaced quantiles leave 0.0014 to 0.005


def test_many_categories_or_few_rows_shorten_the_networks_unless_steps_are_given(monkeypatch):
    def steps_of_networks(n_categories, n_rows=4000, member=None, **options):
        asked = []

        def note(setting, table, steps, *_):
            asked.append(steps)
            raise ncjax.DivergenceError

        monkeypatch.setattr(Networks, "fit", note)
        table = pd.DataFrame({"a": Z[:, 0], "shop": pd.Categorical(np.arange(4000) % n_categories)})
        with pytest.raises(ncjax.DivergenceError):
            ncjax.NCRegressor(member=member or ncjax.TabularMLP(), random_state=0, **options).fit(
                table[:n_rows], NOISE[:n_rows]
            )
        return asked

    assert steps_of_networks(100) == [200, 1000, 700]
    assert steps_of_networks(100, n_rows=1000) == [200, 700, 700]
    assert steps_of_networks(2500) == [200, 1000, 300]
    assert steps_of_networks(2500, member=ncjax.MLP()) == [200, 1000, 700]  # which sees only the commonest
    assert steps_of_networks(2500, steps=1000) == [200, 1000, 700]


def test_many_categories_on_a_large_table_keep_their_epochs_in_fewer_steps_on_larger_batches():
    def sized(setting, n_rows, n_categories):
        size = TableSize(n_rows, 1, n_categories, n_outputs=1, has_member=False, has_steps=False)
        return setting.for_table(size)

    def batches_and_epochs(setting, n_rows):
        return setting.batches_and_epochs(setting.steps_for(default_steps(n_rows), n_rows), n_rows)

    few, many = sized(FINE, 25_600, 100), sized(FINE, 25_600, 8000)
    assert few == FINE
    assert batches_and_epochs(few, 25_600) == (124, 17)
    assert batches_and_epochs(many, 25_600) == (58, 17)
    assert many.rate / few.rate == pytest.approx(124 / 58, rel=0.02)
    assert sized(FINE, 3000, 8000) == FINE
    assert sized(SMOOTH, 1500, 3000) == replace(SMOOTH, length=0.3)
    assert sized(FINE, 10**6, 10**5).rate == 3 * FINE.rate


@pytest.mark.parametrize(("n_categories", "is_larger"), [(100, False), (2500, True)])
def test_many_categories_give_the_networks_of_the_intervals_larger_batches(n_categories, is_larger, monkeypatch):
    asked = []
    monkeypatch.setattr(
        "ncjax.tabular.estimators.intervals.small_ensemble", lambda table, splits, setting: asked.append(setting)
    )
    a, y = np.random.default_rng(0).normal(size=(2, 9000))
    table = pd.DataFrame({"a": a, "shop": pd.Categorical(np.arange(9000) % n_categories)})
    regressor(member=ncjax.TabularMLP(), steps=5).fit(table, y)
    assert {setting.batch_size > CAUTIOUS.batch_size for setting in asked} == {is_larger}


def test_the_path_names_each_kind_and_a_given_member_is_alone():
    x, y = TABLE[:600], SIGNAL[:600]
    model = regressor(steps=100).fit(x, y)
    assert set(model.path_.kind) == {"networks", "deep trees", "small trees"}
    assert model.path_.share.sum() == pytest.approx(1)
    assert model.decompose(x, y).to_frame().value.iloc[-1] == pytest.approx(np.mean((model.predict(x) - y) ** 2))
    assert set(regressor(steps=10, member=ncjax.TabularMLP()).fit(x, y).path_.kind) == {"networks"}


def test_threads_change_no_tree(only_trees):
    one, two = (regressor(steps=100, n_jobs=n).fit(Z, SIGNAL).predict(Z[:50]) for n in (1, 2))
    assert_array_equal(one, two)


def test_a_checkpoint_keeps_the_forests(only_trees, tmp_path, monkeypatch):
    expected = regressor(steps=50).fit(TABLE[:400], SIGNAL[:400], checkpoint=tmp_path).predict(TABLE[:9])
    monkeypatch.setattr(only_trees, "grow", None)
    assert_array_equal(
        regressor(steps=50).fit(TABLE[:400], SIGNAL[:400], checkpoint=tmp_path).predict(TABLE[:9]), expected
    )


def test_a_kind_that_diverges_is_left_out(monkeypatch):
    def diverge(*_):
        raise ncjax.DivergenceError

    monkeypatch.setattr(DeepTrees, "fit", diverge)
    assert set(regressor(steps=10).fit(Z[:200], SIGNAL[:200]).path_.kind) == {"networks", "small trees"}


def test_a_kind_whose_network_could_not_be_loaded_again_is_refused(only_trees, monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        patch.delitem(BUILT_IN, "Forest")
        for checkpoint in (None, tmp_path):
            with pytest.raises(TypeError, match=f"'{only_trees.kind}'.* BUILT_IN"):
                regressor(steps=10).fit(Z[:200], SIGNAL[:200], checkpoint=checkpoint)
    mended = regressor(steps=10).fit(Z[:200], SIGNAL[:200], checkpoint=tmp_path)
    assert mended.path_.kind.tolist() == [only_trees.kind]
