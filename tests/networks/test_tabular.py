from dataclasses import replace

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import ncjax
from ncjax.networks.independent import Independent
from ncjax.networks.protocol import init_network
from ncjax.networks.tabular import variable_shapes
from tests.helpers import KEY

X = np.array([[0.5, 2], [3.0, 0], [-9.0, 7]], np.float32)
MEMBER = ncjax.TabularMLP((), penalty=0.5, gate_penalty=0.25, columns=((0, 1, 2, 4, 8), 3))
WEIGHTS = ({"kernel": np.arange(8.0)[:, None], "bias": np.array([100.0]), "gates": np.array([2.0, -3.0])},)


def test_a_worked_value():
    # Four ramps have a height of 1, and run from -0.5 to 0.5. The linear term's weight is 0.
    ramps = np.array([[0, -0.5, -0.5, -0.5], [0.5, 0.5, 0, -0.5], [-0.5] * 4]) @ [1, 2, 3, 4]
    outputs, _ = MEMBER.apply(WEIGHTS, (), X, key=KEY, train=False)
    assert_allclose(outputs[:, 0], 100 + 2 * ramps - 3 * np.array([7, 5, 0]))


def test_the_penalties_add_their_gradients_in_training_only():
    def gradient(train):
        by_weights = jax.grad(lambda weights: MEMBER.apply(weights, (), X, key=KEY, train=train)[0].sum())
        return jax.jit(by_weights)(WEIGHTS)[0]

    extra = jax.tree.map(np.subtract, gradient(True), gradient(False))
    assert_allclose(extra["kernel"][:, 0], 0.5 * np.arange(8), atol=1e-5)
    assert_allclose(extra["gates"], [0.25, -0.25], atol=1e-5)


def test_dropout_takes_whole_terms_away_in_training_only_and_alike_for_all_members():
    member, x = replace(MEMBER, dropout=0.25), np.tile(X[:1], (4000, 1))  # its two terms are -9 and -21
    twins = ncjax.Variables(params=jax.tree.map(lambda leaf: np.stack([leaf] * 2), WEIGHTS), member_state=())

    apply = jax.jit(Independent(member).apply, static_argnames="train")

    def outputs(key, train):
        return np.asarray(apply(twins, x, key=key, train=train)[0])[..., 0]

    first, second = outputs(KEY, True)
    values, counts = np.unique(first.round(3), return_counts=True)
    assert_allclose(values, [70, 79, 91, 100])
    assert_allclose(counts / 4000, np.array([9, 3, 3, 1]) / 16, atol=0.025)
    assert_allclose(second, first)
    assert_allclose((outputs(jax.random.key(1), True)[0] == first).mean(), 100 / 256, atol=0.025)
    assert_allclose(outputs(KEY, False), 70)


def test_knots_are_quantiles_or_the_few_values_that_there_are():
    x = np.column_stack([np.arange(101) ** 2, np.arange(101) == 50, np.full(101, 7), np.arange(101) % 3])
    columns = ncjax.TabularMLP().for_rows(x, categories=[3], ramps=2).columns
    assert columns == ((0, 2500, 10000), (0, 1), (7, 14), 3)


def test_the_units_of_a_column_change_nothing(tmp_path):
    x = np.random.default_rng(0).normal(size=(80, 2))

    def fit(own):
        return ncjax.fit(KEY, ncjax.Recipe(member=ncjax.TabularMLP().for_rows(own), epochs=3), own, x[:, 0], 0.5)

    ncjax.save(fit(other := 1000 * x + 5000), tmp_path / "m")
    assert_allclose(ncjax.predict(ncjax.load(tmp_path / "m"), other), ncjax.predict(fit(x), x), atol=1e-3)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ncjax.fit(KEY, ncjax.Recipe(member=ncjax.TabularMLP()), X, X[:, 0], 0.5), "for_rows"),
        (lambda: ncjax.TabularMLP().for_rows(X, categories=[0]), "row 0 has 0.5"),
        (lambda: ncjax.TabularMLP().for_rows(X, categories=[2]), "positions"),
        (lambda: ncjax.TabularMLP().for_rows(X * 1e9, categories=[1]), "count of categories"),
        (lambda: ncjax.TabularMLP(columns=((1, 1),)), "increasing knots"),
        (lambda: ncjax.TabularMLP(penalty=-1), "penalty"),
        (lambda: ncjax.TabularMLP(dropout=1), "dropout"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_the_shapes_that_are_worked_out_are_those_that_init_gives(dtype):
    x = np.column_stack([np.arange(30) % 7, np.arange(30)]).astype(dtype)
    member = ncjax.TabularMLP((3, 5)).for_rows(x, categories=[0], ramps=4)
    traced = jax.eval_shape(lambda x: init_network(Independent(member), KEY, x, 6, 2), x)
    assert jax.tree.flatten(variable_shapes(member, x, 6, 2)) == jax.tree.flatten(traced)
