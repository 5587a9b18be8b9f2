import tracemalloc

import numpy as np
import pandas as pd
import pytest
from mlxtend.evaluate import bias_variance_decomp
from numpy.testing import assert_allclose
from scipy import sparse, special
from sklearn import ensemble as sk
from sklearn.base import BaseEstimator
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, RidgeClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import ncjax
from ncjax.studies.diagnosis import refits
from tests.helpers import KEY, regression

(X, Y), (X_TEST, Y_TEST) = regression(60), regression(30, seed=1)
LABELS, TEST_LABELS = (np.array(["a", "b", "c"])[np.digitize(y, [-0.5, 0.5])] for y in (Y, Y_TEST))
SEEDED = {"n_estimators": 5, "random_state": 0}


def total(found):
    """The ensemble's error, after checking that each decomposition's terms add up to it."""
    for _, part in found.to_frame().groupby("decomposition"):
        assert part.value.iloc[:-1].sum() == pytest.approx(part.value.iloc[-1], abs=1e-10)
    return found.to_frame().value.iloc[-1]


class Replay:
    def __init__(self, predictions):
        self.predictions = iter(predictions)

    def fit(self, x, y):
        return self

    def predict(self, x):
        return next(self.predictions)


def test_it_matches_mlxtend_on_the_same_predictions():
    rng = np.random.default_rng(0)
    f = Y_TEST + rng.normal(size=(8, 4, 30)) + 0.5
    expected = bias_variance_decomp(Replay(f.mean(1)), X, Y, X_TEST, Y_TEST, loss="mse", num_rounds=8)
    error, bias, variance, covariance = ncjax.diagnose(f, None, Y_TEST).to_frame().value[[7, 4, 5, 6]]
    assert (error, bias, variance + covariance) == pytest.approx(expected)
    votes, labels = rng.integers(3, size=(9, 1, 30)), rng.integers(3, size=30)
    error, bias, _ = bias_variance_decomp(Replay(votes[:, 0]), X, Y, X_TEST, labels, loss="0-1_loss", num_rounds=9)
    found = ncjax.diagnose(votes, None, labels, loss="zero_one")
    assert (total(found), found.decomposition.bias.mean()) == pytest.approx((error, bias))


@pytest.mark.parametrize(
    "model",
    [
        sk.RandomForestRegressor(**SEEDED),
        make_pipeline(StandardScaler(), make_pipeline(sk.BaggingRegressor(max_features=2, **SEEDED))),
        sk.VotingRegressor(
            [("a", LinearRegression()), ("x", "drop"), ("b", DecisionTreeRegressor())], weights=[3, 9, 1]
        ),
    ],
)
def test_a_regressors_total_is_its_real_error(model):
    found = ncjax.diagnose(model.fit(X, Y), X_TEST, Y_TEST)
    assert total(found) == pytest.approx(np.mean((model.predict(X_TEST) - Y_TEST) ** 2))
    assert found.decomposition.ambiguity.mean() > 0.001
    assert total(ncjax.diagnose(model, X_TEST, Y_TEST, train=(X, Y), trials=3)) > 0


def test_a_classifiers_total_is_its_real_loss():
    forest = sk.RandomForestClassifier(max_depth=2, **SEEDED).fit(X, LABELS)
    brier = ((forest.predict_proba(X_TEST) - (TEST_LABELS[:, None] == forest.classes_)) ** 2).sum(1).mean()
    assert total(ncjax.diagnose(forest, X_TEST, TEST_LABELS)) == pytest.approx(brier)
    assert total(ncjax.diagnose(forest, X_TEST, TEST_LABELS, loss="zero_one")) == pytest.approx(
        1 - forest.score(X_TEST, TEST_LABELS)
    )
    with pytest.raises(ValueError, match="Brier"):
        ncjax.diagnose(forest, X_TEST, TEST_LABELS, loss="cross_entropy")
    bag = sk.BaggingClassifier(LogisticRegression(), max_features=2, **SEEDED).fit(X, LABELS)
    found = ncjax.diagnose(bag, X_TEST, TEST_LABELS, loss="cross_entropy")
    assert total(found) == pytest.approx(log_loss(TEST_LABELS, bag.predict_proba(X_TEST)))
    assert "remainder" in str(found)
    vote = sk.VotingClassifier([(str(i), DecisionTreeClassifier(max_depth=i)) for i in (1, 2, 3)]).fit(X, np.sign(Y))
    assert total(ncjax.diagnose(vote, X_TEST, np.sign(Y_TEST))) == pytest.approx(
        1 - vote.score(X_TEST, np.sign(Y_TEST))
    )


