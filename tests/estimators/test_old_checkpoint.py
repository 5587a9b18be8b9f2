"""A fit that the first release began ends with that release's model."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ncjax
from tests.helpers import FIXTURES

ROWS = np.arange(210)
X = pd.DataFrame(
    {"size": np.exp(ROWS % 17 / 2), "shop": [f"shop {i}" for i in ROWS % 70]}
)  # a long tail; over 64 shops
Y = np.log(X["size"]) + ROWS % 7 / 4
ARGUMENTS = {"n_members": 2, "member": ncjax.MLP((2,), "tanh"), "steps": 60, "cv": 2, "random_state": 0}


@pytest.mark.parametrize("is_finished", [True, False])
def test_it_resumes_to_the_first_releases_predictions(tmp_path, is_finished):
    expected = json.loads((FIXTURES / "checkpoint-1-estimator.json").read_text())
    folder = shutil.copytree(FIXTURES / "checkpoint-1-estimator", tmp_path / "work")
    if not is_finished:
        (folder / "runs-1-0.safetensors").unlink()
    model = ncjax.NCRegressor(**ARGUMENTS).fit(X, Y, checkpoint=folder)
    assert model.strength_ == expected["strength"]
    assert_allclose(model.predict(X[:4]), expected["predictions"], rtol=1e-4)
    ncjax.save(model, tmp_path / "model")
    assert_allclose(ncjax.load(tmp_path / "model").predict_interval(X), model.predict_interval(X))
    with pytest.raises(ValueError, match="other work"):
        model.fit(X, -Y, checkpoint=folder)
