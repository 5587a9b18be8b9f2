from dataclasses import replace

import jax
import numpy as np
import optax
import pytest
from flax import linen, nnx
from numpy.testing import assert_allclose, assert_array_equal

import ncjax
from tests.helpers import ADAM, FIXTURES, KEY, regression

X, Y = regression(64)


class Nnx(nnx.Module):
    def __init__(self, rngs):
        self.hidden, self.norm = nnx.Linear(3, 8, rngs=rngs), nnx.BatchNorm(8, momentum=0.8, rngs=rngs)
        self.dropout, self.out = nnx.Dropout(0.2, rngs=rngs), nnx.Linear(8, 1, rngs=rngs)

    def __call__(self, x):
        return self.out(self.dropout(nnx.tanh(self.norm(self.hidden(x)))))


class Linen(linen.Module):
    @linen.compact
    def __call__(self, x, train):
        x = linen.tanh(linen.BatchNorm(use_running_average=not train, momentum=0.8)(linen.Dense(8)(x)))
        return linen.Dense(1)(linen.Dropout(0.2, deterministic=not train)(x))[:, 0]


NETWORKS = {"function": Nnx, "nnx instance": Nnx(nnx.Rngs(0)), "linen": Linen()}


@pytest.fixture(params=NETWORKS)
def recipe(request):
    member = ncjax.from_flax(NETWORKS[request.param], redraw=request.param == "nnx instance")
    return ncjax.Recipe(member=member, n_members=3, optimizer=ADAM, epochs=30)


@pytest.mark.slow_after(1)
def test_members_start_apart_and_drop_different_units_each_step(recipe):
    recipe = replace(
        recipe,
        optimizer=optax.GradientTransformation(lambda params: params, lambda g, *_: (optax.tree.zeros_like(g), g)),
    )
    state = ncjax.init(KEY, recipe, X, Y)
    f = ncjax.member_outputs(state, X)
    assert not np.allclose(f[0], f[1])
    # Twins that never move, with their gradients as the optimiser's state: those differ by dropout alone.
    state = replace(state, params=jax.tree.map(lambda leaf: leaf[np.zeros(3, int)], state.params))
    first = ncjax.step(recipe, state, X, Y, 0.0)
    one, two = (jax.tree.leaves(s.optimizer_state)[-1] for s in (first, ncjax.step(recipe, first, X, Y, 0.0)))
    assert not np.allclose(one[0], one[1])
    assert not np.allclose(one[0], two[0])


@pytest.mark.slow_after(1)
def test_it_learns_keeps_its_own_statistics_and_reloads(recipe, tmp_path):
    model = ncjax.fit(KEY, recipe, X + 2, Y, 0.5)
    means = jax.tree.leaves(model.member_state)[0]
    assert np.abs(means).max() > 0.5
    assert not np.allclose(means[0], means[1])
    predictions = ncjax.predict(model, X + 2)
    assert np.mean((predictions - Y) ** 2) < 0.15
    assert_allclose(ncjax.predict(model, X[:5] + 2), predictions[:5], atol=1e-5)
    ncjax.save(model, tmp_path / "model")
    assert_array_equal(ncjax.predict(ncjax.load(tmp_path / "model", member=recipe.member), X + 2), predictions)
    with pytest.raises(ValueError, match="member=from_flax"):
        ncjax.load(tmp_path / "model")
    with pytest.raises(ValueError, match="does not match"):
        ncjax.load(tmp_path / "model", member=ncjax.MLP())


def test_float32_statistics_train_in_float64(float64):
    recipe = ncjax.Recipe(member=ncjax.from_flax(Linen()), n_members=2)
    before = ncjax.init(KEY, recipe, X, Y)
    after = ncjax.step(recipe, before, X, Y, 0.5)
    assert jax.tree.map(jax.typeof, after.member_state) == jax.tree.map(jax.typeof, before.member_state)