def test_refits_resample_a_frame_by_position():
    pipeline = make_pipeline(make_column_transformer((StandardScaler(), ["a", "b"])), sk.ExtraTreesRegressor(**SEEDED))
    test, index = pd.DataFrame(X_TEST, columns=list("abc")), np.random.default_rng(0).permutation(60)
    plain, shuffled = (
        ncjax.diagnose(pipeline, test, Y_TEST, train=(pd.DataFrame(X, i, list("abc")), pd.Series(Y, i)), trials=3)
        for i in (None, index)
    )
    pd.testing.assert_frame_equal(plain.to_frame(), shuffled.to_frame())
    assert plain.covariance.variance.mean() > 0


def test_a_refit_may_miss_a_class():
    labels = np.where(np.arange(60) == 0, "A", LABELS)
    found = ncjax.diagnose(sk.RandomForestClassifier(**SEEDED), X_TEST, TEST_LABELS, train=(X, labels), trials=6)
    assert total(found) < 0.6


def test_mistakes_are_named():
    line, tree = LinearRegression().fit(X, Y), DecisionTreeClassifier().fit(X, LABELS)
    with pytest.raises(TypeError, match=r"GradientBoostingRegressor .* Pass train="):
        ncjax.diagnose(sk.GradientBoostingRegressor(), X, Y)
    with pytest.raises(ValueError, match="member 1 is a classifier and member 0 is not"):
        ncjax.diagnose([line, tree], X, Y)
    with pytest.raises(ValueError, match="same labels"):
        ncjax.diagnose([tree, DecisionTreeClassifier().fit(X, Y > 0)], X, LABELS)
    with pytest.raises(TypeError, match="member 'b' is a ndarray"):
        ncjax.diagnose({"a": line, "b": Y}, X, Y)
    with pytest.raises(ValueError, match="as many rows"):
        ncjax.diagnose([line, line], X, Y_TEST)
    with pytest.raises(ValueError, match="rows of shape"):
        ncjax.diagnose([line, line], X, X)
    with pytest.raises(ValueError, match="members"):
        ncjax.diagnose(Y, None, Y)
    with pytest.raises(ValueError, match="not among the classes"):
        ncjax.diagnose(sk.RandomForestClassifier(**SEEDED).fit(X, LABELS), X, ["z"] * 60)


def test_probabilities_are_not_taken_for_logits():
    f, labels = np.array([[[0.99, 0.01], [0.01, 0.99]]] * 2), np.array([0, 1])
    with pytest.raises(ValueError, match="outputs='probabilities'"):
        ncjax.diagnose(f, None, labels, loss="cross_entropy")
    said = [
        total(ncjax.diagnose(f, None, labels, loss="cross_entropy", outputs=o)) for o in ("probabilities", "logits")
    ]
    assert said == pytest.approx([-np.log(0.99), np.log1p(np.exp(-0.98))])
    assert total(ncjax.diagnose(np.log(f), None, labels, loss="cross_entropy")) == pytest.approx(said[0])


def test_a_state_is_diagnosed():
    state = ncjax.init(KEY, ncjax.Recipe(), X, Y)
    assert total(ncjax.diagnose(state, X, Y)) == pytest.approx(
        float(np.mean((ncjax.predict(state, X) - Y) ** 2)), rel=1e-5
    )


