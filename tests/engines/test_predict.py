"""The one path that predicts, on the kernel and on JAX."""

from dataclasses import replace

import jax
import numpy as np
import pandas as pd
import pyarrow
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ncjax
from ncjax.engines.predict import predictor
from tests.helpers import KEY, SIGMOID_MLP, binary, forward, member_of

X, Y = binary(300)
MODEL = ncjax.fit(KEY, ncjax.Recipe(member=SIGMOID_MLP, n_members=3, epochs=1), X, Y, 0.5)


def test_the_kernel_and_jax_give_the_outputs_of_a_plain_loop(compilations):
    expected = [[forward(member_of(MODEL.params, i), row)[1] for row in X[:7]] for i in range(3)]
    compilations.clear()
    assert_allclose(ncjax.member_outputs(MODEL, X[:7]), expected, atol=1e-6)
    assert not compilations
    assert_allclose(jax.jit(ncjax.member_outputs)(MODEL, X[:7]), expected, atol=1e-6)


@pytest.mark.parametrize("has_kernel", [True, False])
def test_a_steady_predictor_gives_a_row_the_same_outputs_in_any_company(has_kernel, monkeypatch):
    if not has_kernel:
        monkeypatch.setattr("ncjax.engines.native.engine.kernels", dict)
    outputs, x = predictor(MODEL, steady=True), X.astype(np.float32)
    assert_allclose(outputs(x[5:6]), outputs(x)[:, 5:6], rtol=0, atol=0 if has_kernel else 1e-14)


def test_a_gradient_goes_through_the_rows_and_the_combination_weights():
    def total(x, weights):
        return ncjax.predict(replace(MODEL, weights=weights), x).sum()

    weights, nudge = np.float32([0.5, 0.25, 0.25]), 0.01 * np.eye(3)[:1]
    assert_allclose(jax.grad(total, 1)(X[:1], weights), ncjax.member_outputs(MODEL, X[:1])[:, 0], atol=1e-6)
    slope = (total(X[:1] + nudge, weights) - total(X[:1] - nudge, weights)) / 0.02
    assert jax.grad(total)(X[:1], weights)[0, 0] == pytest.approx(float(slope), abs=1e-5)


def test_a_table_whose_columns_have_moved_is_refused():
    table, recipe = pd.DataFrame(X, columns=["a", "b", "c"]), ncjax.Recipe(member=SIGMOID_MLP, n_members=3, epochs=1)
    moved, model = table[["a", "c", "b"]], ncjax.fit(KEY, recipe, table, Y, 0.5)
    swept = ncjax.sweep(KEY, recipe, table, Y, [0.5], folds=2, keep_models=True).models[0, 0, 0]
    for call in (
        lambda: ncjax.predict(model, moved),
        lambda: ncjax.member_outputs(swept, pyarrow.table(moved)),
        lambda: ncjax.step(recipe, ncjax.init(KEY, recipe, table, Y), moved, Y, 0.5),
        lambda: ncjax.fit(KEY, recipe, moved, Y, 0.5, init=model),
        lambda: ncjax.fit(KEY, recipe, table, Y, 0.5, validation=(moved, Y)),
        lambda: ncjax.fit(KEY, recipe, [(table, Y), (moved, Y)], None, 0.5),
    ):
        with pytest.raises(ValueError, match=r"'c' as its column 1.*column 2.*\['a', 'b', 'c'\]"):
            call()
    for by_position in (X, table, table.add_prefix("new ")):
        assert_array_equal(ncjax.predict(model, by_position), ncjax.predict(MODEL, X))
