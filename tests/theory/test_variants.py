"""The pure functions give one result with and without jit, from host and device arrays, and trace once."""

import chex
import jax
import numpy as np
import pytest

import ncjax

RNG = np.random.default_rng(0)
TRIALS, D = RNG.normal(size=(2, 3, 5)).astype(np.float32), RNG.normal(size=5).astype(np.float32)
RULES = [f"{rule}_{part}" for rule in ("liu", "full", "target", "midpoint") for part in ("loss", "gradient")]
ARGUMENTS = (
    dict.fromkeys([*RULES, "joint_loss"], (TRIALS[0], D, np.float32(0.6)))
    | dict.fromkeys(["ambiguity", "combine", "uncertainty"], (TRIALS[0],))
    | dict.fromkeys(["ambiguity_decomposition", "pairwise_decomposition", "good_bad_diversity"], (TRIALS[0], D))
    | dict.fromkeys(["bias_variance_covariance", "bias_variance_diversity"], (TRIALS, D))
)


class TestVariants(chex.TestCase):
    @chex.variants(with_jit=True, with_device=True, without_device=True)
    def test_the_result_is_that_of_a_plain_call(self):
        for name, arguments in ARGUMENTS.items():
            function = getattr(ncjax, name)
            chex.assert_trees_all_close(self.variant(function)(*arguments), function(*arguments), atol=1e-6)


@pytest.mark.parametrize("name", ARGUMENTS)
def test_new_values_are_not_traced_again(name):
    chex.clear_trace_counter()
    function = jax.jit(chex.assert_max_traces(getattr(ncjax, name), 1))
    first, second = (function(*(scale * argument for argument in ARGUMENTS[name])) for scale in (1, 2))
    chex.assert_trees_all_equal_shapes_and_dtypes(first, second)
    assert not np.allclose(jax.tree.leaves(first)[0], jax.tree.leaves(second)[0])