@pytest.mark.parametrize("names", [(-1, 1), (1, 2), (1, 0), ("no", "yes")])
def test_a_vote_of_frozen_members_keeps_their_labels(names):
    labels, test_labels = (np.array(names)[(y > 0) * 1] for y in (Y, Y_TEST))
    fitted = [model.fit(X, labels) for model in (LogisticRegression(), GaussianNB())]
    members = [("a", FrozenEstimator(fitted[0])), ("b", make_pipeline(FrozenEstimator(fitted[1])))]
    vote = sk.VotingClassifier(members, voting="soft").fit(X, labels)
    brier = ((vote.predict_proba(X_TEST) - (test_labels[:, None] == vote.classes_)) ** 2).sum(1).mean()
    assert total(ncjax.diagnose(vote, X_TEST, test_labels)) == pytest.approx(brier)
    hard = ncjax.diagnose(vote.set_params(voting="hard"), X_TEST, test_labels)
    assert_allclose(hard.members.loss[["a", "b"]], [1 - model.score(X_TEST, test_labels) for model in fitted])
    with pytest.warns(UserWarning, match="'a' is frozen"):
        ncjax.diagnose(vote, X_TEST, test_labels, train=(X, labels), trials=2)


class Mean:
    """Nothing but fit and predict."""

    def fit(self, x, y):
        self.mean = np.mean(y)

    def predict(self, x):
        return np.full(len(x), self.mean)


def test_any_model_has_the_bias_and_variance_of_its_refits():
    rng = np.random.default_rng(0)
    means = np.array([Y[rng.integers(60, size=60)].mean() for _ in range(3)])
    found = ncjax.diagnose(Mean(), X_TEST.tolist(), Y_TEST, train=(X.tolist(), Y), trials=3)
    assert_allclose(found.decomposition.bias, (means.mean() - Y_TEST) ** 2, atol=1e-6)
    assert_allclose(found.decomposition.variance, means.var(), rtol=1e-5)
    assert found.members is None
    assert "bias²" not in str(found)


@pytest.mark.parametrize("classes", [np.array([]), None])
def test_a_regressor_with_empty_classes_is_a_regressor(classes):
    model = type("Regressor", (Mean,), {"classes_": classes})()
    found, expected = (ncjax.diagnose(own, X_TEST, Y_TEST, train=(X, Y), trials=3) for own in (model, Mean()))
    assert total(found) == total(expected)
    model.fit(X, Y)
    assert total(ncjax.diagnose([model, model], X_TEST, Y_TEST)) == pytest.approx(np.mean((Y.mean() - Y_TEST) ** 2))


class CopiesItsArgument(Mean, BaseEstimator):
    """`clone` refuses it, as it does CatBoost with `cat_features`."""

    def __init__(self, columns, warm_start=True):
        self.columns, self.warm_start = list(columns), warm_start

    def fit(self, x, y):
        self.mean = self.mean_ = self.mean if self.warm_start and hasattr(self, "mean") else np.mean(y)


@pytest.mark.parametrize("wrap", [lambda model: model, make_pipeline])
def test_a_model_that_cannot_be_cloned_is_refitted(wrap):
    model = wrap(CopiesItsArgument([0]))
    model.fit(X, Y)
    found, expected = (ncjax.diagnose(own, X_TEST, Y_TEST, train=(X, Y), trials=3) for own in (model, Mean()))
    pd.testing.assert_frame_equal(found.to_frame(), expected.to_frame())
    assert model.predict(X)[0] == Y.mean()


class RefusesRepeats(Mean):
    def fit(self, x, y):
        if len(np.unique(y)) < len(y):
            raise RuntimeError("a singular matrix")
        super().fit(x, y)


def test_a_model_that_fails_on_a_sample_gets_another():
    rare = np.arange(60) == 0
    found = ncjax.diagnose(LogisticRegression(), X, rare, train=(X, rare), trials=8, loss="zero_one")
    assert total(found) == pytest.approx(1 / 60, abs=0.01)
    shops = pd.DataFrame({"shop": [f"shop {min(i, 15)}" for i in range(60)]})  # 15 that have one row each
    assert total(ncjax.diagnose(make_pipeline(OneHotEncoder(), Ridge()), shops, Y, train=(shops, Y), trials=3)) > 0
    found = ncjax.diagnose(RefusesRepeats(), X_TEST, Y_TEST, train=(X, Y), trials=200)
    assert found.decomposition.variance.mean() == pytest.approx(Y.var() / 60, rel=0.25)
    with pytest.raises(ValueError, match=r"LogisticRegression failed .* 12 samples.*continuous"):
        ncjax.diagnose(LogisticRegression(), X_TEST, Y_TEST, train=(X, Y))


