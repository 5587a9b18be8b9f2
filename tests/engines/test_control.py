"""Schedules, warm starts, metrics, callbacks, augmentation, collusion, and gradients through training."""

from dataclasses import dataclass, replace

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import ncjax
from tests.helpers import ADAM, KERNEL_ADAM, KEY, SGD, TANH_MLP, assert_trees_close, regression

X, Y = regression()
HELD_OUT = regression(30, seed=1)[0], regression(30, seed=1)[1] + regression(30, seed=1)[0][:, 2]
RECIPE = ncjax.Recipe(member=TANH_MLP, n_members=3, optimizer=ADAM, epochs=6, batch_size=None)


def test_a_schedule_multiplies_the_strength_and_a_state_carries_on():
    recipe = replace(RECIPE, strength_schedule=optax.linear_schedule(0, 1, 5))
    states = [ncjax.init(KEY, RECIPE, X, Y)]
    for step in range(6):
        states.append(ncjax.step(RECIPE, states[-1], X, Y, 0.9 * step / 5))
    assert_trees_close(ncjax.fit(KEY, recipe, X, Y, 0.9).params, states[6].params)
    assert_trees_close(ncjax.fit(KEY, replace(recipe, epochs=4), X, Y, 0.9, init=states[2]).params, states[6].params)


def test_a_model_is_a_warm_start():
    recipe = replace(RECIPE, optimizer=SGD)
    first = ncjax.fit(KEY, recipe, X, Y, 0.5)
    assert_trees_close(
        ncjax.fit(KEY, recipe, X, Y, 0.5, init=first).params,
        ncjax.fit(KEY, replace(recipe, epochs=12), X, Y, 0.5).params,
    )
    with pytest.raises(ValueError, match="init does not match"):
        ncjax.fit(KEY, replace(recipe, n_members=2), X, Y, 0.5, init=first)


def test_metrics_and_a_callback_see_every_epoch_and_may_stop_the_run(tmp_path):
    seen, metrics = {}, {"absolute": lambda f, y: abs(f.mean(0) - y)}

    def watch(epoch, model):
        seen[epoch] = [float(abs(ncjax.predict(model, x) - y).mean()) for x, y in ((X, Y), HELD_OUT)]
        return len(model.history.ensemble_error) == 4

    for _ in range(2):  # the same call, resumed, stays stopped
        model = ncjax.fit(
            KEY, RECIPE, X, Y, 0.5, validation=HELD_OUT, metrics=metrics, on_epoch=watch, checkpoint=tmp_path / "w"
        )
        assert (list(seen), model.best_epoch) == ([1, 2, 3, 4], 4)
    ncjax.save(model, tmp_path / "m")
    found, (trained, held_out) = ncjax.load(tmp_path / "m").history.metrics, np.transpose(list(seen.values()))
    assert_allclose(found["validation_absolute"], held_out, rtol=1e-5)
    assert_allclose(found["absolute"][1:], trained[:-1], rtol=1e-5)  # taken as the batch is trained on
    for metric, message in ((lambda f, y: f.mean(), "each row"), (lambda f, y: np.abs(f), "jax.numpy")):
        with pytest.raises((ValueError, TypeError), match=message):
            ncjax.fit(KEY, RECIPE, X, Y, 0.5, metrics={"m": metric})


@pytest.mark.parametrize(("keep_best", "patience"), [(True, None), (False, 3)])
def test_keep_best_chooses_between_the_best_weights_and_the_last(keep_best, patience):
    recipe = replace(RECIPE, epochs=200, keep_best=keep_best, patience=patience)
    model = ncjax.fit(KEY, recipe, X, Y, 0.5, validation=HELD_OUT)
    curve = model.history.validation_ensemble_error
    assert (len(curve), model.best_epoch) == ((200, curve.argmin() + 1) if keep_best else (curve.argmin() + 4,) * 2)
    error = np.mean((ncjax.predict(model, HELD_OUT[0]) - HELD_OUT[1]) ** 2)
    assert curve[model.best_epoch - 1] == pytest.approx(float(error), rel=1e-5)
    assert curve.min() < curve[-1]


