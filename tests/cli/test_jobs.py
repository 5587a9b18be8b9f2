"""A churn job and a price job, from a table to predictions that can be joined. Each model is fitted once."""

import contextlib
import html
import io
import json
import re
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ncjax
from ncjax import cli
from ncjax.cli.supervised import folds_in_time, read_supervised
from ncjax.tabular.reader.options import Options

QUICK = "--members 2 --steps 100 --folds 2 --strength 0.5"


def run(line, status=0):
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
        assert cli.run(line.split()) == status, err.getvalue()
    return out.getvalue(), err.getvalue()


def make_table(n_rows, seed):
    rng = np.random.default_rng(seed)
    size, region = rng.normal(size=n_rows), rng.choice(["EU", "NA"], n_rows)
    return pd.DataFrame(
        {
            "customer_id": rng.permutation(n_rows) + 1000,
            "day": rng.permutation(n_rows),
            "size": size,
            "region": region,
            "price": 10 + 2 * size + (region == "NA") + rng.normal(size=n_rows),
            "churned": np.where(2 * size + rng.logistic(size=n_rows) > 1, "left", "stayed"),
        }
    )


OLD, NEW = make_table(300, 0), make_table(100, 1).assign(code=["007", "NA", "=A1", "7"] * 25)


@pytest.fixture(scope="module", autouse=True)
def folder(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("jobs")):
        OLD.to_parquet("old.parquet")
        NEW.to_parquet("new.parquet")
        NEW.to_csv("new.csv", index=False)
        yield


@pytest.fixture(scope="module")
def churn():
    return run(f"fit old.parquet --target churned --drop price --out churn --report churn.html {QUICK}")[0]


@pytest.fixture(scope="module")
def price():
    line = f"fit old.parquet --target price --drop churned --time day --time-limit 600 --out price --json {QUICK}"
    return json.loads(run(f"{line} --report price.html")[0])


def ranked_columns(page):
    return re.findall(r'<td>([^<]*)</td><td><div class="bar"', Path(page).read_text("utf-8"))


def test_fit_says_how_good_the_model_is_and_which_columns_matter(churn):
    assert f"always predicts 'stayed', with probability {(OLD.churned == 'stayed').mean():.1%}" in churn
    assert "The model beats the baseline" in churn
    assert "Warning" not in churn
    assert ranked_columns("churn.html")[0] == "size"


def test_with_time_only_later_rows_are_scored(price):
    in_order = OLD.sort_values("day")
    oof = ncjax.load("price").oof_predictions_
    assert np.isnan(oof[:100]).all()
    (found,) = price["evaluation"]
    assert (price["rows"], found["rows"], found["beats_baseline"]) == (300, 200, True)
    assert price["scores"]["squared_error"] == pytest.approx(np.mean((oof - in_order.price.to_numpy())[100:] ** 2))
    assert found["measures"]["interval_coverage"]["model"] == pytest.approx(0.9, abs=0.03)
    assert ranked_columns("price.html")[0] == "size"


def test_evaluate_measures_new_rows_against_the_training_rows_constant(price):
    model, found = ncjax.load("price"), json.loads(run("evaluate price new.csv --interval 0.8 --json")[0])
    measures, (low, high) = found["evaluation"][0]["measures"], model.predict_interval(NEW, 0.8).T
    errors = {"model": model.predict(NEW) - NEW.price, "baseline": OLD.price.mean() - NEW.price}
    assert measures["mean_absolute_error"] == pytest.approx({name: own.abs().mean() for name, own in errors.items()})
    assert measures["interval_coverage"]["model"] == pytest.approx(NEW.price.between(low, high).mean())
    assert found["decomposition"]["loss"] == pytest.approx(np.mean(errors["model"] ** 2))
    NEW.assign(cost=NEW.price + 20).to_csv("dearer.csv", index=False)
    weighted = json.loads(run("evaluate price dearer.csv --target cost --weight day --json")[0])
    assert weighted["decomposition"]["loss"] == pytest.approx(np.average((errors["model"] - 20) ** 2, weights=NEW.day))