def test_a_search_is_not_misled_by_copies_of_rows():
    """The targets are noise. Among copies one neighbour looks best, and its error is twice the noise."""
    x, y = regression(400)[0], np.random.default_rng(1).normal(size=400)
    search = GridSearchCV(KNeighborsRegressor(), {"n_neighbors": [1, 40]})
    assert total(ncjax.diagnose(search, x[200:], y[200:], train=(x[:200], y[:200]), trials=4)) < 1.1 * y[200:].var()


@pytest.mark.parametrize(
    "model",
    [
        sk.GradientBoostingRegressor(**SEEDED),
        sk.StackingRegressor([("a", Ridge()), ("b", DecisionTreeRegressor())], cv=2),
        GridSearchCV(sk.RandomForestRegressor(), {"n_estimators": [2, 3]}, cv=2),
        make_pipeline(StandardScaler(with_mean=False), TransformedTargetRegressor(Ridge())),
        FrozenEstimator(Ridge().fit(X, Y)),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_wrapped_model_is_refitted_as_one(model):
    found = ncjax.diagnose(model, sparse.coo_array(X_TEST), Y_TEST, train=(sparse.coo_array(X), Y), trials=3)
    assert found.n_members == 1
    assert 0 < found.decomposition.variance.mean() < total(found) < 1.5 * Y_TEST.var()


def test_a_lone_classifier_is_scored_by_its_own_labels():
    assert ncjax.diagnose(RidgeClassifier(), X_TEST, TEST_LABELS, train=(X, LABELS), trials=3).loss == "zero_one"
    never = FixedThresholdClassifier(LogisticRegression(), threshold=1.1)
    found = ncjax.diagnose(never, X_TEST, Y_TEST > 0, train=(X, Y > 0), trials=3, loss="zero_one")
    assert total(found) == pytest.approx(np.mean(Y_TEST > 0))


def test_a_fitted_search_is_its_best_ensemble():
    search = GridSearchCV(make_pipeline("passthrough", StandardScaler(), sk.BaggingRegressor(**SEEDED)), {}, cv=2)
    found = ncjax.diagnose(search.fit(X, Y), X_TEST, Y_TEST)
    assert (found.n_members, total(found)) == (5, pytest.approx(np.mean((search.predict(X_TEST) - Y_TEST) ** 2)))


def check_members(found, predictions, loss, truth, combine=lambda f, weights: np.average(f, 0, weights), weights=None):
    """Against a loop that leaves out each member in turn."""
    weights = np.ones(len(predictions)) if weights is None else np.array(weights)
    without = [loss(combine(np.delete(predictions, i, 0), np.delete(weights, i))) for i in range(len(weights))]
    correlations = np.corrcoef((predictions - truth).reshape(len(weights), -1))
    assert total(found) == pytest.approx(loss(combine(predictions, weights)))
    assert_allclose(found.members.weight, weights / weights.sum())
    assert_allclose(found.members.loss, [loss(own) for own in predictions], atol=1e-7)
    assert_allclose(found.members.cost_of_dropping, np.array(without) - total(found), atol=1e-7)
    assert_allclose(found.correlations, correlations, atol=1e-7)
    assert_allclose(found.members.correlation, (correlations.sum(0) - 1) / (len(weights) - 1), atol=1e-7)


def test_members_of_a_dict_a_weighted_vote_and_a_median(monkeypatch):
    monkeypatch.setattr(refits, "CHUNK_VALUES", 24)  # four chunks, the last shorter
    models = {
        "line": Ridge(),
        "tree": DecisionTreeRegressor(random_state=0),
        "stump": DecisionTreeRegressor(max_depth=1),
    }
    f = np.array([model.fit(X, Y).predict(X_TEST) for model in models.values()])

    def squared(prediction):
        return np.mean((prediction - Y_TEST) ** 2)

    found = ncjax.diagnose(models, X_TEST, Y_TEST)
    check_members(found, f, squared, Y_TEST)
    assert list(found.members.index) == list(found.correlations) == list(models)
    assert_allclose(found.decomposition.ensemble_error, (f.mean(0) - Y_TEST) ** 2)
    vote = sk.VotingRegressor(list(models.items()), weights=[3, 2, 1]).fit(X, Y)
    check_members(ncjax.diagnose(vote, X_TEST, Y_TEST), f, squared, Y_TEST, weights=[3, 2, 1])
    median = ncjax.diagnose(f, None, Y_TEST, combiner="median")
    check_members(median, f, squared, Y_TEST, combine=lambda f, _: np.median(f, 0))


def test_members_of_a_list_of_classifiers():
    models = [model.fit(X, LABELS) for model in (LogisticRegression(), GaussianNB(), GaussianNB(var_smoothing=1))]
    f, truth = np.array([model.predict_proba(X_TEST) for model in models], float), TEST_LABELS[:, None] == list("abc")
    losses = {
        "squared": lambda p: ((p - truth) ** 2).sum(1).mean(),
        "cross_entropy": lambda p: -np.log(p[truth]).mean(),
        "zero_one": lambda p: np.mean(p.argmax(1) != truth.argmax(1)),
    }
    for name, loss in losses.items():
        check_members(ncjax.diagnose(models, X_TEST, TEST_LABELS, loss=name), f, loss, truth)
    of_logits = ncjax.diagnose(np.log(f), None, truth.argmax(1), loss="cross_entropy")
    check_members(of_logits, f, losses["cross_entropy"], truth, lambda f, _: special.softmax(np.log(f).mean(0), 1))


def test_a_list_with_train_has_every_term_explained():
    found = ncjax.diagnose([("a\x1b", Ridge()), ("b", DecisionTreeRegressor())], X_TEST, Y_TEST, train=(X, Y), trials=3)
    assert found.members.loss.mean() == pytest.approx(total(found) + found.decomposition.diversity.mean())
    assert all(words in str(found) for words in ("bias above is each member's", "cost_of_dropping: the rise", r"a\x1b"))


def test_many_predictions_are_never_held_at_once(monkeypatch):
    n_members, n_trials, n_rows = 30, 10, 12_000
    monkeypatch.setattr(refits, "CHUNK_VALUES", n_members * n_trials * 1000)
    monkeypatch.setattr(refits, "SPOOL_BYTES", 1000)

    def of_rows(x, y):
        return ncjax.diagnose([Mean()] * n_members, x, y, train=(X, Y), trials=n_trials)

    x, y = regression(n_rows)
    last_chunk = of_rows(x[-1000:], y[-1000:])  # which also compiles
    tracemalloc.start()
    found = of_rows(x, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * n_members * n_trials * n_rows / 2
    assert_allclose(found.decomposition.error[-1000:], last_chunk.decomposition.error)


@pytest.mark.parametrize("loss", ["squared", "logistic", "cross_entropy"])
def test_our_own_models_can_be_the_members(loss):
    y = Y if loss == "squared" else (Y > 0).astype(int)
    recipe = ncjax.Recipe(loss=loss, n_members=2, epochs=2)
    models = {"low": ncjax.fit(KEY, recipe, X, y, 0.0), "high": ncjax.fit(KEY, recipe, X, y, 1.0)}
    predictions = np.array([ncjax.predict(model, X) for model in models.values()])
    predictions = predictions[..., 1] if loss == "cross_entropy" else predictions
    classes = 1 if loss == "squared" else 2  # the Brier score counts each
    found = ncjax.diagnose(models, X, y)
    assert_allclose(found.decomposition.ensemble_error, classes * (predictions.mean(0) - y) ** 2, atol=1e-5)
    assert_allclose(found.members.loss[["low", "high"]], classes * ((predictions - y) ** 2).mean(1), rtol=1e-5)
    other = (LinearRegression if loss == "squared" else LogisticRegression)().fit(X, y)
    assert len(ncjax.diagnose([*models.values(), other], X, y).members) == 3
