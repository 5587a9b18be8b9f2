"""Members with priors: their closed forms, and every way to train and keep them."""

import pickle
from dataclasses import replace

import jax
import numpy as np
import optax
import pytest
from flax import linen, nnx
from numpy.testing import assert_allclose

import ncjax
from ncjax import family
from ncjax.engines.native import engine as native
from ncjax.engines.native import library
from ncjax.engines.native.call import Call
from ncjax.networks.masked import Masked
from ncjax.runtime.progress import Pace
from tests.helpers import KEY, SIGMOID_MLP, TANH_MLP, assert_trees_close, regression

X, Y = regression(45)
FAR = 5 * regression(20, seed=1)[0]
RECIPE = ncjax.Recipe(member=TANH_MLP, n_members=3, optimizer=ncjax.adamw(0.02), epochs=3, batch_size=16, prior=2.0)
LINEAR = replace(RECIPE, member=ncjax.MLP(()), n_members=5, batch_size=None, epochs=3000)
RIDGE = 0.3
WITH_A_RIDGE = replace(LINEAR, optimizer=optax.chain(optax.add_decayed_weights(RIDGE), optax.sgd(0.2)), epochs=300)
VARIANTS = [native.Native(variant) for variant in library.kernels()]


def as_vectors(layers):
    """Linear members' weights, `(members, features + 1)`."""
    return np.column_stack([layers[0]["kernel"][..., 0], layers[0]["bias"]]).astype(float)


def with_ones(x):
    return np.column_stack([x, np.ones(len(x))])


def prior_alone(ensemble):
    return replace(ensemble, **vars(ensemble.prior.variables), prior=None)


@pytest.mark.parametrize("strength", [0.0, 0.6, 1.0])
def test_linear_members_with_a_ridge_rest_at_the_closed_form(strength):
    """Decay draws a member's whole weights to its prior's. The mean is the same at any λ, which sets the spread."""
    model = ncjax.fit(KEY, WITH_A_RIDGE, X, Y, strength)
    anchors = 2.0 * as_vectors(model.prior.variables.params)
    features = with_ones(X)
    gram = features.T @ features / len(X)
    mean = np.linalg.solve(gram + RIDGE * np.eye(4), features.T @ Y / len(X) + RIDGE * anchors.mean(0))
    offsets = np.linalg.solve((1 - strength) * gram + RIDGE * np.eye(4), RIDGE * (anchors - anchors.mean(0)).T).T
    assert_allclose(ncjax.member_outputs(model, FAR), (mean + offsets) @ with_ones(FAR).T, atol=2e-4)


@pytest.mark.parametrize("engine", ["native", "single"])
def test_linear_members_cancel_their_priors_on_the_rows_and_keep_them_elsewhere(engine):
    """Two rows leave two directions free, in which descent moves nothing."""
    recipe = replace(LINEAR, optimizer=ncjax.sgd(0.2))
    first = ncjax.init(KEY, recipe, X, Y)
    start = as_vectors(first.params) + 2.0 * as_vectors(first.prior.variables.params)
    features = with_ones(X[:2])
    end = start + (Y[:2] - start @ features.T) @ np.linalg.pinv(features).T
    model = ncjax.fit(KEY, recipe, X[:2], Y[:2], 0.5, engine=engine)
    assert_allclose(ncjax.member_outputs(model, FAR), end @ with_ones(FAR).T, atol=5e-4)
    assert_trees_close(model.prior, first.prior, 1e-6)


def test_priors_leave_the_first_weights_alone_and_depend_on_the_key_and_the_member():
    plain, with_prior = (ncjax.init(KEY, replace(RECIPE, prior=prior), X, Y) for prior in (0, 2.0))
    assert plain.prior is None
    assert_trees_close(with_prior.params, plain.params, 0)
    larger = ncjax.init(KEY, replace(RECIPE, n_members=5), X, Y)
    assert_trees_close(ncjax.select_members(larger, [0, 1, 2]).prior, with_prior.prior, 0)
    other = ncjax.init(jax.random.key(1), RECIPE, X, Y)
    drawn = [plain.params, with_prior.prior.variables.params, other.prior.variables.params]
    assert len(np.unique([layers[0]["bias"] for layers in drawn])) == 3 * 3 * 4


class Noisy(linen.Module):
    @linen.compact
    def __call__(self, x, train):
        x = linen.BatchNorm(use_running_average=not train)(linen.Dense(4)(x))
        return linen.Dense(1)(linen.Dropout(0.5, deterministic=not train)(x))


