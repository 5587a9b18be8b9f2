"""NumPy's functions give the same in a graph as on an array."""

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ncjax.exporting.graph import Graph
from ncjax.exporting.tensor import graph_input
from ncjax.tabular.columns.dates import PARTS, date_values

RNG = np.random.default_rng(0)
GRID = np.sort(RNG.normal(size=65))
LONG = np.sort(RNG.integers(-900, 900, 7000)) / 300  # which takes three rounds of search, and has ties
X = np.concatenate([RNG.normal(size=240) * 2, GRID, LONG[::100], [1e300, -1e300, 0]]).reshape(-1, 3)
WITH_BLANKS = np.where(RNG.random(X.shape) < 0.1, np.nan, X)


def in_graph(function, x):
    given = graph_input(x.dtype, *x.shape[1:])
    content = Graph({"x": given}, {"y": function(given)}, notes={}).as_bytes()
    return onnxruntime.InferenceSession(content).run(None, {"x": x})[0]


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda x: np.interp(x, GRID, np.sinh(GRID)), WITH_BLANKS),
        (lambda x: np.searchsorted(LONG, x), X),
        (lambda x: np.searchsorted(LONG, x, "right"), X),
        (lambda x: np.isin(x, [*LONG[::7], np.nan]), WITH_BLANKS),
        (lambda x: np.clip(x, -1, np.array([0, 1, np.inf])), WITH_BLANKS),
        (lambda x: np.nan_to_num(np.floor(np.clip(x, -99, 99) * 9) % 7), WITH_BLANKS),
        (lambda x: np.round(np.clip(x, -9, 9), 9), X),
        (lambda x: np.hstack([x[:, np.array([True, False, True])], x[:, 1, None] > 0, x[..., -1:]]), X),
        (lambda x: np.take_along_axis(x, np.argsort(x, axis=1), 1)[:, ::2], X),
    ],
)
def test_to_the_last_bit(function, x):
    found = in_graph(function, x)
    assert found.dtype == function(x).dtype
    assert_array_equal(found, function(x))


def test_a_dates_parts_have_the_right_digits_even_near_zero():
    seconds = np.append(3600.0 * RNG.integers(-(10**7), 7 * 10**7, 999), np.nan)

    def parts(x):
        return date_values(x, tuple(PARTS))

    assert_allclose(in_graph(parts, seconds), parts(seconds), rtol=1e-14)


def test_code_that_needs_a_value_is_refused():
    x = graph_input(float, 2)
    for use in bool, np.asarray, np.sort, np.add.reduce:
        with pytest.raises(TypeError):
            use(x)
