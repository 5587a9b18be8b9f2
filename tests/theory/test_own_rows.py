"""The joint loss and Liu's gradient, with a weight and a target for each member."""

import functools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import ncjax
from ncjax.theory.losses import LOSSES, ZERO_ONE
from ncjax.theory.losses.base import whole_targets

RNG = np.random.default_rng(0)
WEIGHTS = np.array([[2, 0, 0, 0.5, 1], [0, 0, 3, 0.2, 1], [1, 0, 0, 0.7, 1]])  # no member holds the second row
LABELS = RNG.integers(2, size=(3, 5))


def outputs_and_targets(loss):
    f = np.random.default_rng(1).normal(size=LOSSES[loss].output_shape(LABELS, 2))
    return f, whole_targets(LOSSES[loss], 3)[LABELS]


def test_a_worked_value():
    f, options = [0.2, 0.5, 0.9], {"member_weights": [2, 0, 1]}
    assert_allclose(ncjax.joint_loss(f, 1.0, 0.5, **options), 0.37556, atol=1e-5)
    assert_allclose(ncjax.liu_gradient(f, 1.0, 0.5, **options), [-1.36667, 0, -0.33333], atol=1e-5)
    # The members' errors are -0.8 and 0.9, and the ensemble's is 1.3/3 - 2/3.
    own = ncjax.joint_loss(f, None, 0.5, member_targets=[1, np.nan, 0], **options)
    assert_allclose(own, ((2 * 0.8**2 + 0.9**2) / 3 + (0.7 / 3) ** 2) / 2, rtol=1e-6)


@pytest.mark.slow_after(4)
@pytest.mark.parametrize(
    ("loss", "combiner"),
    [(name, "centroid") for name, loss in LOSSES.items() if loss is not ZERO_ONE]
    + [("cross_entropy", "probabilities"), ("gaussian", "probabilities"), ("absolute", "median")],
)
def test_the_hand_gradient_is_that_of_the_joint_loss_and_equal_weights_give_lius_rule(loss, combiner):
    (f, targets), options = outputs_and_targets(loss), {"lam": 0.7, "loss": loss, "combiner": combiner}
    joint, by_hand = (functools.partial(function, **options) for function in (ncjax.joint_loss, ncjax.liu_gradient))

    def both_ways(d, **held):
        slopes = jax.grad(lambda f: joint(f, d, member_weights=WEIGHTS, **held).sum())(f)
        return by_hand(f, d, member_weights=WEIGHTS, **held), 3 * LOSSES[loss].gradient_scale * slopes

    @jax.jit
    def pairs():
        plain = by_hand(f, targets[0])
        return (
            both_ways(targets[0]),
            both_ways(None, member_targets=targets),
            (by_hand(f, targets[0], member_weights=np.full((3, 5), 2)), 2 * plain),
            (by_hand(f, None, member_targets=targets[[0, 0, 0]]), plain),
        )

    for found, expected in pairs():
        assert_allclose(found, expected, atol=1e-5, equal_nan=False)


def test_the_members_labels_count_as_their_mean_probabilities():
    f, labels = outputs_and_targets("cross_entropy")
    hard, soft = (
        ncjax.joint_loss(f, None, 0.7, loss="cross_entropy", member_weights=WEIGHTS, member_targets=own)
        for own in (labels, np.eye(2)[labels])
    )
    assert_allclose(hard, soft, rtol=1e-5)
    assert hard[1] == 0 < hard[0]


@pytest.mark.parametrize("wild", [200, np.inf, np.nan])
def test_a_member_without_weight_is_ignored_whatever_it_gives(wild):
    f, options = np.array([0.2, wild, 0.9]), {"loss": "poisson", "member_weights": np.array([1, 0, 1])}
    expected = np.insert(ncjax.liu_gradient(f[::2], 2.0, 0.5, loss="poisson"), 1, 0)
    assert_allclose(ncjax.liu_gradient(f, 2.0, 0.5, **options), expected, rtol=1e-6)
    assert_allclose(3 * jax.grad(ncjax.joint_loss)(f, 2.0, 0.5, **options), expected, rtol=1e-5)


@pytest.mark.parametrize("function", [ncjax.joint_loss, ncjax.liu_gradient])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"member_weights": WEIGHTS.T}, r"shape \(3, 5\)"),
        ({"member_weights": np.ones(3)}, r"shape \(3, 5\)"),
        ({"member_weights": -WEIGHTS}, "at least 0"),
        ({"member_weights": WEIGHTS + np.inf}, "finite"),
        ({"member_weights": WEIGHTS, "combiner": ncjax.Combiner(lambda f: f.max(0))}, r"must take \(f, weights\)"),
        ({"d": LABELS, "member_weights": WEIGHTS}, "each member must give"),
        ({"member_targets": LABELS}, "d=None"),
        ({"d": None}, "d=None"),
        ({"d": None, "member_targets": LABELS[0]}, "3 members first"),
        ({"d": None, "member_targets": -LABELS, "loss": "poisson"}, "member_targets must hold"),
    ],
)
def test_mistakes_are_named(function, options, message):
    with pytest.raises(ValueError, match=message):
        function(outputs_and_targets("squared")[0], lam=0.5, **{"d": LABELS[0]} | options)
