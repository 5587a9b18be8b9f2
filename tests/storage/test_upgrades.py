"""Earlier releases' estimators, pickles and checkpoints predict as they did."""

import importlib.util
import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ncjax
from ncjax.networks.catalogue import settings_text
from ncjax.networks.forest import Forest
from ncjax.storage.file import Stored
from ncjax.storage.upgrades.checkpoints import upgraded_fingerprint
from ncjax.storage.upgrades.names import IN_FORMER_MODULES, IN_LOSSES
from ncjax.tabular.estimators.kinds.trees import Trees
from tests import stored_table as stored
from tests.helpers import FIXTURES, regression

X, Y = stored.FIRST_TABLE, stored.FIRST_TARGET
ARGUMENTS = {"n_members": 2, "member": ncjax.MLP((2,), "tanh"), "steps": 60, "cv": 2, "random_state": 0}


@pytest.mark.slow_after(1)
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


NEW = stored.TABLE[::60]
FORMAT_3 = json.loads((FIXTURES / "format-3-estimators.json").read_text())


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("lost", [(), ("setting-3", "refit-3", "refit-2", "widths")])
def test_a_format_3_fit_resumes_with_its_own_folds_and_dates(tmp_path, lost):
    folder = shutil.copytree(FIXTURES / "checkpoint-3-estimator", tmp_path / "work")
    for name in lost:
        shutil.rmtree(folder / name, ignore_errors=True)
    model = ncjax.NCRegressor(**stored.ARGUMENTS, member=ncjax.TabularMLP((2,)), refit=True)
    model.fit(stored.TABLE, stored.AMOUNT, checkpoint=folder)
    assert_allclose(model.predict(NEW), FORMAT_3["checkpoint"], rtol=1e-3)
    with pytest.raises(ValueError, match="other work"):
        model.fit(stored.TABLE, 2 - stored.AMOUNT, checkpoint=folder)


def test_format_3_still_reads_dates_in_utc_and_two_fields_as_hours():
    assert_allclose(ncjax.load(FIXTURES / "dates-3.ncjax").predict_interval(NEW), FORMAT_3["dates"], rtol=1e-5)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("version", [2, 3])
def test_pickles_open_and_are_pickled_anew(version):
    first = pickle.loads((FIXTURES / f"pickles-{version}.pickle").read_bytes())
    x = np.sin(np.arange(9.0).reshape(3, 3))
    for old in first, pickle.loads(pickle.dumps(first)):
        expected = old["expected"]
        assert_allclose(old["regressor"].predict_interval(NEW), expected["regressor"], rtol=1e-5, atol=1e-6)
        assert_allclose(old["classifier"].predict_proba(NEW), expected["classifier"], rtol=1e-5)
        for name, model in old["models"].items():
            assert_allclose(ncjax.predict(model, x), expected["models"][name], rtol=1e-5, atol=1e-6)
        assert_allclose(old["sweep"].test_loss, expected["sweep"])
        assert_allclose(old["diagnosis"].to_frame().value, expected["diagnosis"])
        assert (old["recipe"].epochs, old["unfitted"].get_params()["time_limit"]) == (2, None)


FORMAT_4 = json.loads((FIXTURES / "format-4-predictions.json").read_text())
LATER = NEW.assign(when=NEW.when + np.timedelta64(200, "D"))  # half of them past the last training date


def test_format_4s_files_and_pickles_open():
    x = regression()[0][:3]
    result_of = {
        "regressor": lambda model: model.predict_interval(LATER),
        "classifier": lambda model: model.predict_proba(LATER),
        "model": lambda model: ncjax.predict(model, x),
        "forest": lambda model: ncjax.predict(model, x),
        "sweep": lambda result: result.test_loss,
    }
    loaded = {name: ncjax.load(FIXTURES / f"{name}-4.ncjax") for name in result_of}
    for name, stored_thing in [*loaded.items(), *pickle.loads((FIXTURES / "pickles-4.pickle").read_bytes()).items()]:
        assert_allclose(result_of[name](stored_thing), FORMAT_4[name], rtol=1e-4, atol=1e-5)