def test_mistakes_are_named():
    with pytest.raises(TypeError, match="from_flax"):
        ncjax.Recipe(member=Linen())
    with pytest.raises(ValueError, match=r"\(rows, 3\) outputs"):
        ncjax.fit(KEY, ncjax.Recipe(member=ncjax.from_flax(Nnx)), X, X, 0.0)


@nnx.jit
def trained():
    network = Nnx(nnx.Rngs(1))
    gradient = nnx.grad(lambda network: ((network(X + 2)[:, 0] - Y) ** 2).mean())(network)
    nnx.update(network, jax.tree.map(lambda w, g: w - 0.1 * g, nnx.state(network, nnx.Param), gradient))
    network.eval()
    return network


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("given", [lambda net: net, lambda net: lambda rngs: net], ids=["instance", "function"])
def test_a_trunk_starts_from_the_weights_that_it_was_given(given):
    network = trained()
    before, recipe = network(X), ncjax.Recipe(network=ncjax.Shared(ncjax.from_flax(given(network)), ncjax.MLP(())))
    state = ncjax.init(KEY, recipe, X, Y)
    (head,) = state.params
    assert_allclose(ncjax.member_outputs(state, X), head["kernel"][:, 0] * before.T + head["bias"], atol=1e-6)
    ncjax.step(recipe, state, X, Y, 0.5)
    assert_array_equal(network(X), before)  # the user's own copy is as it was


def test_members_can_start_from_trained_weights_and_still_drop_their_own_units():
    network, variables = trained(), Linen().init(KEY, X, False)
    bound = Linen().bind(variables)
    for given, expected in ((lambda rngs: network, network(X)[:, 0]), (bound, bound(X, False))):
        recipe = ncjax.Recipe(member=ncjax.from_flax(given), n_members=2, optimizer=optax.sgd(0.1))
        state = ncjax.init(KEY, recipe, X, Y)
        assert_allclose(ncjax.member_outputs(state, X), [expected] * 2, atol=1e-6)
        assert not np.allclose(*ncjax.member_outputs(ncjax.step(recipe, state, X, Y, 0.0), X), atol=1e-4)


def test_a_network_of_all_members_keeps_its_weights():
    network = nnx.Linear(3, 8, rngs=nnx.Rngs(0))
    state = ncjax.init(KEY, ncjax.Recipe(network=ncjax.from_flax(network, members_axis=1)), X, Y)
    assert_allclose(ncjax.member_outputs(state, X), network(X).T, atol=1e-6)


def test_no_instance_is_shuffled_into_members_unless_that_is_asked_for():
    by_hand = nnx.Linear(3, 1, rngs=nnx.Rngs(0))
    by_hand.kernel[...] = np.array([[0.1], [0.2], [0.3]], np.float32)
    for network in (trained(), by_hand, Nnx(nnx.Rngs(0)), nnx.Embed(5, 1, rngs=nnx.Rngs(0))):
        with pytest.raises(ValueError, match="lambda rngs: network"):
            ncjax.Recipe(member=ncjax.from_flax(network))
        with pytest.raises(ValueError, match="lambda rngs: network"):
            ncjax.Shared(ncjax.MLP(), ncjax.from_flax(network))


def test_an_instance_still_opens_a_model_whose_head_it_was(tmp_path):
    head = nnx.Linear(4, 1, rngs=nnx.Rngs(0))
    network = ncjax.Shared(ncjax.MLP((4,)), ncjax.from_flax(head, redraw=True))
    model = ncjax.fit(KEY, ncjax.Recipe(network=network, n_members=2, epochs=1), X, Y, 0.0)
    ncjax.save(model, tmp_path / "m")
    assert_allclose(ncjax.predict(ncjax.load(tmp_path / "m", member=ncjax.from_flax(head)), X), ncjax.predict(model, X))


class Lookup(nnx.Module):
    def __init__(self, rngs):
        self.rows = nnx.Param(jax.random.normal(rngs(), (5, 1)))

    def __call__(self, x):
        return self.rows[...][x[:, 0]]


