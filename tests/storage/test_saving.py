import copy
import json
import math
import os
import pickle
import pickletools
import re
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose, assert_array_equal

import ncjax
from ncjax.storage.arrays import as_json_and_arrays
from ncjax.storage.file import read_file, write_file
from tests import stored_table as stored
from tests.helpers import FIXTURES, KEY, TANH_MLP, regression

X, Y = regression()


def test_format_1_still_opens():
    expected = json.loads((FIXTURES / "format-1-predictions.json").read_text())
    table = pd.DataFrame(
        {"size": [0.5, None], "kind": ["a", "new"], "when": pd.to_datetime(["2024-02-01", "2025-07-09"])}
    )
    model, regressor, classifier = (ncjax.load(FIXTURES / f"{name}-1.ncjax") for name in expected)
    assert_allclose(ncjax.predict(model, np.eye(3)), expected["model"], rtol=1e-5)
    assert_allclose(regressor.predict_interval(table), expected["regressor"], rtol=1e-6)
    assert_allclose(classifier.predict_proba(table), expected["classifier"], rtol=1e-6)
    assert (classifier.classes_.tolist(), classifier.path_.shape, len(model.history.ambiguity)) == (
        ["no", "yes"],
        (1, 8),
        3,
    )


def test_format_2_still_opens():
    expected = json.loads((FIXTURES / "format-2-predictions.json").read_text())
    model, shared, result, regressor = (ncjax.load(FIXTURES / f"{name}-2.ncjax") for name in expected)
    assert_allclose(ncjax.predict(model, np.eye(3)), expected["model"], rtol=1e-5)
    assert_allclose(ncjax.predict(shared, np.eye(3)), expected["shared"], rtol=1e-5)
    assert_allclose(result.test_loss, expected["sweep"], rtol=1e-6)
    assert_allclose(regressor.predict(np.eye(3)), expected["regressor"], rtol=1e-5)


def test_format_3_still_opens():
    expected = json.loads((FIXTURES / "format-3-predictions.json").read_text())
    regressor, classifier = (ncjax.load(FIXTURES / f"{name}-3.ncjax") for name in expected)
    table = pd.DataFrame({"size": [0.5, None], "kind": ["a", "b"]})
    assert_allclose(regressor.predict_quantiles(table), expected["regressor"], rtol=1e-5)
    assert_allclose(classifier.predict_proba(table), expected["classifier"], rtol=1e-5)


def test_an_old_estimator_saved_again_keeps_its_encoder_and_its_one_width(tmp_path):
    table = pd.DataFrame({"size": [0.5, 2.0], "kind": ["a", "b"], "when": pd.to_datetime(["2024-02-01"] * 2)})
    ncjax.save(old := ncjax.load(FIXTURES / "regressor-1.ncjax"), tmp_path / "m")
    bounds = ncjax.load(tmp_path / "m").predict_interval(table, 0.8)
    sizes = read_file(FIXTURES / "regressor-1.ncjax", "model").arrays["/estimator/fitted/residuals_"]
    half_width = sizes[math.ceil(0.8 * (len(sizes) + 1)) - 1]
    assert_allclose(bounds, old.predict(table)[:, None] + [-half_width, half_width], rtol=1e-12)


def test_a_users_loss_is_passed_back_in(tmp_path):
    loss = ncjax.Loss(lambda f, d: abs(f - d))
    model = ncjax.fit(KEY, ncjax.Recipe(member=TANH_MLP, loss=loss, epochs=1), X, Y, 0.5)
    ncjax.save(model, tmp_path / "m")
    on_host = jax.device_get(model)  # where a loaded model is; an accelerator would round otherwise
    assert_array_equal(ncjax.predict(ncjax.load(tmp_path / "m", loss=loss), X), ncjax.predict(on_host, X))
    with pytest.raises(ValueError, match="loss="):
        ncjax.load(tmp_path / "m")
    with pytest.raises(ValueError, match="inverse_link, is not the one"):
        ncjax.load(tmp_path / "m", loss=ncjax.Loss(loss.value, inverse_link=jax.numpy.exp))


