"""A loss, a combiner, a network and an engine from outside the package."""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import ncjax
from ncjax.engines import choice
from ncjax.engines.compiled import Single
from tests.helpers import ADAM, KEY, SGD, TANH_MLP, assert_trees_close, regression

X, Y = regression(200)
RECIPE = ncjax.Recipe(member=TANH_MLP, n_members=3, optimizer=ADAM, epochs=40)
LEVELS = np.array([0.1, 0.9], np.float32)


class Pinball(ncjax.Loss):
    """Two quantiles of each target, so outputs are not shaped like the targets."""

    def output_shape(self, d, n_classes):
        return (*d.shape, 2)

    def invalid_targets(self, d, n_classes):
        return abs(d) > 100, "values within ±100"


def pinball(f, d):
    error = d[..., None] - f
    return (error * (jnp.broadcast_to(LEVELS, f.shape) - (error < 0))).sum(-1)


def test_a_loss(tmp_path):
    recipe = replace(RECIPE, loss=Pinball(pinball))
    model = ncjax.fit(KEY, recipe, X, Y, 0.5, checkpoint=tmp_path / "work")
    ncjax.save(model, tmp_path / "m")
    assert_allclose(
        (Y[:, None] < ncjax.predict(ncjax.load(tmp_path / "m", loss=recipe.loss), X)).mean(0), LEVELS, atol=0.08
    )
    assert ncjax.sweep(KEY, recipe, X, Y, [0.5], folds=2).test_loss.max() < 0.1
    with pytest.raises(ValueError, match=r"within ±100; got 200\.0 at row 0"):
        ncjax.fit(KEY, recipe, X, np.full(200, 200.0), 0.5)


def test_a_combiner(tmp_path):
    highest = ncjax.Combiner(lambda f: f.max(0))
    model = ncjax.fit(KEY, replace(RECIPE, combiner=highest), X, Y, 1.0, validation=(X, Y))
    ncjax.save(model, tmp_path / "m")
    f = np.asarray(ncjax.member_outputs(model, X))
    assert_allclose(ncjax.predict(ncjax.load(tmp_path / "m", combiner=highest), X), f.max(0), atol=1e-6)
    assert model.history.validation_ensemble_error[-1] == pytest.approx(np.mean((f.max(0) - Y) ** 2), rel=1e-4)
    assert np.mean((f.max(0) - Y) ** 2) < 0.03 < np.mean((f.mean(0) - Y) ** 2)
    with pytest.raises(ValueError, match="combiner="):
        ncjax.load(tmp_path / "m")
    with pytest.raises(ValueError, match=r"must take \(f, weights\)"):
        ncjax.predict(replace(model, weights=np.ones(3) / 3), X)


@dataclass(frozen=True)
class Offsets:
    """One linear map for all, and an offset for each member."""

    def init(self, key, x, n_members, n_outputs):
        offsets = jax.random.normal(key, (n_members, 1, n_outputs))
        return ncjax.Variables(params=offsets, shared_params=jnp.zeros((x.shape[1], n_outputs)))

    def apply(self, variables, x, *, key, train):
        return (x @ variables.shared_params)[None] + variables.params, variables


def test_a_network(tmp_path):
    recipe = ncjax.Recipe(network=Offsets(), n_members=3, optimizer=SGD, epochs=5, batch_size=None)
    offsets, slope = np.array(ncjax.init(KEY, recipe, X, Y).params)[:, 0], np.zeros(3)
    for _ in range(5):
        f = X @ slope + offsets
        signal = f - Y - 0.5 * (f - f.mean(0))
        offsets, slope = offsets - 0.1 * signal.mean(1, keepdims=True), slope - 0.1 * signal.mean(0) @ X / 200
    ncjax.save(ncjax.fit(KEY, recipe, X, Y, 0.5), tmp_path / "m")
    model = ncjax.load(tmp_path / "m", network=Offsets())
    assert_trees_close((model.params[:, 0], model.shared_params[:, 0]), (offsets, slope))
    assert ncjax.sweep(KEY, replace(recipe, epochs=50), X, Y, [0.5], folds=2).test_loss.max() < 0.15


class BatchByBatch(Single):
    name = "batch by batch"

    def train(self, work, block, data, budget, until):
        return super().train(work, block, data, np.int32(1), until)


def test_an_engine(monkeypatch):
    def sweep(engine):
        return ncjax.sweep(KEY, replace(RECIPE, epochs=3), X, Y, [0, 0.5], folds=2, engine=engine)

    assert_allclose(sweep(BatchByBatch()).test_loss, sweep("vmap").test_loss, rtol=1e-4)
    monkeypatch.setattr(choice, "ENGINES", {BatchByBatch(): lambda work: True} | choice.ENGINES)
    assert sweep("auto").engine == ncjax.fit(KEY, replace(RECIPE, epochs=3), X, Y, 0.5).engine == "batch by batch"
