from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ncjax
from ncjax.engines import predict, sources
from tests.helpers import ADAM, KEY, TANH_MLP, assert_trees_close, regression

X, Y = regression(1000)
RECIPE = ncjax.Recipe(member=TANH_MLP, n_members=2, optimizer=ADAM, epochs=3, batch_size=16, shuffle=False)


@pytest.fixture(autouse=True)
def small_slabs(monkeypatch):
    monkeypatch.setattr(sources, "SLAB_VALUES", 600)
    monkeypatch.setattr(predict, "CHUNK_OUTPUTS", 1)


def mapped(tmp_path, array):
    np.save(tmp_path / "x.npy", array)
    return np.load(tmp_path / "x.npy", mmap_mode="r")


def test_a_file_and_a_source_of_batches_give_the_model_that_memory_does(tmp_path):
    weight, x = 1 + np.arange(1000) / 100, mapped(tmp_path, X)
    expected = ncjax.fit(KEY, RECIPE, X, Y, 0.5, sample_weight=weight)
    batches = [(X[i : i + 70], Y[i : i + 70], weight[i : i + 70]) for i in range(0, 1000, 70)]
    for found in (ncjax.fit(KEY, RECIPE, x, Y, 0.5, sample_weight=weight), ncjax.fit(KEY, RECIPE, batches, None, 0.5)):
        assert_trees_close((found.params, found.history), (expected.params, expected.history))
    assert_allclose(ncjax.predict(expected, x)[-9:], ncjax.predict(expected, X[-9:]), atol=1e-6)


def test_a_sorted_file_is_mixed(tmp_path):
    order = Y.argsort()
    found = ncjax.fit(KEY, replace(RECIPE, shuffle=True), mapped(tmp_path, X[order]), Y[order], 0.5)
    assert np.mean((ncjax.predict(found, X) - Y) ** 2) < 0.05


def test_bad_sources(tmp_path):
    with pytest.raises(ValueError, match="row 777, column 0"):
        ncjax.fit(KEY, RECIPE, mapped(tmp_path, np.where(np.arange(1000)[:, None] == 777, np.nan, X)), Y, 0.5)
    with pytest.raises(TypeError, match="generator"):
        ncjax.fit(KEY, RECIPE, ((X, Y) for _ in range(2)), None, 0.5)

    class Shrinking:
        size = 1000

        def __iter__(self):
            self.size -= 1
            yield X[: self.size], Y[: self.size]

    with pytest.raises(ValueError, match="999 rows at first"):
        ncjax.fit(KEY, RECIPE, Shrinking(), None, 0.5)
