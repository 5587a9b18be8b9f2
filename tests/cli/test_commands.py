import io
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ncjax
from ncjax import cli
from ncjax.studies.papers import EXPERIMENTS
from ncjax.theory.losses import LOSSES
from tests.helpers import regression

QUICK = ["--members", "2", "--steps", "100", "--folds", "2", "--strength", "0.5"]
HOSTILE = "<script>\x1b[31m$\\x$"


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    x, y = regression(100)
    table = pd.DataFrame({"id": range(100), HOSTILE: x[:, 0], "b": x[:, 1], "price": y})
    table.assign(label=np.where(y > 0, "=1+1", "<b>")).to_csv("data.csv", index=False)

    def run(*arguments, status=0):
        assert cli.run(arguments) == status
        return capsys.readouterr()

    return run


def test_users_text_stays_text(run, tmp_path):
    printed = run(
        "fit", "data.csv", "--target", "LABEL", "--drop", "price", "--out", "m", "--report", "r.html", *QUICK
    ).out
    assert "left out: id" in printed
    assert "classification" in printed
    assert "\x1b" not in printed
    page = (tmp_path / "r.html").read_text()
    assert "&lt;script&gt;" in page
    assert not any(part in page for part in ("<script", "<b>", "http:", "https:"))
    predictions = pd.read_csv(io.StringIO(run("predict", "m", "data.csv").out))
    assert (len(predictions), set(predictions.label)) == (100, {"'=1+1", "<b>"})
    assert {row["label"] for row in json.loads(run("predict", "m", "data.csv", "--json").out)} == {"=1+1", "<b>"}
    assert "cross_entropy loss, 4 members" in run("decompose", "data.csv", "--model", "m").out


@pytest.mark.slow
def test_a_new_process_predicts_what_the_estimator_did(run):
    summary = json.loads(run("fit", "data.csv", "--target", "price", "--out", "m", "--json", *QUICK).out)
    table = pd.read_csv("data.csv")
    model = ncjax.NCRegressor(n_members=2, steps=100, cv=2, strength=0.5, random_state=0)
    with pytest.warns(UserWarning, match="left out 'id'"):
        model.fit(table.drop(columns="price"), table.price)
    assert summary["scores"]["squared_error"] == pytest.approx(model.cv_loss_, rel=1e-4)
    table.iloc[:, ::-1].rename(columns={"b": "B"}).assign(extra="03/04/2024").to_csv("new.csv", sep=";", decimal=",")
    subprocess.run(
        [sys.executable, "-m", "ncjax", "predict", "m", "new.csv", "--interval", "0.8", "--out", "p.csv"], check=True
    )
    assert_allclose(
        pd.read_csv("p.csv"), np.column_stack([model.predict(table), model.predict_interval(table, 0.8)]), atol=1e-4
    )


@pytest.mark.filterwarnings("default::UserWarning")
def test_a_model_remembers_how_its_table_was_written(run, tmp_path):
    rows = [f'"{i + 1},{i:03}.5",{i}%,{i % 28 + 1}/01/2024,{("007", "7", "010")[i % 3]}\n' for i in range(100)]
    (tmp_path / "odd.csv").write_text("sum,share,day,code\n" + "".join(rows))
    assert "number in %" in run("fit", "odd.csv", "--target", "code", "--out", "m", *QUICK).out
    (tmp_path / "new.csv").write_text('sum,share,day\n"2,001",1%,02/01/2024\n,,\n2001,1%,2024-01-02\n')
    out, err = run("predict", "m", "new.csv")
    header, first, second = out.splitlines()
    assert (header, first) == ("code,probability_007,probability_010,probability_7", second)
    assert "row 3 is blank" in err
    (tmp_path / "new.csv").write_text("sum,share,day\n2001,0.01,2024-01-02\n")
    assert "in training it had the unit '%'" in run("predict", "m", "new.csv", status=1).err


def test_a_format_1_model_keeps_its_tables_conventions(run, tmp_path):
    model = str(Path(__file__).parents[1] / "fixtures/command-1.ncjax")
    (tmp_path / "new.csv").write_text("size;share;day\n1,250;5%;02/01/2024\n-1;5%;2024-01-02\n")
    (tmp_path / "clear.csv").write_text("size,share,day\n1.25,5%,2024-01-02\n,5%,2024-01-02\n")
    out = run("predict", model, "new.csv").out
    assert out == run("predict", model, "clear.csv").out
    assert out.startswith("price\n")
    (tmp_path / "new.csv").write_text("size;share;day\n1,5;0,05;2024-01-02\n")
    assert "had the unit '%'" in run("predict", model, "new.csv", status=1).err


def test_sweep_takes_a_bundled_set(run):
    found = json.loads(run("sweep", "breast-cancer", "--epochs", "3", "--members", "2", "--rule", "full", "--json").out)
    assert [row["strength"] for row in found["table"]] == [0, 0.25, 0.5, 0.75, 0.9, 1]
    assert found["table"][0]["error_rate"] < 0.1


def test_decompose_takes_a_table_of_predictions(run, tmp_path):
    (tmp_path / "f.csv").write_text("a,b,c,d,y\n0.2,0.5,0.9,0.8,1\n")
    assert_allclose(
        [row["value"] for row in json.loads(run("decompose", "f.csv", "--target", "y", "--json").out)],
        [0.235, -0.075, 0.16],
    )
    (tmp_path / "f.csv").write_text("t,a,y\n1,cat,dog\n2,cat,dog\n3,dog,dog\n")
    run("decompose", "f.csv", "--target", "y", "--trial", "t", "--out", "terms.csv")
    assert_allclose(pd.read_csv("terms.csv").value, [1, -1 / 3, 0, 2 / 3])


