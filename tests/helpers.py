"""Small data, and the slow, obvious NumPy that the library is tested against."""

from pathlib import Path

import jax
import numpy as np
import optax

import ncjax

FIXTURES = Path(__file__).parent / "fixtures"
KEY = jax.random.key(0)
SIGMOID_MLP = ncjax.MLP((3,), "sigmoid", "sigmoid", 0.5)
TANH_MLP = ncjax.MLP((4,), "tanh")
SGD, ADAM = optax.sgd(0.1), optax.adam(0.02)
KERNEL_ADAM = ncjax.adamw(0.02, weight_decay=0)  # `ADAM` with nothing to compile, where the engine is not the subject


def regression(n_rows=40, n_features=3, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n_rows, n_features))
    return x, np.sin(x[:, 0]) + 0.5 * x[:, 1] + 0.1 * rng.normal(size=n_rows)


def binary(n_rows=40):
    x, y = regression(n_rows)
    return x, (y > 0).astype(float)


def assert_trees_close(a, b, atol=1e-5):
    for left, right in zip(jax.tree.leaves(a), jax.tree.leaves(b), strict=True):
        np.testing.assert_allclose(left, right, rtol=0, atol=atol)


def member_of(tree, i):
    return jax.tree.map(lambda leaf: np.array(leaf[i], float), tree)


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


def forward(layers, row):
    """One member of SIGMOID_MLP on one row: its hidden units and its output."""
    hidden = sigmoid(row @ layers[0]["kernel"] + layers[0]["bias"])
    return hidden, sigmoid(hidden @ layers[1]["kernel"] + layers[1]["bias"])[0]


def backward(layers, row, signal, rate=0.1):
    """Backpropagate `signal`, the derivative at the output, and update `layers` in place."""
    hidden, f = forward(layers, row)
    delta = signal * f * (1 - f)
    hidden_delta = delta * layers[1]["kernel"][:, 0] * hidden * (1 - hidden)
    layers[1]["kernel"][:, 0] -= rate * delta * hidden
    layers[1]["bias"] -= rate * delta
    layers[0]["kernel"] -= rate * np.outer(row, hidden_delta)
    layers[0]["bias"] -= rate * hidden_delta


def rule_signal(rule, f, i, d, strength):
    others = [f[j] for j in range(len(f)) if j != i]
    if rule == "liu":
        return f[i] - d - strength * (f[i] - np.mean(f))
    if rule == "full":
        return f[i] - d - strength * 2 * (len(f) - 1) / len(f) * (f[i] - np.mean(f))
    return f[i] - d + strength * sum(other - (d if rule == "target" else 0.5) for other in others)


def first_members(recipe, x, y):
    params = ncjax.init(KEY, recipe, x, y).params
    return [member_of(params, i) for i in range(recipe.n_members)]


def stack(members):
    return jax.tree.map(lambda *leaves: np.stack(leaves), *members)