def test_a_network_that_indexes_by_its_rows_is_loaded(tmp_path):
    x, member = np.arange(64)[:, None] % 5, ncjax.from_flax(Lookup)
    model = ncjax.fit(KEY, ncjax.Recipe(member=member, epochs=1), x, Y, 0.0)
    ncjax.save(model, tmp_path / "m")
    assert_array_equal(ncjax.predict(ncjax.load(tmp_path / "m", member=member), x), ncjax.predict(model, x))


class WithConstants(linen.Module):
    factor: float = 9.5
    ceiling: float = 20.0
    width: float = 10.0
    dtype: type = np.float32

    @linen.compact
    def __call__(self, x):
        return self.factor * linen.Dense(1, dtype=self.dtype)(
            x.clip(max=self.ceiling) + linen.tanh((x - 2000) / self.width)
        )


@pytest.mark.parametrize(
    ("saved", "other"),
    [
        ({}, {"factor": 1.0}),
        ({}, {"factor": 9.52}),
        ({}, {"ceiling": 30.0}),
        ({}, {"width": 50.0}),
        ({"dtype": np.float16}, {"factor": 8.0}),
    ],
)
def test_other_code_with_the_same_shapes_is_refused_by_load(saved, other, tmp_path):
    model = ncjax.fit(KEY, ncjax.Recipe(member=ncjax.from_flax(WithConstants(**saved)), epochs=1), X, Y, 0.0)
    ncjax.save(model, tmp_path / "m")
    again = ncjax.load(tmp_path / "m", member=ncjax.from_flax(WithConstants(**saved)))
    assert_array_equal(ncjax.predict(again, X), ncjax.predict(model, X))
    with pytest.raises(ValueError, match="your network is not the one that this model was saved with"):
        ncjax.load(tmp_path / "m", member=ncjax.from_flax(WithConstants(**saved | other)))


def first_step(network, **options):
    recipe = ncjax.Recipe(member=ncjax.from_flax(network, **options), n_members=2)
    return ncjax.step(recipe, ncjax.init(KEY, recipe, X, Y), X + 2, Y, 0.5)


class RandomFeatures(nnx.Module):
    def __init__(self, rngs):
        self.w, self.out = jax.random.normal(rngs(), (3, 32)) / 2, nnx.Linear(32, 1, rngs=rngs)

    def __call__(self, x):
        return self.out(jax.numpy.sin(x @ self.w))


def in_a_closure(rngs):
    w = jax.random.normal(rngs(), (3, 32)) / 2
    return nnx.Sequential(lambda x: jax.numpy.sin(x @ w), nnx.Dropout(0.01, rngs=rngs), nnx.Linear(32, 1, rngs=rngs))


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("network", [RandomFeatures, in_a_closure])
def test_a_draw_that_is_no_variable_stays_as_each_member_drew_it(network, tmp_path):
    recipe = ncjax.Recipe(member=ncjax.from_flax(network), n_members=2)
    ncjax.save(ncjax.fit(KEY, recipe, X, Y, 0.0), tmp_path / "m")
    model = ncjax.load(tmp_path / "m", member=recipe.member)
    assert np.mean((ncjax.predict(model, X) - Y) ** 2) < 0.03
    twins = replace(model, params=jax.tree.map(lambda leaf: leaf[[0, 0]], model.params))
    assert not np.allclose(*ncjax.member_outputs(twins, X), atol=0.1)


def test_a_format_1_model_with_such_a_draw_predicts_as_it_did():
    model = ncjax.load(FIXTURES / "hidden-draw-1.ncjax", member=ncjax.from_flax(RandomFeatures))
    assert_allclose(ncjax.predict(model, X[:3]), model.found["predicted"], rtol=1e-4)


class FlagAsField(linen.Module):
    train: bool = True

    @linen.compact
    def __call__(self, x):
        return linen.Dense(1)(linen.BatchNorm(use_running_average=not self.train)(x))


