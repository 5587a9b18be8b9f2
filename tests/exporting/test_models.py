"""An exported `Model` gives what `predict` gives."""

from dataclasses import replace

import flax.linen as nn
import jax
import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose
from sklearn.ensemble import ExtraTreesRegressor, RandomForestClassifier, RandomForestRegressor

import ncjax
from ncjax import MLP, Recipe, Shared, TabularMLP
from ncjax.exporting import networks
from ncjax.networks.catalogue import BUILT_IN
from ncjax.networks.forest import Forest
from ncjax.networks.masked import Masked
from ncjax.networks.mlp import ACTIVATIONS
from ncjax.theory.losses import LOSSES
from ncjax.training.model import usable_model
from tests.helpers import FIXTURES, KEY, regression

X, Y = regression(60)
X[:, 2] = np.arange(60) % 4
NEW = np.column_stack([regression(30, seed=1)[0][:, :2] * 2, np.arange(30) % 6 - 1])
TABULAR = TabularMLP((3, 2)).for_rows(X, categories=[2], ramps=4)
RNG = np.random.default_rng(0)


@pytest.fixture
def run(tmp_path):
    def run(model, x):
        ncjax.export(model, tmp_path / "model.onnx")
        return onnxruntime.InferenceSession(tmp_path / "model.onnx").run(["prediction"], {"x": x.astype(float)})[0]

    return run


def drawn(y=Y / 9 + 0.5, **settings):
    """A model whose every weight is random, as no training would make it so quickly."""
    model = usable_model(ncjax.init(KEY, Recipe(**{"n_members": 4} | settings), X, y))
    params = jax.tree.map(lambda leaf: (0.7 * RNG.normal(size=leaf.shape)).astype(leaf.dtype), model.params)
    return replace(model, params=params)


def assert_same(run, model, x=NEW):
    expected = np.asarray(ncjax.predict(model, x))
    found = run(model, x)
    assert found.shape == expected.shape
    assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


def test_every_built_in_network_has_a_graph():
    assert set(BUILT_IN.values()) <= {*networks.EXPORTED, Forest}


@pytest.mark.slow_after(3)
@pytest.mark.parametrize(
    "settings",
    [
        {"member": [MLP((3,), activation) for activation in ACTIVATIONS], "n_members": len(ACTIVATIONS)},
        {"member": MLP((3, 2), "tanh", "tanh"), "prior": 2.0},
        {"member": [MLP((), output="sigmoid"), TABULAR], "n_members": 2, "prior": 1.0},
        {"member": TABULAR},
        {"member": TabularMLP(()).for_rows(X)},
        {"network": Shared(MLP((5, 4)), MLP((2,))), "prior": 1.0},
        {"network": Shared(TABULAR, MLP(()))},
        {"network": ncjax.BatchEnsemble((5, 4), "gelu")},
    ],
)
def test_networks(run, settings):
    assert_same(run, drawn(**settings))


@pytest.mark.parametrize("member", [MLP((4,)), TABULAR])
def test_masked_members(run, member):
    model = drawn(member=Masked(member))
    assert_same(
        run, replace(model, member_state=jax.tree.map(lambda mask: RNG.random(mask.shape) < 0.6, model.member_state))
    )


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("loss", sorted(LOSSES.keys() - {"zero_one"}))
def test_losses_and_combiners(run, loss):
    y = np.arange(60) % (3 if LOSSES[loss].labels else 2)
    model = drawn(y if LOSSES[loss].labels else np.column_stack([y, 1 - y]), loss=loss, member=MLP((3,), "tanh"))
    assert_same(run, model)
    assert_same(run, replace(model, combiner="median"))
    weighted = replace(model, weights=np.array([0.1, 0.5, 0, 0.4], np.float32))
    for combiner in "centroid", "probabilities", "median":
        assert_same(run, replace(weighted, combiner=combiner))
    gate = {"kernel": RNG.normal(size=(4, 3)).astype("f4"), "bias": RNG.normal(size=4).astype("f4")}
    assert_same(run, replace(model, gate=gate))


