"""What release 0.3 stored predicts as it did, with the parts that its format added: priors, gaps, ids and drift."""

import json
import pickle
import shutil
from dataclasses import replace

import equinox as eqx
import numpy as np
import pytest
from numpy.testing import assert_allclose

import ncjax
from ncjax.storage.file import read_file
from tests import stored_table as stored
from tests.helpers import FIXTURES, KEY, TANH_MLP

pytestmark = pytest.mark.filterwarnings("ignore:these rows are unlike", "ignore:.*the loss is about")

EXPECTED = json.loads((FIXTURES / "format-5-predictions.json").read_text())
X = stored.X[:3]
# Half are past the last training date, and the first has a new id.
NEW = stored.ORDERS[::60].assign(
    when=lambda rows: rows.when + np.timedelta64(200, "D"),
    came=lambda rows: rows.came + np.timedelta64(200, "D"),
    customer=[7, 1001, 1002, 1003],
)
SHIFTED = stored.ORDERS.assign(depth=stored.ORDERS.depth + 1)
RESULT_OF = {
    "regressor": lambda model: [*model.predict_interval(NEW).ravel(), *model.drift(SHIFTED)["shift"]],
    "classifier": lambda model: [*model.predict_proba(NEW).ravel(), *model.explain(NEW).baseline],
    "model": lambda model: ncjax.member_outputs(model, X),
    "joined": lambda model: ncjax.member_outputs(model, X),
    "forest": lambda model: ncjax.predict(model, X),
    "sweep": lambda result: [*result.test_loss.ravel(), *ncjax.predict(result.models[-1, 0, 0], X)],
}
WITH_PRIORS = ncjax.Recipe(member=TANH_MLP, n_members=2, epochs=10, batch_size=8, prior=2.0)


def build(key):
    return eqx.nn.MLP(X.shape[1], "scalar", width_size=2, depth=1, key=key)


@pytest.mark.parametrize("name", RESULT_OF)
def test_files_and_pickles_open(name):
    path = FIXTURES / f"{name}-5.ncjax"
    assert read_file(path, "model").version == 5
    pickled = pickle.loads((FIXTURES / "pickles-5.pickle").read_bytes())[name]
    for opened in ncjax.load(path), pickled:
        assert_allclose(RESULT_OF[name](opened), EXPECTED[name], rtol=1e-4, atol=1e-5)


def test_an_equinox_model_opens_with_its_own_code_alone():
    path = FIXTURES / "equinox-5.ncjax"
    model = ncjax.load(path, member=ncjax.from_equinox(build))
    assert_allclose(ncjax.predict(model, X), EXPECTED["equinox"], rtol=1e-4, atol=1e-5)
    other = ncjax.from_equinox(lambda key: eqx.nn.MLP(X.shape[1], "scalar", 2, 1, activation=abs, key=key))
    with pytest.raises(ValueError, match="gives other results"):
        ncjax.load(path, member=other)


def test_other_results_open():
    old = pickle.loads((FIXTURES / "results-5.pickle").read_bytes())
    assert_allclose(ncjax.predict(old["state"], X), EXPECTED["state"], rtol=1e-4, atol=1e-5)
    assert old["recipe"] == replace(WITH_PRIORS, optimizer=[ncjax.sgd(0.1), ncjax.adamw(0.01)])
    for name in "evaluation", "comparison":
        assert_allclose(old[name].to_frame().select_dtypes("number"), EXPECTED[name], rtol=1e-6)


def test_a_fit_with_priors_resumes(tmp_path):
    folder = shutil.copytree(FIXTURES / "checkpoint-5-priors", tmp_path / "work")
    epochs = []
    model = ncjax.fit(
        KEY, WITH_PRIORS, stored.X, stored.Y, 0.5, checkpoint=folder, on_epoch=lambda epoch, _: epochs.append(epoch)
    )
    assert epochs[0] == 4
    assert_allclose(ncjax.predict(model, X), EXPECTED["priors"], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("lost", ["nothing", "setting-0"])
def test_an_estimator_resumes_by_its_stored_plan(lost, tmp_path, monkeypatch):
    folder = shutil.copytree(
        FIXTURES / "checkpoint-5-estimator", tmp_path / "work", ignore=shutil.ignore_patterns(lost)
    )
    monkeypatch.delattr("ncjax.tabular.estimators.stages.make_plan")
    model = ncjax.NCRegressor(**stored.ARGUMENTS).fit(stored.ORDERS, stored.SPENT, checkpoint=folder)
    assert_allclose(RESULT_OF["regressor"](model), EXPECTED["regressor"], rtol=1e-3, atol=1e-3)