def test_evaluate_says_plainly_when_the_model_is_no_use(churn):
    NEW.assign(size=-NEW["size"]).to_csv("reversed.csv", index=False)
    assert "does not beat the baseline: its log loss" in run("evaluate churn reversed.csv --report bad.html")[0]
    assert '<p class="bad"><strong>The model does not beat' in Path("bad.html").read_text("utf-8")


def test_a_model_of_the_first_release_is_evaluated():
    Path("first.csv").write_text("size,share,day,price\n1.25,5%,2024-01-02,1\n2,6%,2024-01-03,3\n")
    out, _ = run(f"evaluate {Path(__file__).parents[1] / 'fixtures/command-1.ncjax'} first.csv")
    assert "also set the baseline" in out
    assert "always predicts the mean, 2." in out


@pytest.mark.parametrize("data", ["new.csv", "new.parquet"])
def test_ids_are_carried_as_they_were_written(data, price):
    run(f"predict price {data} --id customer_id code --id price --quantiles 0.1 0.975 --out p.parquet")
    found, model = pd.read_parquet("p.parquet"), ncjax.load("price")
    assert list(found) == ["customer_id", "code", "price_given", "price", "price_q10", "price_q97.5"]
    assert (found.customer_id.tolist(), found.code.tolist()) == (NEW.customer_id.tolist(), NEW.code.tolist())
    assert_allclose(found.price_given, NEW.price)
    assert_allclose(
        found.iloc[:, 3:], np.column_stack([model.predict(NEW), model.predict_quantiles(NEW, [0.1, 0.975])])
    )


def test_an_id_keeps_placeholders_and_missing_words(price):
    NEW.assign(price=["TBD", "12.5"] * 50, code=["-999", "a"] * 50).to_csv("open.csv", index=False)
    found = pd.read_csv(io.StringIO(run("predict price open.csv --id price code --missing -999")[0]), dtype=str)
    assert found.iloc[:2, :2].to_numpy().tolist() == [["TBD", "-999"], ["12.5", "a"]]


@pytest.mark.filterwarnings("default::UserWarning")
def test_last_rows_that_have_only_an_id_get_their_predictions(churn):
    Path("gaps.csv").write_text("name,day,size,region\nc1,1,0.5,EU\nc2,2,1.5,EU\nc3,9,-1,EU\n\nc4,,,\nc5,,,\n")
    assert pd.read_csv(io.StringIO(run("predict churn gaps.csv --id name")[0])).name.tolist() == [
        f"c{i}" for i in range(1, 6)
    ]


@pytest.mark.parametrize("write", [pd.DataFrame.to_csv, pd.DataFrame.to_parquet])
@pytest.mark.parametrize(
    "times",
    [("2021-12", "2022-01", "2022-02"), ("2022-03-27T02:30+03:00", "2022-03-27T01:00+01:00", "2022-03-27T01:00Z")],
)
def test_rows_of_one_time_stay_on_one_side_of_a_fold(times, write):
    write(OLD[:10].assign(day=np.repeat(times, [3, 4, 3])[::-1]), "times", index=False)
    given, _ = read_supervised(Path("times"), Options(), ("price",), "auto", (), "day")
    assert given.x.index.tolist() == [7, 8, 9, 3, 4, 5, 6, 0, 1, 2]
    assert [(len(train), len(held)) for train, held in folds_in_time(given.times, 4)] == [(3, 4), (7, 3)]


def test_a_column_that_is_declared_text_stays_categories():
    OLD.assign(day=OLD.day % 3).to_csv("codes.csv", index=False)
    assert re.search(r"day +category \(3 values\)", run(f"fit codes.csv --target price --text day {QUICK}")[0])


def test_parquets_text_with_leading_zeros_stays_categories():
    OLD.assign(day=(OLD.day % 3).map("0{}".format)).to_parquet("codes.parquet")
    assert re.search(r"day +category \(3 values\)", run(f"fit codes.parquet --target price {QUICK}")[0])


def test_without_id_the_output_is_plain_and_a_hint_names_it(churn):
    out, err = run("predict churn new.csv")
    assert out.startswith("churned,probability_left,probability_stayed\n")
    assert "--id 'customer_id'" in err