KINDS = {
    "linen": {"member": ncjax.from_flax(Noisy())},
    "nnx": {"member": ncjax.from_flax(lambda rngs: nnx.Linear(3, 1, rngs=rngs))},
    "tabular": {"member": ncjax.TabularMLP((3,), dropout=0.2).for_rows(X)},
    "a list": {"member": [TANH_MLP, ncjax.MLP(()), TANH_MLP]},
    "heads": {"member": ncjax.MLP(), "network": ncjax.Shared(TANH_MLP, ncjax.MLP(()))},
    "all at once": {"member": ncjax.MLP(), "network": ncjax.from_flax(linen.Dense(3), members_axis=1)},
}


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_any_member_is_its_own_part_plus_a_prior_that_is_kept_through_selecting_and_saving(kind, tmp_path):
    recipe = replace(RECIPE, **kind)
    model = ncjax.fit(KEY, recipe, X, Y, 0.5)
    assert_trees_close(model.prior, ncjax.init(KEY, recipe, X, Y).prior, 1e-6)
    f, own, prior = (ncjax.member_outputs(m, FAR) for m in (model, replace(model, prior=None), prior_alone(model)))
    assert_allclose(f, own + 2.0 * prior, atol=1e-4)
    assert prior.std(0).min() > 0
    ncjax.save(ncjax.select_members(model, [2, 0]), tmp_path / "model")
    code = {"network": recipe.network} if recipe.network else {"member": recipe.member}
    assert_allclose(ncjax.member_outputs(ncjax.load(tmp_path / "model", **code), FAR), f[np.array([2, 0])], atol=1e-4)


class OwnMLP(ncjax.MLP):
    def __init__(self):
        super().__init__((), output="tanh")


def test_a_masked_member_keeps_its_one_sigmoid_beside_a_member_with_a_prior():
    recipe = replace(RECIPE, member=SIGMOID_MLP)
    masked = ncjax.init(KEY, replace(recipe, member=Masked(SIGMOID_MLP), prior=None), X, Y > 0)
    joined = ncjax.join_members([masked, ncjax.init(KEY, recipe, X, Y > 0)])
    assert_allclose(ncjax.member_outputs(joined, X)[:3], ncjax.member_outputs(masked, X), atol=1e-6)


@pytest.mark.parametrize("member", [SIGMOID_MLP, [SIGMOID_MLP, OwnMLP(), ncjax.MLP(())]])
def test_a_prior_comes_before_an_output_activation_so_that_it_can_be_cancelled(member):
    state = ncjax.init(KEY, replace(RECIPE, member=member), X, Y > 0)
    f, own, prior = (ncjax.member_outputs(m, X) for m in (state, replace(state, prior=None), prior_alone(state)))
    inverses = {"sigmoid": lambda p: np.log(p / (1 - p)), "tanh": np.arctanh, "linear": lambda f: f}
    for i, one in enumerate(member if isinstance(member, list) else [member] * 3):
        sums = inverses[one.output](own[i]) + 2.0 * inverses[one.output](prior[i])
        assert_allclose(f[i], getattr(jax.nn, one.output, lambda z: z)(sums), atol=1e-4)


ON_THE_KERNEL = {
    "batches": ({"n_members": 19, "rule": "full"}, Y),
    "rows": ({"member": SIGMOID_MLP, "batch_size": 1, "optimizer": ncjax.sgd(0.1), "rule": "midpoint"}, Y > 0),
    "rows of classes": ({"batch_size": 1, "optimizer": ncjax.sgd(0.05), "loss": "cross_entropy"}, X.argmax(1)),
    "a lone member": ({"n_members": 1, "batch_size": 40}, X[:, :2]),
    "a bootstrap": ({"resample": "bootstrap", "loss": "logistic", "keep_best": True}, Y > 0),
    "a table": ({"member": ncjax.TabularMLP((), dropout=0.2).for_rows(X), "loss": "poisson"}, X.argmax(1)),
}


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(("changes", "y"), ON_THE_KERNEL.values(), ids=ON_THE_KERNEL)
def test_the_kernel_agrees_with_jax(changes, y):
    def fit(engine):
        return ncjax.fit(KEY, replace(RECIPE, **changes), X, y, 0.1, validation=(X[::-2], y[::-2]), engine=engine)

    expected = fit("single")
    for engine in VARIANTS:
        assert_trees_close(fit(engine), expected, 1e-4)
    assert_allclose(ncjax.member_outputs(expected, X), jax.jit(ncjax.member_outputs)(expected, X), atol=1e-5)


def test_every_engine_sweeps_a_grid_of_priors_alike():
    recipe = replace(RECIPE, member=replace(TANH_MLP, output="tanh"), resample=0.8, patience=1)
    options = {"folds": 2, "trials": 9, "validation": 0.3, "grid": {"prior": [0, 2.0]}}
    results = [ncjax.sweep(KEY, recipe, X, Y / 3, [0, 0.5], engine=e, **options) for e in ("vmap", "lanes", *VARIANTS)]
    for result in results[1:]:
        assert_allclose(result.test_loss, results[0].test_loss, atol=1e-4)
    without, with_priors = results[0].to_frame().groupby("prior").ambiguity.mean()
    assert with_priors > 1.5 * without


