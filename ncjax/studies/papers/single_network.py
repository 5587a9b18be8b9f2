"""2003 §4: at λ = 1 the ensemble follows one large network that is trained at M times the rate."""

from typing import Any

import jax
import jax.numpy as jnp
import pandas as pd
from jax import Array

import ncjax
from ncjax.studies.papers.common import Options, Report, panels, preprocessing

MEMBERS = 3
RATE = 0.1
MEMBER = ncjax.MLP(hidden=(3,), activation="sigmoid", output="sigmoid", init_range=0.5)  # the paper's Figure 3


def network_error(params: Any, x: Array, y: Array) -> Array:
    """The error ½(f̄−d)² of the members seen as one network with fixed output weights 1/M: 2003 (12) to (14)."""
    outputs = jax.vmap(lambda member_params: MEMBER.apply(member_params, (), x, key=jax.random.key(0), train=False)[0])(
        params
    )
    return 0.5 * jnp.mean((outputs.mean(0)[:, 0] - y) ** 2)


@jax.jit
def backpropagate(params: Any, x: Array, y: Array, rate: float) -> Any:
    """One per-pattern epoch of plain gradient descent, which knows nothing of NC."""

    def update(params: Any, row: tuple[Array, Array]) -> tuple[Any, None]:
        return jax.tree.map(lambda p, g: p - rate * g, params, jax.grad(network_error)(params, *row)), None

    return jax.lax.scan(update, params, (x[:, None], y[:, None]))[0]


def run(options: Options) -> Report:
    """Train the ensemble and the one network side by side, and compare their weights."""
    x, y = ncjax.datasets.heart()
    recipe = ncjax.Recipe(member=MEMBER, n_members=MEMBERS, optimizer=ncjax.sgd(RATE))

    @jax.jit
    def nc_epoch(state: ncjax.State, x: Array, y: Array) -> ncjax.State:
        return jax.lax.scan(lambda s, row: (ncjax.step(recipe, s, *row, 1.0), None), state, (x[:, None], y[:, None]))[0]

    rows = []
    error = jax.jit(network_error)
    with jax.enable_x64(True):
        x = jnp.asarray(preprocessing(options.scaling).fit_transform(x))
        y = jnp.asarray(y, float)
        state = ncjax.init(jax.random.key(0), recipe, x, y)
        fast = slow = state.params
        for epoch in range(1, options.size(200, 5) + 1):
            state = nc_epoch(state, x, y)
            fast = backpropagate(fast, x, y, MEMBERS * RATE)
            slow = backpropagate(slow, x, y, RATE)
            row = {"epoch": epoch, "ensemble_error": float(error(state.params, x, y))}
            for name, params in (("at_m_times_rate", fast), ("at_same_rate", slow)):
                gaps = jax.tree.leaves(jax.tree.map(lambda a, b: jnp.abs(a - b).max(), params, state.params))
                row |= {f"error_{name}": float(error(params, x, y)), f"weight_gap_{name}": float(max(gaps))}
            rows.append(row)
    table = pd.DataFrame(rows)

    figure, (left, right) = panels(1, 2)
    left.plot(table.epoch, table.ensemble_error, color="0.75", linewidth=6, label="NC ensemble at λ = 1")
    for i, (name, label) in enumerate({"at_m_times_rate": "M times the rate", "at_same_rate": "the same rate"}.items()):
        look = {"label": f"one network, {label}", "markevery": 0.1} | ncjax.plot.style(i)
        left.plot(table.epoch, table[f"error_{name}"], **look)
        right.plot(table.epoch, table[f"weight_gap_{name}"], **look)
    left.set(xlabel="epoch", ylabel=r"training error, $\frac{1}{2}(\bar f - d)^2$")
    right.set(xlabel="epoch", ylabel="largest weight difference from the ensemble", yscale="log")
    left.legend(frameon=False)
    right.legend(frameon=False)
    text = (
        f"Largest difference in any weight over {len(table)} epochs on heart, in float64, from the ensemble at λ = 1:\n"
        f"  one network at M times the rate  {table.weight_gap_at_m_times_rate.max():.1e}\n"
        f"  one network at the same rate     {table.weight_gap_at_same_rate.max():.1e}"
    )
    return Report(table, figure, text)
