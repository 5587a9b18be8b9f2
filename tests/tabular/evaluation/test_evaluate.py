import json
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import metrics
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import ncjax
from tests.tabular.helpers import NOISE, Z, regressor

MARKUP = "<script>$a_{{7*7}}$</script>"
RARE, USUAL, COLUMN = f"{MARKUP} fraud", "ok", f'" onload="{MARKUP}'
TABLE = pd.DataFrame({COLUMN: Z[:, 0], "kind": np.where(Z[:, 1] > 0, MARKUP, "plain"), "noise": Z[:, 2]})
LABELS = pd.Series(np.where((NOISE > 0.7) & (Z[:, 0] > 0.5), RARE, USUAL), name=f"{MARKUP} state")
X, Y = TABLE[1000:1600], LABELS[1000:1600]


@pytest.fixture(scope="module")
def model():
    small = ncjax.NCClassifier(n_members=4, steps=100, cv=3, strength=0.5, random_state=0)
    return small.fit(TABLE[:1000], LABELS[:1000])


def test_an_evaluation_holds_the_measures_as_data(model):
    found, p, happened = ncjax.evaluate(model, X, Y), model.predict_proba(X)[:, 0], Y == RARE
    measures, share = found.to_frame(), (LABELS[:1000] == RARE).mean()
    assert found.positive == RARE
    assert measures.model.average_precision == pytest.approx(metrics.average_precision_score(happened, p))
    assert measures.loc["log_loss"].tolist() == pytest.approx(
        [metrics.log_loss(happened, own) for own in (p, np.full(600, share))]
    )
    assert found.decomposition["loss"] == pytest.approx(measures.model.log_loss, rel=1e-4)
    assert found.classes.rows.to_dict() == found.confusion.sum(axis=1).to_dict() == Y.value_counts().to_dict()
    for level, _, recall, flagged in found.thresholds.to_numpy():
        assert (recall, flagged) == pytest.approx(((p >= level)[happened].mean(), (p >= level).mean()))
    assert (found.importances.index[0], found.giveaways) == (COLUMN, {Y.name: []})
    assert found.effects[COLUMN][RARE].iloc[-1] > 0.15 > 0.05 > found.effects[COLUMN][RARE].iloc[0]
    assert found.beats_baseline
    assert "Choose a threshold" in found.verdict
    assert json.loads(json.dumps(found.to_dict()))["evaluation"][0]["verdict"] == found.verdict


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.names, self.text = set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.names |= {tag, *dict(attrs)}

    def handle_data(self, data):
        self.text += data


def test_users_text_stays_text_in_the_report_and_in_a_notebook(model, tmp_path):
    found = ncjax.evaluate(model, X, Y, costs={RARE: {USUAL: 50}, USUAL: {RARE: 1}})
    found.report(tmp_path / "report.html")
    report, cell = Page((tmp_path / "report.html").read_text("utf-8")), Page(found._repr_html_())
    for page in (report, cell):
        assert not page.names & {"script", "onload"}
        assert found.verdict in page.text
    assert f"{COLUMN}probability of {RARE!r}" in report.text


def test_any_kind_of_table_and_a_row_with_no_label_give_the_same_measures(model):
    expected = ncjax.evaluate(model, X[1:], Y[1:]).to_frame()
    assert ncjax.evaluate(model, pl.from_pandas(X[1:].iloc[:, ::-1]), pl.Series(Y[1:])).to_frame().equals(expected)
    assert ncjax.evaluate(model, X, list(Y), sample_weight=np.arange(600) > 0).to_frame().equals(expected)
    with pytest.warns(UserWarning, match="left out 1 rows"):
        assert ncjax.evaluate(model, X, [None, *Y[1:]]).to_frame().equals(expected)


def test_several_targets_are_matched_by_name_through_a_pipeline(tmp_path):
    x, y = Z[:400, :3], pd.DataFrame({"up": Z[:400, 0] + NOISE[:400], "down": -10 * Z[:400, 1]})
    model = make_pipeline(StandardScaler(), regressor(strength=0.5, steps=100)).fit(x[:300], y[:300])
    found = ncjax.evaluate(model, x[300:], y[300:].iloc[:, ::-1], coverage=0.5)
    (low, high), errors = model[-1].predict_interval(model[0].transform(x[300:]), 0.5).T, model.predict(x) - y
    for i, name in enumerate(y):
        measures = found.to_frame().loc[name]
        assert measures.model.mean_absolute_error == pytest.approx(errors[name][300:].abs().mean())
        assert measures.model.interval_coverage == pytest.approx(y[name][300:].between(low[i], high[i]).mean())
    assert found.classes is found.confusion is found.thresholds is found.positive is None
    found.report(tmp_path / "report.html")
    assert "predicted down" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": Y[:5]}, "X has 600 rows, and y"),
        ({"y": np.column_stack([Y, Y])}, "a column for each of the model's targets"),
        ({"y": Y.replace(USUAL, "fine")}, "'fine' in data row"),
        ({"groups": [1, 2]}, "and groups"),
        ({"sample_weight": -np.ones(600)}, "negative"),
        ({"threshold": 30}, "between 0 and 1"),
        ({"positive": "yes"}, "'yes' is not among"),
        ({"coverage": 0.9}, "for a regressor"),
        ({"model": ncjax.NCClassifier()}, "not fitted"),
        ({"model": Ridge()}, "see diagnose"),
    ],
)
def test_a_mistake_is_named(model, changes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ncjax.evaluate(**{"model": model, "X": X, "y": Y} | changes)