@pytest.mark.slow_after(2)
@pytest.mark.parametrize(
    "loss",
    [*(name for name in LOSSES if name != "zero_one"), "logistic --combiner median", "cross_entropy --soft-labels"],
)
def test_check_takes_every_loss(loss, run):
    assert json.loads(run("check", "--loss", *loss.split(), "--json").out)["liu"]["autodiff_gap"] < 1e-11


def test_check_and_the_list_of_experiments(run):
    assert "midpoint" in run("check").out
    assert all(name in run("reproduce").out for name in EXPERIMENTS)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit data.csv --target prize", "did you mean 'price'?"),
        ("fit data.csv", "--target"),
        ("fit nowhere.csv --target a", "nowhere.csv: No such file"),
        ("fit data.csv --target price --out data.csv", "also an input"),
        ("fit data.csv --target price --out no/m", "folder that exists"),
        ("fit data.csv --target label --task regression", "holds text"),
        ("fit data.csv --target price --strength 2", "from 0 to 1"),
        ("predict data.csv data.csv", "not an ncjax model"),
        ("sweep hart", "bundled set"),
        ("decompose data.csv --target price --drop label", "looks like an id"),
        ("fit data.csv --targt price", "did you mean --target?"),
        ("fit data.csv --target price --members two", "--members: expected a whole number; got 'two'"),
        ("fit data.csv --target price --members 2.5", "--members"),
        ("fit data.csv --target price --strength high", "expected 'auto' or a number"),
        ("fit data.csv --target price --group a --group b", "--group: it takes one value"),
        ("sweep heart --batch_size 8", "did you mean --batch-size?"),
        ("fit data.csv --tar price", "--tar"),
        ("fit data.csv --target price --time label", "--time needs dates or numbers"),
        ("fit data.csv --target price --time id --group label", "pass one of them"),
        ("fit data.csv --target label --loss poisson", "holds text"),
        ("fit data.csv --target price --time-limit 0", "--time-limit"),
        ("predict m data.csv --quantiles 10 90", "--quantiles must be between 0 and 1"),
        ("fit", "DATA"),
        ("fot", "fit"),
        ("fit data.csv --target price --out predictions.csv", "--out saves the model"),
        ("fit data.csv --target price --report r.pdf", ".html"),
        ("sweep heart --out table.xls", ".xlsx"),
        ("sweep heart --out table.csv.gz", "as .gz"),
        ("sweep heart --out table.xlsx --json", "--json asks for JSON"),
        ("fit data.csv --target price --folds 1", "--folds"),
        (f"fit data.csv --target price --drop b --drop=label --drop {HOSTILE}", "every column would be left out: 'id'"),
        ("fit data.csv --target price --group label", "5 folds need as many groups, and there are 2"),
        ("reproduce table2", "table1"),
        ("reproduce deep --data .", "apt install dataset-fashion-mnist"),
        ("sweep heart --members 1000000000", "--members"),
        ("sweep heart --folds 300003", "folds"),
        ("sweep heart --epochs 2147483648", "--epochs"),
        ("sweep heart --hidden 8 99999999999", "--hidden"),
        ("fit data.csv --target price --steps 2147483648", "--steps"),
        ("check --members 1000000000", "--members"),
    ],
)
def test_a_mistake_gives_one_line(arguments, message, run):
    out, err = run(*arguments.split(), status=1)
    assert (out, err.count("\n")) == ("", 1)
    assert message in err


@pytest.mark.slow
def test_help_loads_no_jax_and_the_maths_nothing_heavy():
    script = """
import contextlib, sys
from ncjax import cli
for arguments in (["--help"], ["fit", "--help"], ["reproduce"]):
    with contextlib.suppress(SystemExit):
        cli.run(arguments)
assert "jax" not in sys.modules
import jax, ncjax
settings = dict(jax.config.values)
ncjax.ambiguity([1.0, 2.0]), ncjax.lambda_upper(2), ncjax.check_gradients
assert not {"flax", "sklearn", "pandas", "matplotlib"} & set(sys.modules)
assert settings.items() <= jax.config.values.items()
"""
    assert (
        "--target" in subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout
    )


SAVES_OFTEN = """
from ncjax import cli
cli._keep_compilations()  # before JAX is imported
from ncjax.storage import checkpoint
checkpoint.SAVE_SECONDS = 0.2
cli.main()
"""


NO_KERNEL = "from ncjax.engines.native import library; library.FOLDER /= 'none'; "


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "sign_of_training"),
    [("", "work/runs-*"), (NO_KERNEL, "ncjax/*advance*")],
    ids=["native", "compiled"],
)
def test_ctrl_c_ends_a_command_quietly_and_the_cache_is_kept(first, sign_of_training, run, tmp_path):
    arguments = ["sweep", "heart", "--epochs", "100000000", "--patience", "100000000", "--checkpoint", "work"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    with subprocess.Popen(
        [sys.executable, "-c", SAVES_OFTEN.replace("cli.main()", f"{first}cli.main()"), *arguments],
        stderr=subprocess.PIPE,
        text=True,
        env=environment,
    ) as process:
        try:
            deadline = time.monotonic() + 120
            while not list(tmp_path.glob(sign_of_training)) and time.monotonic() < deadline and process.poll() is None:
                time.sleep(0.05)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=30)[1].endswith("ncjax: interrupted\n")
        finally:
            process.kill()
    assert process.returncode == 130
    assert list(tmp_path.glob(sign_of_training))
    assert list(tmp_path.glob("work/runs-*"))
