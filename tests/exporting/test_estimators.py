"""An exported estimator takes raw columns, and gives what the estimator gives."""

import json

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

import ncjax
from ncjax.networks.forest import Forest
from ncjax.tabular.estimators.kinds.deep_trees import DeepTrees
from tests import stored_table as stored
from tests.helpers import FIXTURES
from tests.tabular.helpers import NOISE, Z, regressor

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # the tables are odd on purpose

ROWS = np.arange(900)
ORDERED = pd.Series(pd.Timestamp("2021-03-01") + pd.to_timedelta(ROWS * 337 % 900 * 24 + ROWS % 2 * 12, "h"))
TABLE = pd.DataFrame(
    {
        "order_id": ROWS + 5000,
        "size": np.where(ROWS % 9, Z[:900, 0], np.nan),
        "income (€)": np.exp(3 * Z[:900, 1]),
        "shop": pd.Series([" North", "Süd\t", "two  words", "a", "A", None] * 150),
        "grade": pd.Categorical(ROWS % 7 // 2),
        "member": ROWS % 5 == 0,
        "customer": ROWS * 7 % 45 * 11,
        "ordered": ORDERED.dt.tz_localize("Asia/Tokyo"),
        "came": (ORDERED + pd.to_timedelta(ROWS % 11, "D")).astype("M8[us]").mask(ROWS % 13 == 0, "9999-12-31"),
    }
)
SIGNAL = np.sign(Z[:900, 0] * Z[:900, 1]) + ROWS % 6 / 3 + ROWS % 11 / 5 + 2 * Z[ROWS * 7 % 45, 2]
AMOUNT = SIGNAL + ROWS * 337 % 900 / 100 + 0.3 * NOISE[:900]
LATER = TABLE[:300].assign(
    ordered=TABLE.ordered + pd.Timedelta(days=400),
    customer=(TABLE.customer + ROWS % 2).mask(ROWS % 10 == 0),
    shop=["north", "  SÜD ", "Two Words", " A", "nowhere", "N/A", "a", "süd", None, "Su\u0308d"] * 30,
    grade=["1.0", "2", None, "9", "0"] * 60,
    size=TABLE["size"] * 50,
)
NEW = pd.concat([TABLE, LATER])


def raw(column, kind):
    """A column as the contract has it."""
    if kind == "tensor(string)":
        return np.array([["" if pd.isna(value) else str(value)] for value in column], object)
    if column.dtype.kind == "M":
        clocks = column.dt.tz_localize(None).to_numpy("M8[us]")
        return (clocks[:, None] - np.datetime64(0, "us")) / np.timedelta64(1, "s")
    return column.to_numpy(float)[:, None]


def exported(model, folder, **settings):
    ncjax.export(model, folder / "model.onnx", **settings)
    return onnxruntime.InferenceSession(folder / "model.onnx")


def score(session, table):
    return session.run(None, {given.name: raw(table[given.name], given.type) for given in session.get_inputs()})


def assert_same_numbers(model, session, table, spread):
    prediction, *bounds = score(session, table)
    assert prediction.shape == model.predict(table).shape
    assert_allclose(prediction, model.predict(table), rtol=0, atol=1e-4 * spread)
    is_off = np.abs(np.stack(bounds, -1) - model.predict_interval(table, 0.8)) > 1e-4 * spread
    assert is_off.mean() <= (0.005 if any(part.chances for part in model.intervals_) else 0)


@pytest.fixture(scope="module")
def model():
    return regressor().fit(TABLE, AMOUNT)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("exported")


@pytest.fixture(scope="module")
def session(model, folder):
    return exported(model, folder, coverage=0.8)


def test_a_regressor_with_every_kind_of_column(model, session):
    by_name = {feature.name: feature for feature in model.features_}
    assert by_name["customer"].from_numbers
    assert by_name["came"].blank_days
    assert by_name["came"].gaps
    assert model.id_intervals_
    assert any(trend.slope.any() for trend in model.trends_)
    assert model.folds_[0].encoder.normal_scores_
    assert_same_numbers(model, session, NEW, AMOUNT.std())
    assert_same_numbers(model, session, TABLE[5:6].assign(grade=None, member=None), AMOUNT.std())  # no text at all


def test_the_files_inputs_outputs_and_operators(session, folder):
    kinds = {name: "tensor(string)" if name in ("shop", "grade", "member") else "tensor(double)" for name in TABLE}
    del kinds["order_id"]
    assert {given.name: given.type for given in session.get_inputs()} == kinds
    assert all(given.shape == ["rows", 1] for given in session.get_inputs())
    assert [(output.name, output.shape) for output in session.get_outputs()] == [
        (name, ["rows"]) for name in ("prediction", "lower", "upper")
    ]
    notes = session.get_modelmeta().custom_metadata_map
    assert json.loads(notes["columns"])["ordered"] == {"kind": "date", "zone": "Asia/Tokyo"}
    assert json.loads(notes["coverage"]) == 0.8
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    assert {opset.domain for opset in onnx.load(folder / "model.onnx").opset_import} == {"", "ai.onnx.ml"}


def test_rows_on_both_sides_of_a_trees_threshold(model, session):
    forests = [part for part in model.folds_[0].models if isinstance(part.network, Forest)]
    assert forests
    encoder = model.folds_[0].encoder
    for column, name in enumerate(["size", "income (€)"]):
        splits = [forest.member_state for forest in forests]
        thresholds = np.concatenate([part["threshold"][part["column"] == column] for part in splits])[:300]
        rows = TABLE[: len(thresholds)].copy()
        values = model._read(rows)
        low, high = np.full(len(rows), -1e5), np.full(len(rows), 1e5)
        for _ in range(90):  # until they are neighbouring doubles
            values[:, column] = middle = (low + high) / 2
            is_above = encoder.transform(values)[:, column] > thresholds
            low, high = np.where(is_above, low, middle), np.where(is_above, middle, high)
        below, above = rows.assign(**{name: low}), rows.assign(**{name: high})
        assert np.abs(model.predict(above) - model.predict(below)).max() > 1e-3 * AMOUNT.std()
        assert_same_numbers(model, session, pd.concat([below, above]), AMOUNT.std())


def test_the_file_holds_no_training_row(model, session, folder):
    content = (folder / "model.onnx").read_bytes()
    per_row = [TABLE["size"].dropna(), AMOUNT, model.oof_predictions_, model.intervals_[0].scores[:, 0]]
    for values in per_row:
        for dtype in "f4", "f8":
            assert np.mean([value.tobytes() in content for value in np.asarray(values, dtype)[:100]]) < 0.1


@pytest.fixture
def only_deep_trees(monkeypatch):
    monkeypatch.setattr("ncjax.tabular.estimators.kinds.SETTINGS", (DeepTrees(strength=0.0, n_trees=4, columns=1.0),))


@pytest.mark.parametrize(
    ("rows", "jitter"),
    [(ROWS[:300], 0), (ROWS % 300, 0), (ROWS % 300, 1e-3), (np.r_[[0] * 60, ROWS[:300]], 0)],
    ids=["no copies", "all copied", "near copies", "one copied"],
)
def test_no_leaf_of_a_deep_tree_holds_one_rows_target(rows, jitter, only_deep_trees):
    x, y = Z[rows, :4] + jitter * Z[: len(rows), 5:9], Z[rows, 0] + Z[rows, 4]
    by_tree = regressor(steps=1000).fit(x, y).member_outputs(x)
    assert np.isclose(by_tree, y, rtol=0, atol=1e-5).mean() < 0.005


def test_nor_where_the_columns_are_too_coarse_to_tell_copies_from_chance(only_deep_trees):
    rows = ROWS % 300
    x, y = np.round(3 * Z[rows, :2]), np.round(40 * (Z[rows, 0] + Z[rows, 4]))
    by_tree = regressor(steps=1000).fit(x, y).member_outputs(x)
    assert np.isclose(by_tree, y, rtol=0, atol=1e-4).mean() < 0.01


def test_equal_rows_with_a_target_of_few_values_still_fill_a_leaf(only_deep_trees):
    x = 1.0 * (Z[:900, :3] > 0)
    y = x.sum(1) % 2
    assert_allclose(regressor(steps=1000).fit(x, y).predict(x), y, atol=0.01)


@pytest.mark.parametrize("rows", [ROWS, np.r_[ROWS, ROWS[:60]]], ids=["no copies", "copies"])
def test_a_rare_categorys_encoding_gives_no_target_away(rows, only_deep_trees):
    name = np.where(rows < 60, rows // 2, 30 + rows % 5)  # thirty people with two rows each, and five common names
    model = regressor(steps=200, cv=2).fit(
        pd.DataFrame({"name": pd.Categorical(name), "z": Z[rows, 0]}), Z[name, 1] + (Z[rows, 0] > 0)
    )
    encodings = np.array([part.shared_state for fold in model.folds_ for part in fold.models if part.network])
    is_rare = np.array(model.features_[0].categories, int) < 30
    assert not encodings[:, is_rare].any()
    assert encodings[:, ~is_rare].all()


def test_spaces_of_any_kind_and_number_are_forgiven(model, session):
    shops = ["two\twords", "two \xa0 words\r\n", "\na", "North_x000D_", "twowords", "two words more", "\t", "\u3000A"]
    rows = TABLE[:8].assign(shop=shops, grade=["1.00", " 2\r"] * 4, member=["1.0", "0.0"] * 4)
    rows.loc[4, "shop"] = "north\n" * 999
    assert_same_numbers(model, session, rows, AMOUNT.std())
    assert_same_numbers(model, session, rows[1:2], AMOUNT.std())


def test_a_column_that_holds_the_largest_float(tmp_path):
    x = pd.DataFrame({"a": Z[:200, 0], "b": np.where(Z[:200, 1] > 1.5, -np.finfo(float).max, Z[:200, 2])})
    model = regressor(steps=20).fit(x, Z[:200, 0])
    assert_same_numbers(model, exported(model, tmp_path, coverage=0.8), x, spread=1)
    ncjax.evaluate(model, x + 0.5, Z[:200, 0]).report(tmp_path / "report.html")


def test_the_file_refuses_an_infinity(session):
    with pytest.raises(Exception, match="numbers must be finite"):
        score(session, TABLE[:3].assign(size=[0, np.inf, 0]))


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    ("y", "settings"),
    [
        (np.column_stack([np.maximum(SIGNAL - 2, 0), SIGNAL]), {"loss": "absolute"}),  # the first is often 0
        (np.round(np.exp(SIGNAL / 4)), {"loss": "poisson", "refit": True}),
        (np.exp(SIGNAL / 4), {"loss": "squared_log", "member": ncjax.MLP((4,))}),
    ],
)
def test_other_regressors(y, settings, tmp_path):
    columns = ["size", "income (€)", "shop", "customer"]
    model = regressor(steps=60, cv=2, **settings).fit(TABLE[columns], y, sample_weight=1 + ROWS % 3)
    assert_same_numbers(model, exported(model, tmp_path, coverage=0.8), NEW, y.std(0).min())


@pytest.mark.slow_after(2)
@pytest.mark.parametrize("labels", [["high", "low", "né"], [True, False], [7, -1], [1.0, 2.0]])
def test_classifiers(labels, tmp_path):
    y = np.array(labels)[(SIGNAL.argsort().argsort() * len(labels)) // 900]
    model = ncjax.NCClassifier(n_members=2, steps=60, cv=2, random_state=0).fit(TABLE[["size", "shop", "ordered"]], y)
    label, probabilities = score(exported(model, tmp_path), NEW)
    assert_allclose(probabilities, model.predict_proba(NEW), rtol=0, atol=1e-4)
    assert_array_equal(label, model.classes_[probabilities.argmax(1)])
    assert type(label.tolist()[0]) is type(labels[0])


@pytest.mark.slow_after(4)
@pytest.mark.parametrize("name", sorted(path.stem for path in FIXTURES.glob("[rcd]*.ncjax")))
def test_estimators_of_earlier_releases(name, tmp_path):
    model = ncjax.load(FIXTURES / f"{name}.ncjax")
    columns = {}
    for feature in model.features_:
        if feature.kind == "date":
            columns[feature.name] = stored.TABLE.when.dt.tz_localize(None)
        elif feature.from_numbers:
            columns[feature.name] = np.resize([*map(float, feature.categories), -1], 240)
        elif feature.categories:
            columns[feature.name] = np.resize([*feature.categories, "new"], 240)
        else:
            columns[feature.name] = np.where(stored.ROWS % 9, stored.AMOUNT, np.nan)
    table = pd.DataFrame(columns)
    if isinstance(model, ncjax.NCRegressor):
        assert_same_numbers(model, exported(model, tmp_path, coverage=0.8), table, model.predict(table).std())
    else:
        assert_allclose(score(exported(model, tmp_path), table)[1], model.predict_proba(table), rtol=0, atol=1e-4)


def test_a_column_that_has_an_outputs_name_gets_another(tmp_path):
    x = pd.DataFrame(Z[:60, :4], columns=["prediction", "prediction_given", "x", "rows"])
    model = regressor(steps=20).fit(x, Z[:60, 0])
    with pytest.warns(UserWarning, match="'prediction_given_given'"):
        session = exported(model, tmp_path)
    (found,) = score(session, x.rename(columns={"prediction": "prediction_given_given"}))
    assert_allclose(found, model.predict(x), atol=1e-4)


class Doubled(ncjax.NCRegressor):
    def predict(self, X):
        return 2 * super().predict(X)


def test_what_cannot_be_carried_is_named(model, tmp_path):
    path = tmp_path / "model.onnx"
    small = {"n_members": 2, "steps": 10, "cv": 2}
    blanks = pd.DataFrame({"note": pd.Categorical(["", "a", None] * 20)})
    classifier = ncjax.NCClassifier(**small).fit(blanks, ROWS[:60] % 2)
    for given, settings, error, message in [
        (make_pipeline(model), {}, TypeError, "got a Pipeline"),
        (ncjax.NCRegressor(), {}, NotFittedError, "not fitted"),
        (model, {"coverage": 90}, ValueError, "between 0 and 1"),
        (model, {"coverage": 0.99999}, ValueError, "needs at least"),
        (classifier, {"coverage": 0.9}, ValueError, "NCClassifier has none"),
        (classifier, {}, ValueError, "column 'note'"),
        (Doubled(**small).fit(Z[:30], NOISE[:30]), {}, ValueError, "your own Doubled.predict"),
    ]:
        with pytest.raises(error, match=message):
            ncjax.export(given, path, **settings)
    assert not path.exists()