def test_a_threshold_moves_the_chosen_class(churn):
    out, err = run("predict churn new.csv --threshold 0.2")
    left = pd.read_csv(io.StringIO(out))
    assert "applies to the class 'left'" in err
    assert (left.churned == "left").tolist() == (left.probability_left >= 0.2).tolist()
    assert run("predict churn new.csv --threshold 0.8 --positive stayed")[0] == out
    found = json.loads(run("evaluate churn new.csv --threshold 0.2 --json")[0])
    assert found["evaluation"][0]["confusion"] == pd.crosstab(NEW.churned, left.churned).to_numpy().tolist()
    assert found["evaluation"][0]["positive"] == "left"


def test_costs_choose_the_class_and_are_measured(churn):
    costs = "--cost left stayed 4 --cost stayed left 1"
    out, _ = run(f"predict churn new.csv {costs}")
    assert out == run("predict churn new.csv --threshold 0.2")[0]
    wrong, has_left = pd.read_csv(io.StringIO(out)).churned != NEW.churned, NEW.churned == "left"
    found = json.loads(run(f"evaluate churn new.csv {costs} --json")[0])["evaluation"][0]["measures"]["cost"]
    assert found == pytest.approx({"model": (wrong * (1 + 3 * has_left)).mean(), "baseline": (~has_left).mean()})


def test_the_command_prints_what_python_gives(churn):
    found = ncjax.evaluate(ncjax.load("churn"), NEW, NEW.churned)
    assert run("evaluate churn new.parquet")[0] == f"{found}\n"


@pytest.mark.parametrize(
    ("name", "flags", "target"),
    [
        ("churn", "--explain", "left"),
        ("churn", "--explain --cost left stayed 9 stayed left 1", "left"),
        ("churn", "--explain-for stayed --threshold 0.8", "stayed"),
        ("price", "--explain", "price"),
    ],
)
def test_explain_writes_the_strongest_reasons_for_what_was_decided(name, flags, target, churn, price):
    assert repr(target) in run(f"predict {name} new.csv {flags} --out why.parquet")[1]
    written = pd.read_parquet("why.parquet")
    found, parts = written.filter(like="_reason_").astype(object), ncjax.load(name).explain(NEW, target)
    for row in range(100):
        own = parts.iloc[row].drop("baseline").sort_values(key=abs, ascending=False)
        if name == "churn":
            own = own[own > 0] if written.churned[row] == target else own[own < 0]
        own = own[:3]
        cells = NEW.iloc[row].astype(str).replace("NA", "")  # which the model took for no value
        expected = [cell for column, part in own.items() for cell in (column, cells[column], part)]
        assert found.iloc[row].fillna("").tolist() == pytest.approx([*expected, *[""] * (9 - len(expected))], abs=1e-5)


def test_the_report_repeats_the_costs_and_has_one_baseline(churn):
    line = "evaluate churn new.parquet --cost left stayed 12.5 stayed left 1"
    printed = run(f"{line} --report costs.html")[0]
    page = html.unescape(Path("costs.html").read_text("utf-8"))
    assert "<td>left</td><td>stayed</td><td>12.5</td>" in page
    assert re.search(r"left +stayed +12.5", printed)
    for text in page, printed:
        assert set(re.findall(r"always \w+ '(\w+)'", text)) == {"left"}  # the cheapest, and not the likeliest
    (found,) = json.loads(run(f"{line} --json")[0])["evaluation"]
    assert found["costs"] == [[0, 12.5], [1, 0]]
    assert found["measures"]["accuracy"]["baseline"] == pytest.approx((NEW.churned == "left").mean())
    assert found["measures"]["cost"]["baseline"] == pytest.approx((NEW.churned == "stayed").mean())


@pytest.mark.filterwarnings("default::UserWarning")
def test_the_commands_show_drift_and_every_warning(price):
    assert price["drift"] is None
    moved = NEW.assign(day=NEW.day + 300, size=NEW["size"] + 40, price=NEW.price.mask(NEW.index < 2))
    moved.to_parquet("moved.parquet")
    out, err = run("evaluate price moved.parquet --json --report moved.html")
    found = json.loads(out)
    told = [line.removeprefix("ncjax: warning: ") for line in err.splitlines()]
    assert len(told) == 2
    assert found["warnings"] == [*told, "The column 'size' has drifted from the training rows."]
    assert not found["evaluation"][0]["passes"]
    page = html.unescape(Path("moved.html").read_text("utf-8"))
    assert all(warning in page for warning in found["warnings"])
    assert '<p class="bad"><strong>The model fails' in page
    for document in found, json.loads(run("drift price moved.parquet --json")[0]):
        assert {row["column"] for row in document["drift"] if row["drifted"]} == {"size"}
    assert re.search(r"size +100.0% .* yes", run("drift price moved.parquet")[0])
    assert "'size' has drifted" in run("predict price moved.parquet")[1]


