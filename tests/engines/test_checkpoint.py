import errno
import functools
import os
import shutil
from dataclasses import replace

import numpy as np
import optax
import pytest
from flax import linen
from numpy.testing import assert_allclose

import ncjax
from ncjax.engines.fingerprint import recipe_fingerprint
from ncjax.engines.sweeps.runs import train_runs
from ncjax.engines.sweeps.splits import NO_ROWS, Split
from ncjax.runtime.progress import Pace
from ncjax.storage import checkpoint
from ncjax.storage.checkpoint import differences
from ncjax.storage.file import read_file, write_file
from ncjax.training.checks import check_rows
from tests.helpers import FIXTURES, KEY, TANH_MLP, assert_trees_close
from tests.stored_table import X, Y

RECIPE = ncjax.Recipe(member=TANH_MLP, n_members=2, optimizer=optax.adam(0.01), epochs=10, batch_size=8)


def fit(**changes):
    return ncjax.fit(**{"key": KEY, "recipe": RECIPE, "x": X, "y": Y, "strength": 0.5} | changes)


def sweep(**changes):
    return ncjax.sweep(**{"key": KEY, "recipe": RECIPE, "x": X, "y": Y, "strengths": [0, 0.5], "folds": 2} | changes)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_ten_epochs_and_ten_more_are_twenty(tmp_path):
    fit(checkpoint=tmp_path)
    longer = replace(RECIPE, epochs=20, optimizer=optax.adam(0.01))  # a new object that does the same
    assert_trees_close(fit(recipe=longer, checkpoint=tmp_path), fit(recipe=longer), atol=0)
    with pytest.raises(ValueError, match="past epochs=10"):
        fit(checkpoint=tmp_path)


@pytest.mark.slow_after(7)
@pytest.mark.parametrize(
    ("call", "changes", "name"),
    [
        (fit, {"y": Y + 1e-3}, "data"),
        (fit, {"key": ncjax.init(KEY, RECIPE, X, Y).key}, "key"),
        (fit, {"strength": 0.6}, "strength"),
        (fit, {"recipe": replace(RECIPE, optimizer=optax.adam(0.01, b2=0.99))}, "optimizer"),
        (fit, {"recipe": replace(RECIPE, optimizer=optax.adam(lambda n: 0.01 * (n < 5000)))}, "optimizer"),
        (fit, {"recipe": replace(RECIPE, optimizer=optax.adamw(0.01))}, "optimizer"),
        (fit, {"recipe": replace(RECIPE, rule="full")}, "rule"),
        (fit, {"recipe": replace(RECIPE, combiner="median")}, "combiner"),
        (fit, {"recipe": replace(RECIPE, strength_schedule=lambda step: step < 10**6)}, "strength_schedule"),
        (fit, {"recipe": replace(RECIPE, augment=lambda key, x: -x)}, "augment"),
        (fit, {"recipe": replace(RECIPE, divergence_factor=None)}, "divergence_factor"),
        (fit, {"init": ncjax.init(KEY, RECIPE, X, Y)}, "init"),
        (functools.partial(fit, validation=(X, Y)), {"recipe": replace(RECIPE, keep_best=True)}, "keep_best"),
        (functools.partial(fit, metrics={"m": lambda f, y: f[0]}), {"metrics": {"m": lambda f, y: f[1]}}, "metrics"),
        (sweep, {"trials": 2}, "trials"),
        (sweep, {"recipe": replace(RECIPE, epochs=11)}, "epochs"),
    ],
)
def test_other_work_is_refused_by_name_and_left_untouched(call, changes, name, tmp_path):
    call(checkpoint=tmp_path)
    before = contents(tmp_path)
    with pytest.raises(ValueError, match=rf"differs in {name}\."):
        call(checkpoint=tmp_path, **changes)
    assert contents(tmp_path) == before


def test_a_run_resumes_with_the_same_setting_in_another_form(tmp_path):
    first = ncjax.fit(KEY, replace(RECIPE, shuffle=None), X, Y, 0.5, checkpoint=tmp_path)
    again = ncjax.fit(KEY, replace(RECIPE, shuffle=False), X, Y, 0.5, checkpoint=tmp_path)
    assert_trees_close(again.params, first.params, atol=0)


def test_a_run_resumes_with_another_callback(tmp_path):
    seen = []
    fit(checkpoint=tmp_path, on_epoch=lambda epoch, model: epoch == 8)
    assert_trees_close(fit(checkpoint=tmp_path, on_epoch=lambda epoch, model: seen.append(epoch)), fit(), atol=0)
    assert seen == [8, 9, 10]


