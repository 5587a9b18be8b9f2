import itertools
from dataclasses import replace

import jax
import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import ncjax
from ncjax import plot
from ncjax.studies.diagnosis.experiment import BiasVarianceSweep
from tests.helpers import KEY, TANH_MLP, regression

F = np.array([0.2, 0.5, 0.9, 0.8])
PAIRS = ncjax.pairwise_diversity([[1, 1, 0, 0], [1, 0, 1, 0], [0, 0, 1, 1]], [1, 1, 0, 0])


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


def test_kappa_error_has_a_mark_for_each_pair(ax):
    assert_allclose(plot.kappa_error(PAIRS, ax=ax).lines[0].get_xydata(), [[0, 0.25], [-1, 0.5], [0, 0.75]])


def test_gradients(ax):
    line = plot.gradients(ncjax.check_gradients(F, 1, 0.6), ax=ax).lines[0]
    assert_allclose([line.get_xdata(), line.get_ydata()], [[-0.56, -0.44, -0.28, -0.32]] * 2)


LAMBDAS = np.array([0, 0.5, 0.9, 0.99, 1])
RUNS = 10 * np.arange(4.0)[:, None] + LAMBDAS[:, None, None] * np.random.default_rng(0).normal(size=(5, 4, 2))
SWEEP = ncjax.Sweep(
    strengths=LAMBDAS,
    rule="liu",
    engine="lanes",
    splits=(),
    **dict.fromkeys(("test_loss", "member_loss", "best_epoch"), RUNS),
    diverged=np.zeros(RUNS.shape, bool),
)
TERMS = dict.fromkeys(("error", "bias", "variance", "diversity"), 0)
EXPERIMENT = BiasVarianceSweep(
    rule="liu",
    settings=("n_members",),
    _rows=[
        {"strength": lam, "n_members": size, "diverged": 0} | {name: i * lam + size for i, name in enumerate(TERMS)}
        for size in (2, 8)
        for lam in LAMBDAS
    ],
)


def gaussian_model():
    return ncjax.fit(KEY, ncjax.Recipe(member=TANH_MLP, loss="gaussian", epochs=60), *regression(), 0.5)


PLOTS = {
    "strength": lambda **given: plot.strength_curve(SWEEP, label="a long name for one curve", log_axis=True, **given),
    "terms": lambda **given: plot.decomposition_curve(EXPERIMENT, ["bias", "variance"], **given),
    "history": lambda **given: plot.history(gaussian_model(), **given),
    "pairs": lambda **given: plot.kappa_error(PAIRS, label="an ensemble", **given),
    "bounds": lambda **given: plot.bounds([2, 3, 4], **given),
    "gradients": lambda **given: plot.gradients(ncjax.check_gradients(F, 1, 0.6), **given),
}


@pytest.mark.slow_after(2)
@pytest.mark.parametrize("name", PLOTS)
def test_a_column_wide_plot_has_the_users_colours_and_a_legend_clear_of_its_curves(name):
    figure, ax = plt.subplots(figsize=(3.3, 2.5), layout="constrained")
    ax.set_prop_cycle(color=["purple", "olive"])
    PLOTS[name](ax=ax)
    figure.canvas.draw()
    legend = ax.get_legend().get_window_extent()
    assert figure.bbox.x0 <= legend.x0 < legend.x1 <= figure.bbox.x1
    assert max(ax.transData.transform(np.array(line.get_xydata(), float))[:, 1].max() for line in ax.lines) < legend.y0
    boxes = [label.get_window_extent() for label in ax.get_xticklabels()]
    assert not any(left.overlaps(right) for left, right in itertools.pairwise(boxes))
    assert ax.lines[0].get_color() == "purple"
    assert PLOTS[name](color="red").lines[0].get_color() == "red"
    plt.close("all")


def test_paired_bars_leave_out_what_folds_share_on_an_axis_even_in_nines(ax):
    plot.strength_curve(SWEEP, paired=True, log_axis=True, ax=ax)
    reach = [np.ptp(bar[:, 1]) / 2 for bar in ax.containers[0][2][0].get_segments()]
    assert_allclose(reach, stats.sem((RUNS - RUNS[0]).reshape(5, -1), axis=1) * stats.t.ppf(0.975, 7), atol=1e-9)
    gaps = np.diff(ax.xaxis.get_transform().transform(np.array([0, 0.9, 0.99])))
    assert gaps[0] == pytest.approx(gaps[1], rel=0.12)


def test_negative_losses_are_shown(ax):
    model = gaussian_model()
    assert plot.history(model, ax=ax).get_ylim()[0] < model.history.ensemble_error.min() < 0


def test_no_batch_or_setting_is_averaged_in_silence(ax):
    with pytest.raises(ValueError, match="batch of decompositions"):
        plot.decomposition(jax.vmap(ncjax.ambiguity_decomposition)(np.ones((2, 3, 4)), np.ones((2, 4))))
    with pytest.raises(ValueError, match="batch of models"):
        plot.history(jax.tree.map(lambda leaf: np.stack([leaf] * 2), gaussian_model()))
    plot.strength_curve(
        replace(SWEEP, strengths=np.array([0, 1, 0, 1, 2]), settings={"step_scale": LAMBDAS > 0.7}), ax=ax
    )
    assert [len(curve[0].get_xdata()) for curve in ax.containers] == [2, 3]