def test_any_changed_byte_is_caught(tmp_path):
    write_file(tmp_path / "f", "model", {"a": 1.5}, {"w": np.arange(6.0).reshape(2, 3).T})
    content = (tmp_path / "f").read_bytes()
    assert_array_equal(read_file(tmp_path / "f", "model")[1]["w"], [[0, 3], [1, 4], [2, 5]])
    for position in range(len(content)):
        (tmp_path / "g").write_bytes(content[:position] + bytes([content[position] ^ 1]) + content[position + 1 :])
        with pytest.raises(ValueError, match=r"damaged|changed|not an ncjax|newer ncjax"):
            read_file(tmp_path / "g", "model")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda good: good[:-1], "truncated"),
        (lambda good: b"", "truncated"),
        (lambda good: pickle.dumps([1]), "not an ncjax model"),
        (lambda good: safetensors.numpy.save({"w": np.ones(2)}), "not an ncjax model"),
        (lambda good: good.replace(b'"format_version":"1"', b'"format_version":"9"'), "newer ncjax"),
    ],
)
def test_bad_files(content, message, tmp_path):
    (tmp_path / "m").write_bytes(content((FIXTURES / "model-1.ncjax").read_bytes()))
    with pytest.raises(ValueError, match=message):
        ncjax.load(tmp_path / "m")


def test_a_write_is_atomic_and_honours_the_umask(tmp_path, monkeypatch):
    model, mask = ncjax.load(FIXTURES / "model-1.ncjax"), os.umask(0o027)
    try:
        ncjax.save(model, tmp_path / "m")
    finally:
        os.umask(mask)
    before = (tmp_path / "m").read_bytes()
    assert (tmp_path / "m").stat().st_mode & 0o777 == 0o640
    monkeypatch.setattr(os, "fsync", lambda descriptor: os.close(-1))
    with pytest.raises(OSError, match="/m'"):
        ncjax.save(ncjax.load(FIXTURES / "regressor-1.ncjax"), tmp_path / "m")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_the_first_releases_pickles_still_open(tmp_path):
    old = pickle.loads((FIXTURES / "pickles-1.pickle").read_bytes())
    for name, model in old["models"].items():
        assert_allclose(ncjax.predict(model, X[:3]), old["predictions"][name], rtol=1e-5)
    ncjax.save(old["models"]["classifier"], tmp_path / "m")  # its loss is known by name again
    assert_allclose(ncjax.predict(ncjax.load(tmp_path / "m"), X[:3]), old["predictions"]["classifier"], rtol=1e-5)
    assert_allclose(old["estimator"].predict(X[:3]), old["estimates"], rtol=1e-5)
    assert old["sweep"].paired_test().difference[0] == 0 != old["sweep"].paired_test().difference[1]
    assert (old["path"].weights.shape, old["diagnosis"].to_frame().shape) == ((2, 2, 3), (3, 3))


@pytest.fixture(scope="module")
def fitted():
    table, arguments = stored.TABLE.drop(columns=["day", "wait"]), stored.ARGUMENTS | {"strength": 0.5}
    recipe, amount = ncjax.Recipe(member=TANH_MLP, epochs=2), stored.AMOUNT * (stored.SOURCE % 3 > 0)
    return {
        "regressor": ncjax.NCRegressor(**arguments).fit(table, amount, sample_weight=1 + stored.ROWS % 2),
        "classifier": ncjax.NCClassifier(**arguments).fit(table, stored.LABEL),
        "model": ncjax.fit(KEY, recipe, X, Y, 0.5),
        "sweep": ncjax.sweep(KEY, recipe, X, Y, [0, 0.5], folds=2, keep_models=True),
    }


@pytest.mark.parametrize("name", ["regressor", "classifier", "model", "sweep"])
def test_a_file_whose_parts_do_not_fit_is_refused_as_damaged(fitted, name, tmp_path):
    ncjax.save(fitted[name], tmp_path / "m")
    metadata, arrays, _ = read_file(tmp_path / "m", "model")
    unchecked = re.compile("oof_predictions_|splits|/[1-9]/")  # which predict nothing, or repeat the first
    for path in (path for path in arrays if arrays[path].ndim and not unchecked.search(path)):
        for changed in ({path: arrays[path][1:]}, {path: np.concatenate([arrays[path]] * 2)}):
            write_file(tmp_path / "bad", "model", metadata, arrays | changed)
            with pytest.raises(ValueError, match="damaged"):
                ncjax.load(tmp_path / "bad")
    if folds := metadata["dict"]["data"]["dict"].get("folds"):
        folds.pop()
        write_file(tmp_path / "bad", "model", metadata, arrays)
        with pytest.raises(ValueError, match=r"damaged: .* folds"):
            ncjax.load(tmp_path / "bad")