class FlagAsAttribute(nnx.Module):
    def __init__(self, rngs):
        self.training, self.norm, self.out = True, nnx.BatchNorm(3, rngs=rngs), nnx.Linear(3, 1, rngs=rngs)

    def __call__(self, x):
        return self.out(self.norm(x, use_running_average=not self.training))


@pytest.mark.slow_after(2)
@pytest.mark.parametrize(
    "network", [FlagAsField(), FlagAsField(False), linen.Sequential([FlagAsField()]), FlagAsAttribute]
)
def test_a_flag_that_the_module_holds_is_set(network):
    state = first_step(network)
    assert np.abs(jax.tree.leaves(state.member_state)[0]).min() > 0.01
    assert_allclose(ncjax.predict(state, X[:2]), ncjax.predict(state, X)[:2], atol=1e-6)


class OddFlag(linen.Module):
    @linen.compact
    def __call__(self, x, while_training=False, frozen=True):
        return linen.Dense(1)(linen.BatchNorm(use_running_average=frozen and not while_training)(x))


class NeverEvaluates(linen.Module):
    @linen.compact
    def __call__(self, x):
        return linen.Dense(1)(linen.BatchNorm(use_running_average=False)(x))


class OddDropout(linen.Module):
    @linen.compact
    def __call__(self, x, while_training=False):
        return linen.Dense(1)(linen.Dropout(0.5, deterministic=not while_training)(x))


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("name", ["is_train", "train_mode", "not inference", "not is_eval"])
def test_a_flag_of_any_usual_name_is_set(name):
    class Flagged(FlagAsAttribute):
        def __init__(self, rngs):
            super().__init__(rngs)
            setattr(self, name.split()[-1], True)

        def __call__(self, x):
            return self.out(self.norm(x, use_running_average=getattr(self, name.split()[-1]) == ("not" in name)))

    test_a_flag_that_the_module_holds_is_set(Flagged)


def test_an_unknown_flag_is_reported_and_can_be_named():
    with pytest.warns(UserWarning, match="statistics stand still.*train_flag='while_training'"):
        first_step(OddFlag())
    with pytest.warns(UserWarning, match="'while_training' is never set"):
        first_step(OddDropout())
    with pytest.raises(ValueError, match="move in evaluation"):
        ncjax.predict(first_step(NeverEvaluates()), X)
    for flag in ("while_training", "not frozen"):
        assert np.abs(jax.tree.leaves(first_step(OddFlag(), train_flag=flag).member_state)[0]).min() > 0.01
    with pytest.raises(ValueError, match="no argument or attribute"):
        first_step(OddFlag(), train_flag="is_trian")


class LinenSower(linen.Module):
    @linen.compact
    def __call__(self, x):
        self.sow("losses", "size", x.sum())
        return linen.Dense(1)(x)


class NnxSower(RandomFeatures):
    def __call__(self, x):
        self.sow(nnx.Intermediate, "size", x.sum())
        return super().__call__(x)


@pytest.mark.filterwarnings("ignore:Using .Module.sow")
@pytest.mark.parametrize("network", [LinenSower(), NnxSower])
def test_sown_values_are_left_out(network):
    assert "size" not in str(jax.tree.structure(first_step(network).member_state))


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("dtype", [jax.numpy.bfloat16, np.float16])
def test_half_precision_outputs_are_summed_in_float32(dtype):
    x, y = regression(100_000)
    recipe = ncjax.Recipe(member=ncjax.from_flax(linen.Dense(1, dtype=dtype)), n_members=2, epochs=2, batch_size=200)
    model = ncjax.fit(KEY, recipe, x, y, 0.5, validation=(x, y))
    error = np.mean((np.asarray(ncjax.predict(model, x), float) - y) ** 2)
    assert model.history.validation_ensemble_error[-1] == pytest.approx(error, rel=0.01)
    assert model.history.ensemble_error[-1] == pytest.approx(error, rel=0.05)
    assert_allclose(ncjax.liu_gradient(np.array([-1, 1], dtype), 0.0, 0.999), [-0.001, 0.001], rtol=1e-3)