def test_weights_in_float64(run):
    with jax.enable_x64():
        assert_same(run, drawn(member=MLP((3,), "silu")))


@pytest.mark.parametrize(
    ("forest", "y"),
    [
        (RandomForestRegressor(7, random_state=0), Y),
        (ExtraTreesRegressor(5, random_state=0), np.column_stack([Y, Y**2])),
        (RandomForestClassifier(6, max_leaf_nodes=5, random_state=0), np.digitize(Y, [-0.5, 0.5])),
        (RandomForestRegressor(2, min_samples_split=99), Y),  # each tree is one leaf
    ],
)
def test_forests_at_their_thresholds(run, forest, y):
    x = np.where(np.arange(180).reshape(60, 3) % 7, X, np.nan)
    model = ncjax.refit_forest(forest.fit(x, y), x, y, 0.5, ridge=1.0)
    thresholds = np.concatenate([tree.tree_.threshold for tree in forest.estimators_])
    at = RNG.choice(thresholds[np.isfinite(thresholds)], (300, 3))
    rounded = at.astype("f4")
    assert_same(run, model, np.vstack([x, at, np.nextafter(rounded, 9), np.nextafter(rounded, -9)]))


def test_a_threshold_of_0_passes_the_check_without_the_kernel(run, monkeypatch):
    monkeypatch.setattr("ncjax.engines.predict.prediction_call", lambda model: None)
    x = np.sign(X)
    forest = RandomForestRegressor(2, random_state=0).fit(x, x[:, 0])
    assert_same(run, ncjax.refit_forest(forest, x, x[:, 0], 0.0), x)


@pytest.mark.parametrize("name", ["model-1", "model-2", "shared-2", "model-4", "forest-4", "joined-5"])
def test_models_of_earlier_releases(run, name):
    model = ncjax.load(FIXTURES / f"{name}.ncjax")
    assert_same(run, model, np.abs(RNG.normal(size=(20, *model.input_shape))).round())


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_the_file_refuses_what_predict_refuses(run, value):
    with pytest.raises(Exception, match="x must hold finite numbers"):
        run(drawn(), np.array([[0, 0, 0], [0, value, 0]]))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: drawn(member=ncjax.from_flax(nn.Dense(1))), "your own network"),
        (lambda: drawn(network=Shared(MLP((2,)), ncjax.from_flax(nn.Dense(1)))), "your own network"),
        (lambda: drawn(loss=ncjax.Loss(lambda f, d: (f - d) ** 4)), "your own Loss"),
        (lambda: drawn(combiner=ncjax.Combiner(lambda f: f.max(0))), "your own Combiner"),
        (lambda: replace(drawn(), combiner="vote"), "'vote'"),
        (lambda: replace(drawn(), diverged=True), "diverged"),
    ],
)
def test_what_cannot_be_carried_is_named(tmp_path, make, message):
    with pytest.raises(ValueError, match=message):
        ncjax.export(make(), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_a_file_that_disagrees_is_not_put_in_place(tmp_path, monkeypatch):
    path = tmp_path / "model.onnx"
    path.write_text("the last one")
    monkeypatch.setitem(networks.ACTIVATIONS, "relu", lambda z: np.maximum(z, 0.01))
    with pytest.raises(ValueError, match="did not give the model's own 'prediction'"):
        ncjax.export(drawn(), path)
    assert path.read_text() == "the last one"
    far_from_zero = ncjax.refit_forest(RandomForestRegressor(3, random_state=0).fit(X, Y + 2000), X, Y + 2000, 0.5)
    monkeypatch.setattr("ncjax.exporting.forests.from_leaf_means", lambda forest, means: means + 0.02)
    with pytest.raises(ValueError, match="did not give"):
        ncjax.export(far_from_zero, path)