def test_a_format_4_fit_resumes_by_its_stored_plan(tmp_path, monkeypatch):
    folder = shutil.copytree(FIXTURES / "checkpoint-4-estimator", tmp_path / "work")
    shutil.rmtree(folder / "setting-0")
    monkeypatch.delattr("ncjax.tabular.estimators.stages.make_plan")
    model = ncjax.NCRegressor(**stored.ARGUMENTS)
    model.fit(stored.TABLE[["size", "depth", "shop"]], stored.AMOUNT, checkpoint=folder)
    assert_allclose(model.predict(NEW), FORMAT_4["checkpoint"], rtol=1e-3)
    for name in folder.glob("setting-*"):
        shutil.rmtree(name)
    with pytest.raises(ValueError, match="other work"):
        model.fit(stored.TABLE[["size", "depth", "shop"]].eval("depth = depth * 100"), stored.AMOUNT, checkpoint=folder)


def test_format_4s_other_results_open():
    old = pickle.loads((FIXTURES / "results-4.pickle").read_bytes())
    expected = old["expected"]
    for name in ("evaluation", "diagnosis", "comparison", "experiment"):
        assert_allclose(old[name].to_frame().select_dtypes("number"), expected[name], rtol=1e-6)
    x = np.sin(np.arange(9.0).reshape(3, 3))
    assert_allclose(ncjax.predict(old["state"], x), expected["state"], rtol=1e-5)
    assert old["batch"].params[0]["kernel"].shape == (2, 2, 3, 2)
    assert old["recipe"].optimizer is ncjax.sgd(0.1, 0.5)
    assert (old["methods"]["fit"].func, old["methods"]["bagging"]) == (ncjax.fit, ncjax.family.bagging)
    assert (old["features"][0].kind, old["unfitted"].member) == ("number", ncjax.MLP((3,)))
    assert isinstance(old["error"], ncjax.DivergenceError)


def test_no_file_is_hidden_by_a_former_module_of_its_name():
    package = Path(ncjax.__file__).parent
    for file in package.rglob("*.py"):
        name = ".".join(file.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__")
        assert importlib.util.find_spec(name).origin == str(file)  # an empty module has no spec, and so raises


def test_every_former_name_is_found():
    for name in IN_FORMER_MODULES | IN_LOSSES:
        module, attribute = name.split(":")
        assert pickle.loads(f"c{module}\n{attribute}\n.".encode())


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    ["ncjax.sweeps.results\nSweep", "ncjax.training.stated\nsgd", "ncjax.family.gefs\ngefs", "ncjax.plot.look\nstyle"],
)
def test_a_former_name_is_found_before_ncjax_is_imported(name):
    code = f"import pickle; print(pickle.loads({f'c{name}{chr(10)}.'.encode()!r}).__name__)"
    found = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert found.stdout.strip() == name.split()[1], found.stderr


@pytest.mark.parametrize(
    "member",
    [
        ncjax.MLP(),
        ncjax.MLP((3,), "tanh", "sigmoid", np.float32(0.5)),
        ncjax.BatchEnsemble((4, 4)),
        ncjax.TabularMLP(penalty=1e-5, columns=(3, (-0.5, 1e20)), dropout=0.1),
        Forest(3, 8, ((1, 5),), gives_logs=True),
    ],
)
def test_a_member_that_a_checkpoint_knew_by_position_is_known_by_name(member):
    manifest = Stored({"fingerprint": {"member": str(tuple(vars(member).values()))}}, arrays={}, version=4)
    assert upgraded_fingerprint(manifest, given={}, splits=()) == {"member": settings_text(member)}


def test_a_format_4_fits_forests_are_not_grown_again(tmp_path, monkeypatch):
    folder = shutil.copytree(FIXTURES / "checkpoint-4-estimator", tmp_path / "work")
    monkeypatch.setattr(Trees, "fit", None)
    model = ncjax.NCRegressor(**stored.ARGUMENTS)
    model.fit(stored.TABLE[["size", "depth", "shop"]], stored.AMOUNT, checkpoint=folder)
    assert_allclose(model.predict(NEW), FORMAT_4["checkpoint"], rtol=1e-3)
