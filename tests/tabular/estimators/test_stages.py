"""Each stage of a fit is checkpointed, and the table is encoded once for each set of rows."""

import shutil

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import ncjax
from ncjax.tabular.columns.encoder import Encoder
from ncjax.tabular.estimators import stages

pytestmark = pytest.mark.filterwarnings("ignore:on new ids|on later dates|these rows are unlike")

RNG = np.random.default_rng(0)
SHOP = np.arange(400) % 40
TABLE = pd.DataFrame({"a": RNG.normal(size=400), "shop": SHOP, "when": pd.date_range("2024", periods=400)})
Y = np.maximum(0, TABLE.a + 3 * RNG.normal(size=40)[SHOP] + np.arange(400) / 100)  # with a spike at 0
NEW = TABLE[::10].assign(shop=lambda table: table.shop + 20, when=pd.Timestamp("2025-06-01"))
WORK = ("make_plan", "train_settings", "fit_blend", "measure_blend", "fit_intervals", "run_checks", "train_on")


def fit(checkpoint=None, **changes):
    arguments = {"n_members": 2, "steps": 60, "cv": 3, "random_state": 0, "refit": True} | changes
    return ncjax.NCRegressor(**arguments).fit(TABLE, Y, checkpoint=checkpoint)


def assert_same(model, expected):
    assert_array_equal(model.predict_interval(NEW), expected.predict_interval(NEW))
    assert_array_equal(model.oof_predictions_, expected.oof_predictions_)
    pd.testing.assert_frame_equal(model.path_, expected.path_)
    pd.testing.assert_frame_equal(model.new_rows_, expected.new_rows_)


@pytest.fixture(scope="module")
def unbroken():
    model = fit()
    assert (len(model.id_intervals_), len(model.trends_), model.intervals_[0].spike) == (1, 1, 0)
    return model


def interrupt(*_):
    raise KeyboardInterrupt


def test_a_fit_that_is_interrupted_in_every_stage_does_none_twice(unbroken, tmp_path, monkeypatch):
    for name in WORK:
        with monkeypatch.context() as patch:
            patch.setattr(stages, name, interrupt)
            with pytest.raises(KeyboardInterrupt):
                fit(tmp_path)
        if name == "train_settings":
            monkeypatch.setattr(stages, "make_plan", None)
        elif name == "measure_blend":
            monkeypatch.setattr(stages, "fit_blend", None)
    assert_same(fit(tmp_path), unbroken)

    for name in ("measure_blend", "fit_intervals", "run_checks"):
        monkeypatch.setattr(stages, name, None)
    monkeypatch.setattr("ncjax.engines.native.engine.Native.train", None)
    monkeypatch.setattr("ncjax.engines.compiled.Compiled.train", None)
    monkeypatch.setattr("ncjax.tabular.estimators.kinds.trees.Trees.fit", None)
    assert_same(fit(tmp_path), unbroken)


def test_later_stages_are_done_again_if_the_settings_were_trained_otherwise(tmp_path):
    fit(tmp_path, refit=False, member=ncjax.TabularMLP((2,)))
    for folder in tmp_path.glob("setting-*"):
        shutil.rmtree(folder)
    other = {"refit": False, "member": ncjax.TabularMLP((3,))}
    assert_same(fit(tmp_path, **other), fit(**other))


def test_a_resumed_fit_says_again_which_columns_it_did_not_try(tmp_path, monkeypatch):
    monkeypatch.setattr("ncjax.tabular.estimators.new_rows.MOST_COLUMNS", 0)
    for _ in range(2):
        with pytest.warns(UserWarning, match="are tried in .*but not in"):
            fit(tmp_path)


def test_no_set_of_rows_is_encoded_twice(monkeypatch):
    fitted = []
    fit_encoder = Encoder.fit
    monkeypatch.setattr(Encoder, "fit", lambda self, x: fitted.append(x.tobytes()) or fit_encoder(self, x))
    fit()
    # The table; the rows of the intervals; four trials each of dates and ids; and the rows of the ids' intervals.
    assert len(set(fitted)) == len(fitted) == 1 + 1 + 4 + 4 + 1