def test_runs_under_vmap_have_priors_and_orders_of_their_own():
    recipe = replace(RECIPE, batch_size=1, optimizer=ncjax.sgd(0.02), n_members=2)

    def models(engine):
        def at(key, strength):
            return ncjax.train(key, recipe, X, Y, strength, engine=engine)

        return jax.jit(jax.vmap(jax.vmap(at, (None, 0)), (0, None)))(jax.random.split(KEY, 5), np.linspace(0, 1, 16))

    assert_trees_close(models("native"), models("single"), 1e-4)


def test_a_mesh_and_a_source_of_batches_train_the_same_model():
    recipe = replace(RECIPE, shuffle=False)
    expected = ncjax.fit(KEY, recipe, X, Y, 0.5)
    mesh = jax.sharding.Mesh(jax.devices()[:1], "members")
    assert_trees_close(ncjax.fit(KEY, recipe, X, Y, 0.5, mesh=mesh), expected, 1e-4)
    batches = [(X[start : start + 16], Y[start : start + 16]) for start in (0, 16, 32)]
    assert_trees_close(ncjax.fit(KEY, recipe, batches, None, 0.5).params, expected.params, 1e-4)


def test_the_kernel_finds_the_priors_outputs_once_however_often_it_pauses(monkeypatch):
    expected = ncjax.fit(KEY, RECIPE, X, Y, 0.5)
    tabulated = []
    prior_on = Call.prior_on
    monkeypatch.setattr(Call, "prior_on", lambda call, x: tabulated.append(len(x)) or prior_on(call, x))
    monkeypatch.setattr(Pace, "run", lambda pace, work: work(1)[0])
    assert_trees_close(ncjax.fit(KEY, RECIPE, X, Y, 0.5), expected, 0)
    assert len(tabulated) == 4  # the training rows; and the probe rows to start, to train and to finish


def test_priors_outputs_that_would_take_too_much_memory_go_to_jax(monkeypatch):
    monkeypatch.setattr(native, "MOST_PRIOR_BYTES", 100)
    assert ncjax.fit(KEY, RECIPE, X, Y, 0.5).engine == "single"


@pytest.mark.parametrize("engine", ["native", "single"])
def test_a_checkpoint_resumes_to_the_same_bits_and_knows_its_prior(engine, tmp_path):
    def fit(**changes):
        return ncjax.fit(KEY, replace(RECIPE, **changes), X, Y, 0.5, engine=engine, checkpoint=tmp_path)

    fit(epochs=1)
    assert_trees_close(fit(), ncjax.fit(KEY, RECIPE, X, Y, 0.5, engine=engine), 0)
    with pytest.raises(ValueError, match="differs in prior"):
        fit(prior=1.0)


def test_members_keep_their_priors_as_they_train_on():
    model = pickle.loads(pickle.dumps(ncjax.fit(KEY, RECIPE, X, Y, 0.5)))
    state = ncjax.init(KEY, RECIPE, X, Y)
    for start in (model, state):
        assert_trees_close(ncjax.fit(jax.random.key(1), RECIPE, X, Y, 0.5, init=start).prior, model.prior, 1e-6)
    for prior in (None, 1.0):
        with pytest.raises(ValueError, match=f"have prior=2, .* the recipe has prior={prior}"):
            ncjax.fit(KEY, replace(RECIPE, prior=prior), X, Y, 0.5, init=model)
        with pytest.raises(ValueError, match="have prior=2"):
            ncjax.step(replace(RECIPE, prior=prior), state, X, Y, 0.5)
    with pytest.raises(ValueError, match="have prior=0"):
        ncjax.step(RECIPE, replace(state, prior=None), X, Y, 0.5)


def test_a_gradient_by_the_features_goes_through_the_prior():
    state = ncjax.init(KEY, LINEAR, X, Y)
    whole = as_vectors(state.params) + 2.0 * as_vectors(state.prior.variables.params)
    assert_allclose(jax.grad(lambda x: ncjax.predict(state, x)[0])(X[:1])[0], whole.mean(0)[:3], atol=1e-6)


def test_the_familys_methods_keep_priors_or_refuse_them():
    expected = ncjax.init(KEY, RECIPE, X, Y).prior
    for method in (family.independent, family.bagging, family.decorrelated, family.tuned_training_time):
        assert_trees_close(method(KEY, RECIPE, X, Y).prior, expected, 0)
    for method in (family.gefs, family.addemup, family.mixture_of_experts):
        with pytest.raises(ValueError, match="a prior would not follow"):
            method(KEY, RECIPE, X, Y)


@pytest.mark.parametrize("prior", [-1, np.nan, np.inf, True, "3", [1, 2]])
def test_a_prior_must_be_a_number(prior):
    with pytest.raises(ValueError, match="prior must be"):
        ncjax.Recipe(prior=prior)


def test_a_member_that_draws_no_weights_can_have_no_prior():
    trained = nnx.Linear(3, 1, rngs=nnx.Rngs(0))
    with pytest.raises(ValueError, match="always starts from the same weights"):
        ncjax.init(KEY, replace(RECIPE, member=ncjax.from_flax(lambda rngs: trained)), X, Y)
