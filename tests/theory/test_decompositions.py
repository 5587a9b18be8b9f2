import json
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import ncjax
from ncjax.theory import pointwise
from ncjax.theory.losses import LOSSES
from ncjax.theory.losses.base import has_ambiguity, whole_targets

CASES = json.loads((Path(__file__).parents[1] / "fixtures/decompose_values.json").read_text())["cases"]


def close(a, b):
    assert_allclose(a, b, rtol=0, atol=1e-10)


@pytest.mark.slow_after(2)
@pytest.mark.parametrize("name", CASES)
def test_terms_match_the_decompose_library(name, float64):
    loss, known = name.removesuffix("_no_ties"), CASES[name]["terms"]
    f, d = np.array(CASES[name]["pred"]), np.array(CASES[name]["labels"])
    f = np.log(f) if loss in ("cross_entropy", "poisson") else f
    terms, effect = ncjax.bias_variance_diversity(f, d, loss=loss), "_effect" * (loss == "zero_one")
    close(terms.error, known["expected_ensemble_loss"])
    close(terms.bias, known["average_bias"])
    close(terms.variance, known[f"average_variance{effect}"])
    close(terms.diversity, known[f"diversity{effect}"])
    close(terms.remainder, 0)
    close(
        np.mean([ncjax.ambiguity_decomposition(t, d, loss=loss).average_error for t in f], 0),
        known["expected_member_loss"],
    )
    if loss != "zero_one":
        close(np.mean([ncjax.ambiguity(trial, loss=loss) for trial in f], 0), known["diversity"])
    if "diversity_like" in known:
        terms = ncjax.bias_variance_diversity(f, d, loss=loss, combiner="probabilities")
        close(terms.error, known["non_centroid_expected_ensemble_risk"])
        close(terms.diversity, known["diversity_like"])
        close(-terms.remainder, known["target_dependent_term"])
        close(terms.error, terms.bias + terms.variance - terms.diversity + terms.remainder)


@pytest.mark.parametrize("name", [name for name in LOSSES if has_ambiguity(LOSSES[name]) and name != "zero_one"])
def test_every_loss_splits_into_its_members_loss_less_their_ambiguity(name, float64):
    """A built-in divergence is trusted to leave no remainder at its centroid, so this fails if that is wrong."""
    rng = np.random.default_rng(0)
    d = rng.choice(whole_targets(LOSSES[name], 3), 20)
    f = rng.normal(size=(4, *LOSSES[name].output_shape(d, 3)))
    terms = ncjax.ambiguity_decomposition(f, d, loss=name)
    close(terms.ensemble_error, terms.average_error - terms.ambiguity + terms.remainder)
    assert terms.ambiguity.mean() > 0.01


def test_the_two_combiners_give_different_ensembles():
    f = np.log([[0.9, 0.1], [0.5, 0.5]])
    errors = [
        ncjax.ambiguity_decomposition(f, 0, loss="cross_entropy", combiner=combiner).ensemble_error
        for combiner in ("centroid", "probabilities")
    ]
    assert_allclose(np.exp(-np.array(errors)), [0.75, 0.7], rtol=1e-6)


@pytest.mark.parametrize(("d", "error", "bias"), [(0.5, 0.0625, 0), (1, 0.3125, 0.25)])
def test_nothing_is_truncated(d, error, bias):
    terms = ncjax.bias_variance_covariance([[0.25], [0.75]], d)
    assert (terms.error, terms.bias_squared) == (error, bias)


def test_a_variance_effect_can_be_negative():
    terms = ncjax.bias_variance_diversity([[1], [1], [0]], 0, loss="zero_one")
    assert_allclose([terms.error, terms.bias, terms.variance], [2 / 3, 1, -1 / 3], rtol=1e-6)


def test_float32_far_from_zero():
    f = (10_000 + 0.3 * np.random.default_rng(0).normal(size=(7, 9, 50))).astype(np.float32)
    assert_allclose(ncjax.ambiguity(f[0]), f[0].astype(float).var(0), rtol=1e-4)
    terms = ncjax.bias_variance_covariance(f, np.full(50, 10_000))
    assert_allclose(terms.variance, f.astype(float).var(0).mean(0), rtol=1e-4)