@pytest.mark.filterwarnings("default::UserWarning")
def test_export_names_the_fits_missing_values():
    run(f"fit old.parquet --target price --drop churned customer_id day --missing=-999 --out marked {QUICK}")
    assert "--missing values, ['-999']" in run("export marked marked.onnx")[1]
    metadata = onnxruntime.InferenceSession("marked.onnx").get_modelmeta().custom_metadata_map
    assert json.loads(metadata["missing"]) == ["-999"]


def test_export_says_what_the_file_takes(price, monkeypatch):
    found = json.loads(run("export price price.onnx --interval 0.8 --json")[0])
    assert found["inputs"] == {"day": "double", "size": "double", "region": "string"}
    assert list(found["outputs"]) == ["prediction", "lower", "upper"]
    assert "  region: string\n" in run("export price price.onnx")[0]
    monkeypatch.setitem(sys.modules, "spox", None)
    assert (
        run("export price other.onnx", status=1)[1] == "ncjax: error: export needs spox: pip install 'ncjax[export]'\n"
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("export churn churn.onnx --interval 0.9", "--interval is for a regressor"),
        ("export churn churn.csv", "an export is an .onnx file"),
        ("export churn churn", "is also an input"),
        ("predict churn new.csv --quantiles 0.5", "--quantiles is for regression"),
        ("predict churn new.csv --positive left", "neither was given"),
        ("predict churn new.csv --threshold 0.5 --positive yes", "classes: 'left', 'stayed'"),
        ("predict churn new.csv --cost left stayed", "--cost takes a true class"),
        ("predict churn new.csv --cost left stayed much", "must end with a number"),
        ("predict churn new.csv --cost left stayed nan stayed left 1", "finite number"),
        ("predict churn new.csv --cost left stayed 1 left stayed 2", "twice"),
        ("evaluate churn new.csv --cost gone stayed 1", "'gone' is not among"),
        ("evaluate churn new.csv --cost left stayed 1 --threshold 0.5", "pass one of them"),
        ("evaluate price new.csv --cost a b 1", "costs are for classification"),
        ("predict churn new.csv --explain-for gone", "'gone' is not among"),
        ("predict price new.csv --threshold 0.5", "is for classification"),
        ("predict price new.csv --id custmer_id", "did you mean 'customer_id'"),
        ("evaluate churn new.csv --target day", "in data row 1, which is not among"),
        ("evaluate price new.csv --target churned", "must hold finite numbers"),
        ("evaluate price new.csv --target price size", "as many columns"),
    ],
)
def test_a_mistake_with_a_model_gives_one_line(line, message, churn, price):
    out, err = run(line, status=1)
    assert (out, err.count("\n")) == ("", 1)
    assert message in err


@pytest.mark.filterwarnings("always::UserWarning")
def test_a_fit_shows_the_loss_on_later_dates_and_new_ids():
    rng, customer = np.random.default_rng(0), np.arange(400) % 40
    y = rng.normal(size=400).cumsum() / 3 + 4 * rng.normal(size=40)[customer]
    table = pd.DataFrame({"day": pd.date_range("2020", periods=400), "customer": [f"{i:04}" for i in customer], "y": y})
    table.to_csv("walk.csv", index=False)
    out, err = run("fit walk.csv --target y --members 2 --steps 200 --report walk.html --out walk")
    assert "new ids in column 'customer'" in err
    for text in (out, html.unescape(Path("walk.html").read_text())):
        assert "On later dates in 'day', expect a squared error of about" in text
        assert "On new ids in 'customer', expect" in text
    predicted = pd.read_csv(io.StringIO(run("predict walk walk.csv")[0])).iloc[:, -1]
    assert np.mean((predicted - y) ** 2) < 0.2 * y.var()
