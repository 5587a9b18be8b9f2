"""Warnings point at the user's line."""

from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline

import ncjax
from tests.helpers import KEY, regression
from tests.networks.test_flax_adapter import OddDropout

X, Y = regression()
WITH_ID = pd.DataFrame({"x": X[:, 0], "id": np.arange(40)})
SHOPS = pd.DataFrame({"shop": [f"s{row % 40}" for row in range(400)]})
SALES = np.tile(X[:, 0], 10) + np.random.default_rng(0).normal(scale=0.1, size=400)
ODD = ncjax.Recipe(member=ncjax.from_flax(OddDropout()), n_members=2, epochs=1)


def read(folder):
    (folder / "table.csv").write_text("a,a\n1,2\n")
    ncjax.read_table(folder / "table.csv")


@pytest.mark.parametrize(
    "call",
    [
        read,
        lambda _: make_pipeline(ncjax.NCRegressor(n_members=2, steps=10, cv=2)).fit(WITH_ID, Y),
        lambda _: ncjax.NCRegressor(n_members=2, steps=100, cv=2, random_state=0).fit(SHOPS, SALES),
        lambda _: ncjax.fit(KEY, ncjax.Recipe(epochs=1), X, Y, 1.01),
        lambda _: jax.jit(ncjax.train)(KEY, ODD, X, Y, 0.5),
    ],
    ids=["a file", "in a pipeline", "new ids", "a strength", "under jit"],
)
def test_a_warning_names_the_callers_file(call, tmp_path):
    with pytest.warns(UserWarning, match=".") as warned:
        call(tmp_path)
    assert {each.filename for each in warned} == {__file__}


def test_no_module_warns_by_a_count_of_frames():
    sources = Path(ncjax.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if "warnings.warn(" in path.read_text()] == ["messages.py"]