@pytest.mark.parametrize("function", [ncjax.bias_variance_covariance, ncjax.bias_variance_diversity])
@pytest.mark.parametrize("shape", [(4, 4), (3, 4), (1, 3, 4)])
def test_missing_trials_are_refused(function, shape):
    with pytest.raises(ValueError, match="trials, members"):
        function(np.ones(shape), np.ones(4))


def test_zero_probabilities():
    with np.errstate(divide="ignore"):
        f = np.log([[0.5, 0.5, 0], [0.8, 0.1, 0.1]])
    terms = ncjax.ambiguity_decomposition(f, 0, loss="cross_entropy")
    assert_allclose(terms.ensemble_error, terms.average_error - terms.ambiguity, atol=1e-6)
    with pytest.raises(ValueError, match="Brier"):
        ncjax.ambiguity_decomposition(f, 2, loss="cross_entropy")
    with pytest.raises(ValueError, match="labels must run from 0 to 2"):
        ncjax.ambiguity_decomposition(f, -1, loss="cross_entropy")


def test_votes_take_any_integers_and_weights():
    f, d = np.array([[-1, 1], [-1, 1], [1, -1]]), np.array([-1, 1])
    assert_allclose(ncjax.ambiguity_decomposition(f, d, loss="zero_one").ensemble_error, 0)
    assert_allclose(ncjax.ambiguity_decomposition(f, d, loss="zero_one", weights=[0.2, 0.2, 0.6]).ensemble_error, 1)
    assert_allclose(ncjax.ambiguity(f, loss="zero_one"), 1 / 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": [1.0, 1.0]}, "sum to 1"),
        ({"weights": [1.0]}, "shape"),
        ({"loss": "hinge"}, "one of"),
        ({"loss": "zero_one"}, "integer labels"),
        ({"loss": ncjax.Loss(lambda f, d: abs(f - d))}, "Bregman"),
        ({"combiner": "mode"}, "combiner"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        ncjax.ambiguity_decomposition(np.ones((2, 3)), np.ones(3), **options)


def test_a_nan_is_named():
    with pytest.raises(ValueError, match=r"f holds NaN.*\(1, 0\)"):
        ncjax.ambiguity([[1.0], [np.nan]])


def test_a_memory_mapped_array_is_done_in_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(pointwise, "CHUNK_VALUES", 100)
    f, d = np.random.default_rng(0).normal(size=(3, 4, 30)), np.arange(30.0)
    np.save(tmp_path / "f.npy", f)
    mapped = np.load(tmp_path / "f.npy", mmap_mode="r")
    assert_allclose(ncjax.bias_variance_covariance(mapped, d).variance, f.var(0).mean(0), rtol=1e-5)
    assert_allclose(ncjax.ambiguity_decomposition(mapped[0], d).ambiguity, f[0].var(0), rtol=1e-5)


def test_covariance_forms_no_members_by_members_array():
    program = jax.jit(ncjax.bias_variance_covariance).lower(np.ones((3, 17, 5)), np.ones(5)).as_text()
    assert "17x5" in program
    assert "17x17" not in program


def test_a_divergence_that_does_not_match_its_loss_shows_in_the_remainder():
    f, d = np.random.default_rng(0).normal(size=(3, 4, 9)), np.zeros(9)
    right, wrong = (
        ncjax.Loss(lambda f, d: (f - d) ** 2, divergence=lambda a, b, s=s: s * (a - b) ** 2) for s in (1, 0.5)
    )
    assert not ncjax.ambiguity_decomposition(f[0], d, loss=right).remainder.any()
    assert_allclose(ncjax.ambiguity_decomposition(f[0], d, loss=wrong).remainder, -f[0].var(0) / 2, rtol=1e-4)
    terms = ncjax.bias_variance_diversity(f, d, loss=wrong)
    assert_allclose(terms.error, terms.bias + terms.variance - terms.diversity + terms.remainder, atol=1e-5)