def test_a_users_network_and_loss_are_known_by_what_they_do():
    def fingerprint(activation, delta):
        network = linen.Sequential([linen.Dense(4), activation, linen.Dense(1, kernel_init=linen.initializers.zeros)])
        loss = ncjax.Loss(functools.partial(optax.huber_loss, delta=delta))
        recipe = replace(RECIPE, member=ncjax.from_flax(network), loss=loss, n_outputs=1)
        return recipe_fingerprint(recipe, check_rows(recipe, X, Y))

    assert differences(fingerprint(linen.relu, 10), fingerprint(linen.tanh, 100)) == ["member", "loss"]


def test_a_folder_of_other_files_is_refused(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(ValueError, match="not a checkpoint"):
        fit(checkpoint=tmp_path)
    assert contents(tmp_path) == {"notes.txt": b"mine"}


def test_a_full_disk_spoils_nothing(tmp_path, monkeypatch):
    writes = iter(range(2))

    def fsync(descriptor):
        if next(writes, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "SAVE_SECONDS", 0)
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(OSError, match="No space"):
            fit(checkpoint=tmp_path)
    assert set(contents(tmp_path)) - {".lock"} == {"manifest.safetensors", "run.safetensors"}
    assert_trees_close(fit(checkpoint=tmp_path), fit(), atol=0)


@pytest.mark.parametrize("version", [1, 2, 3, 4, 5])
def test_every_format_still_resumes(version, tmp_path):
    """The fixtures were stopped part of the way through these same calls."""
    for name in ("fit", "sweep"):
        shutil.copytree(FIXTURES / f"checkpoint-{version}-{name}", tmp_path / name)
    assert_trees_close(fit(checkpoint=tmp_path / "fit"), fit(), atol=1e-5)
    assert_allclose(sweep(checkpoint=tmp_path / "sweep").test_loss, sweep().test_loss, rtol=1e-4)


@pytest.mark.parametrize("version", [1, 3])
def test_finished_work_of_an_earlier_format_is_read_and_not_redone(version, tmp_path, monkeypatch):
    """With patience and kept models; the fit's features are integers."""
    for name in ("fit", "sweep"):
        shutil.copytree(FIXTURES / f"checkpoint-{version}-{name}-finished", tmp_path / name)
    recipe, x = replace(RECIPE, patience=3), np.abs(X * 3).astype(np.uint8)
    fitted = functools.partial(fit, recipe=recipe, x=x, validation=(x[:9], Y[:9]))
    swept = functools.partial(sweep, recipe=recipe, validation=0.25, keep_models=True)
    model, result = fitted(), swept()
    monkeypatch.setattr(Pace, "run", lambda *_: pytest.fail("finished work was trained again"))
    assert_trees_close(fitted(checkpoint=tmp_path / "fit"), model)
    stored = swept(checkpoint=tmp_path / "sweep")
    assert_trees_close([*stored.models.flat, stored.test_loss], [*result.models.flat, result.test_loss], 1e-4)


def test_format_3s_runs_without_test_rows_are_read_for_the_same_training_rows_only(tmp_path, monkeypatch):
    def models(first, **options):
        recipe = replace(RECIPE, optimizer=ncjax.adamw(0.01))
        splits = [Split(rows, NO_ROWS, NO_ROWS) for rows in (first, np.arange(10, 40))]
        runs = train_runs(np.zeros(2, np.uint32), recipe, check_rows(recipe, X, Y), splits, [0.5], **options)
        assert set(runs.scores) == {"diverged", "best_epoch"}
        return list(runs.models.flat)

    folder = shutil.copytree(FIXTURES / "checkpoint-3-untested-runs", tmp_path / "work")
    expected = models(np.arange(30))
    monkeypatch.setattr(Pace, "run", lambda *_: pytest.fail("finished work was trained again"))
    assert_trees_close(models(np.arange(30), checkpoint=folder), expected)
    with pytest.raises(ValueError, match=r"differs in folds\."):
        models(np.arange(1, 31), checkpoint=folder)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda arrays, path: arrays | {path: arrays[path][:1]},
        lambda arrays, path: arrays | {path: arrays[path].astype(float)},
        lambda arrays, path: {name: array for name, array in arrays.items() if name != path},
        lambda arrays, path: arrays | {f"{path}2": arrays[path]},
    ],
    ids=["shape", "type", "missing", "extra"],
)
@pytest.mark.parametrize(
    ("call", "file", "path"), [(fit, "run", "runs.state.params.0.kernel"), (sweep, "runs-0-0", "scores.test_loss")]
)
def test_an_array_that_does_not_fit_is_named_and_never_resized(call, file, path, spoil, tmp_path):
    call(checkpoint=tmp_path)
    metadata, arrays, _ = read_file(tmp_path / f"{file}.safetensors", "checkpoint")
    write_file(tmp_path / f"{file}.safetensors", "checkpoint", metadata, spoil(arrays, path))
    with pytest.raises(ValueError, match=rf"does not fit.*{path.split('.')[-1]}"):
        call(checkpoint=tmp_path)
