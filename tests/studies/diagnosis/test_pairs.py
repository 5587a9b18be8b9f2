"""A diagnosis of classifiers has their pairwise diversity, however the members were given."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

import ncjax
from ncjax.studies.diagnosis import refits
from tests.helpers import KEY, TANH_MLP, regression

X, Y = regression(60)
LABELS = np.digitize(Y, [-0.5, 0.5])


def assert_measures_are_of(found, chosen, labels=LABELS):
    assert_allclose(found.pairwise_diversity.to_frame(), ncjax.pairwise_diversity(chosen, labels).to_frame())


def test_of_a_forest_with_text_labels_read_in_chunks(monkeypatch):
    monkeypatch.setattr(refits, "CHUNK_VALUES", 400)
    names = np.array(["a", "b", "c"])[LABELS]
    forest = RandomForestClassifier(4, max_depth=2, random_state=0).fit(X[::2], names[::2])
    assert_measures_are_of(ncjax.diagnose(forest, X, names), [tree.predict(X).astype(int) for tree in forest])


@pytest.mark.parametrize(("loss", "labels"), [("cross_entropy", LABELS), ("logistic", LABELS // 2)])
def test_of_a_model(loss, labels):
    model = ncjax.fit(KEY, ncjax.Recipe(member=TANH_MLP, n_members=3, loss=loss, epochs=3), X, labels, 0.0)
    f = np.asarray(ncjax.member_outputs(model, X))
    assert_measures_are_of(ncjax.diagnose(model, X, labels), f.argmax(-1) if f.ndim == 3 else f > 0, labels)


def test_trials_are_pooled():
    trials = np.random.default_rng(0).integers(3, size=(2, 4, 60))
    found = ncjax.diagnose(trials, None, LABELS, loss="zero_one")
    assert_measures_are_of(found, np.concatenate(trials, 1), np.tile(LABELS, 2))


def test_a_regressor_has_none():
    assert ncjax.diagnose(RandomForestRegressor(3).fit(X, Y), X, Y).pairwise_diversity is None
