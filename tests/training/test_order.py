import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from ncjax.training.order import shuffled


def orders(count, epochs):
    key = jnp.array([1, 2], jnp.uint32)
    return np.asarray(jax.jit(jax.vmap(lambda e: shuffled(jnp.arange(count), count, key, e)))(jnp.arange(epochs)))


@pytest.mark.parametrize("count", [1, 2, 17, 70_001])
def test_every_epoch_has_every_row_once(count):
    assert (np.sort(orders(count, 3)) == np.arange(count)).all()


def test_positions_and_neighbours_are_uniform():
    drawn = orders(23, 5000)
    assert stats.chisquare(np.bincount(drawn[:, 0])).pvalue > 0.001
    assert stats.chisquare(np.bincount((drawn[:, 1] - drawn[:, 0]) % 23)[1:]).pvalue > 0.001
