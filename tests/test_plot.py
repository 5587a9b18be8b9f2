import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose

import ncjax
from ncjax import plot
from tests.helpers import KEY, TANH_MLP, regression

F = np.array([0.2, 0.5, 0.9, 0.8])


@pytest.fixture
def ax():
    figure, ax = plt.subplots()
    yield ax
    figure.canvas.draw()
    plt.close(figure)


def test_strength_curves_use_the_rules_symbol_and_differ_in_grey(ax):
    runs = np.arange(12.0).reshape(2, 3, 2)
    fields = {"test_loss": runs, "member_loss": runs + 1, "best_epoch": runs, "diverged": runs == 11}
    result = ncjax.Sweep(strengths=np.array([0, 0.5]), rule="full", engine="lanes", splits=(), **fields)
    assert plot.strength_curve(result, label=r"$\bad$", ax=ax) is ax
    plot.strength_curve(result, "member_loss", by_fold=True, ax=ax)
    first, second = (container[0] for container in ax.containers)
    assert_allclose(first.get_ydata().astype(float), [2.5, 8])
    assert ax.get_xlabel() == "γ"
    assert first.get_marker() != second.get_marker()


def test_history(ax):
    model = ncjax.fit(KEY, ncjax.Recipe(member=TANH_MLP, epochs=3), *regression(), 0.5)
    assert_allclose(plot.history(model, ax=ax).lines[1].get_ydata(), model.history.member_error)


def test_decomposition(ax):
    bars = plot.decomposition(ncjax.ambiguity_decomposition(F, 1), ax=ax).patches
    assert_allclose([bar.get_height() for bar in bars], [0.235, -0.075, 0.16], rtol=1e-5)


def test_bounds(ax):
    assert_allclose([line.get_ydata()[0] for line in plot.bounds([3], ax=ax).lines], [1.5, 1.125, 1, 0.75])


def test_gradients(ax):
    line = plot.gradients(ncjax.check_gradients(F, 1, 0.6), ax=ax).lines[0]
    assert_allclose([line.get_xdata(), line.get_ydata()], [[-0.56, -0.44, -0.28, -0.32]] * 2)