def our_names_in(data):
    return {name.split()[1] for code, name, _ in pickletools.genops(data) if code.name == "GLOBAL" and "ncjax" in name}


def test_a_pickle_names_one_function_of_ours_and_predicts_the_same(fitted):
    data = pickle.dumps(fitted, protocol=2)
    assert our_names_in(data) == {"unpickle"}
    again = pickle.loads(data)
    new = stored.TABLE[:5]
    assert_array_equal(again["regressor"].predict_interval(new), fitted["regressor"].predict_interval(new))
    assert_array_equal(
        ncjax.predict(again["sweep"].models[1, 1, 0], X), ncjax.predict(fitted["sweep"].models[1, 1, 0], X)
    )


@pytest.mark.filterwarnings("ignore:.*past the joint bound")
def test_a_sweeps_diverged_models_are_pickled_alike_and_stay_diverged():
    recipe = ncjax.Recipe(optimizer=ncjax.sgd(0.1), epochs=20)
    result = ncjax.sweep(jax.random.key(0), recipe, X, Y, [0, 50], folds=2, keep_models=True)
    data = pickle.dumps(result, protocol=2)
    assert our_names_in(data) == {"unpickle"}
    with pytest.raises(ValueError, match="diverged"):
        ncjax.predict(pickle.loads(data).models[1, 0, 0], X)


def test_a_batch_of_models_pickles_too(fitted):
    batch = jax.tree.map(lambda leaf: np.stack([leaf] * 3), fitted["model"])
    assert_array_equal(pickle.loads(pickle.dumps(batch)).params[0]["kernel"], batch.params[0]["kernel"])


class Tagged(ncjax.NCRegressor):
    pass


def test_a_users_subclass_comes_back_from_a_pickle_and_as_our_class_from_a_file(tmp_path):
    model = Tagged(**stored.ARGUMENTS, member=ncjax.TabularMLP((2,))).fit(X, Y)
    model.tag = "mine"
    ncjax.save(model, tmp_path / "m")
    copied, loaded = copy.deepcopy(model), ncjax.load(tmp_path / "m")
    assert (type(copied), copied.tag, type(loaded)) == (Tagged, "mine", ncjax.NCRegressor)
    assert_array_equal(copied.predict(X), loaded.predict(X))


@pytest.mark.parametrize("name", ["fit", "Recipe", "__class__", "nothing"])
def test_a_file_can_name_only_what_is_saved(name, tmp_path):
    write_file(tmp_path / "m", "model", *as_json_and_arrays({"class": name, "data": {}, "notes": {}}))
    with pytest.raises(ValueError, match=r"damaged: .* nothing that ncjax saves"):
        ncjax.load(tmp_path / "m")


A_MODELS_LIFE = """
import pickle, sys
finders = list(sys.meta_path)
import ncjax
assert sys.meta_path == finders
import jax
x, y = ncjax.datasets.heart()
model = ncjax.fit(jax.random.key(0), ncjax.Recipe(epochs=1, loss="logistic"), x / 100, y, 0.5, checkpoint="work")
ncjax.family.unlabelled_error(jax.random.key(0), ncjax.Recipe(epochs=1), x / 100, y, unlabelled=x / 100)
ncjax.save(model, "model")
ncjax.predict(pickle.loads(pickle.dumps(ncjax.load("model"))), x)
print(sorted({"sklearn", "pandas", "pyarrow", "matplotlib"} & sys.modules.keys()))
"""


@pytest.mark.slow
def test_a_models_life_needs_no_library_of_tables_or_plots(tmp_path):
    done = subprocess.run([sys.executable, "-c", A_MODELS_LIFE], cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, done.returncode) == ("[]\n", 0), done.stderr