def test_augmentation_reaches_training_batches_alone_with_a_new_key_each():
    negated = replace(RECIPE, augment=lambda key, x: -x)
    unchanged = replace(RECIPE, optimizer=KERNEL_ADAM)
    assert_trees_close(ncjax.fit(KEY, negated, X, Y, 0.5).params, ncjax.fit(KEY, unchanged, -X, Y, 0.5).params)
    folds, x = [(np.arange(30), np.arange(30, 40))], np.concatenate([-X[:30], X[30:]])
    plain = ncjax.sweep(KEY, unchanged, x, Y, [0.5], folds=folds).test_loss
    assert_allclose(ncjax.sweep(KEY, negated, X, Y, [0.5], folds=folds).test_loss, plain, rtol=1e-5)
    still = replace(RECIPE, optimizer=optax.sgd(0.0), augment=lambda key, x: x + jax.random.normal(key, ()))
    assert len(set(ncjax.fit(KEY, still, X, Y, 0.5).history.ensemble_error.round(4))) == 6
    with pytest.raises(ValueError, match="keep the batch's shape"):
        ncjax.fit(KEY, replace(RECIPE, augment=lambda key, x: x[:1]), X, Y, 0.5)


@dataclass(frozen=True)
class Drifting:
    """A constant that creeps upward, which its own bias can undo."""

    def init(self, key, x, n_outputs):
        return jax.numpy.zeros(()), jax.numpy.zeros((), int)

    def apply(self, params, state, x, *, key, train):
        return jax.numpy.full((len(x), 1), params + 0.2 * state), state + 1


def test_collusion_is_named_and_can_be_studied():
    """A member that is shifted a little each step is no fault at strength 1: the others make up for it."""
    recipe = replace(RECIPE, member=[ncjax.MLP(()), Drifting()], n_members=2, optimizer=SGD, epochs=600)
    with pytest.raises(ncjax.DivergenceError, match=r"collusion.*divergence_factor=None"):
        ncjax.fit(KEY, recipe, X, Y, 1.0)
    history = ncjax.fit(KEY, replace(recipe, divergence_factor=None), X, Y, 1.0).history
    assert history.member_error[-1] > 1000 * history.ensemble_error[0] > 1000 * history.ensemble_error[-1]
    result = ncjax.sweep(KEY, recipe, X, Y, [0, 1], folds=2, validation=0.2)
    flagged = result.to_frame().query("diverged")
    assert (set(flagged.strength), flagged.colluded.all(), flagged.test_loss.max() < 10) == ({1}, True, True)
    assert (result.best_strength(), "errors cancel" in str(result)) == (0, True)


def test_jax_grad_goes_through_train(float64):
    recipe = replace(RECIPE, member=ncjax.MLP((4,)), batch_size=16, epochs=4)
    dead = np.column_stack([X, np.zeros(40)])  # a column with no gradient, at which Adam has no derivative

    @jax.jit
    def held_out_loss(given, recipe=recipe):
        model = ncjax.train(KEY, recipe, given["x"], given["y"], given["strength"], sample_weight=given["weight"])
        return ((ncjax.predict(model, dead) - X[:, 2]) ** 2).mean()

    point = {"x": dead, "y": Y, "strength": np.array(0.5), "weight": np.ones(40)}
    gradients, rng = jax.grad(held_out_loss)(point), np.random.default_rng(0)
    for name, gradient in gradients.items():
        direction = rng.normal(size=gradient.shape) * (point[name] != 0)
        above, below = (held_out_loss(point | {name: point[name] + step * direction}) for step in (1e-6, -1e-6))
        assert float((gradient * direction).sum()) == pytest.approx(float(above - below) / 2e-6, rel=1e-4)


def test_with_patience_only_forward_derivatives_exist():
    def best(strength):
        model = ncjax.train(KEY, replace(RECIPE, patience=2), X, Y, strength, validation=HELD_OUT)
        return ncjax.predict(model, X).var()

    with pytest.raises(TypeError, match="cannot go through a run with patience"):
        jax.grad(best)(0.5)
    assert abs(jax.jit(jax.jacfwd(best))(0.5)) > 0
