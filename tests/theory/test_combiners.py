"""Every loss with every combiner, against NumPy and worked values."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import ncjax

pytestmark = pytest.mark.usefixtures("float64")
RNG = np.random.default_rng(0)
WEIGHTS = np.array([0.1, 0.4, 0.3, 0.2])
VALUES, PAIRS, LOGITS = RNG.normal(size=(3, 4, 7)), RNG.normal(size=(3, 4, 7, 2)), RNG.normal(size=(3, 4, 7, 3))
NUMBERS, BITS = RNG.normal(size=7), np.arange(7) % 2
CASES = {  # the loss's name, outputs over trials, targets, and its value in NumPy
    "squared": ("squared", VALUES, NUMBERS, lambda f, d: (f - d) ** 2),
    "absolute": ("absolute", VALUES, NUMBERS, lambda f, d: abs(f - d)),
    "poisson": ("poisson", VALUES, np.arange(7), lambda f, d: special.kl_div(d, np.exp(f))),
    "logistic": ("logistic", VALUES, BITS, lambda f, d: -stats.bernoulli.logpmf(d, special.expit(f))),
    "exponential": ("exponential", VALUES, 2 * BITS - 1, lambda f, d: np.exp(-d * f)),
    "gaussian": ("gaussian", PAIRS, NUMBERS, lambda f, d: -stats.norm.logpdf(d, f[..., 0], np.exp(f[..., 1] / 2))),
    "labels": ("cross_entropy", LOGITS, np.arange(7) % 3, lambda f, d: -special.log_softmax(f, -1)[..., range(7), d]),
    "soft": (
        "cross_entropy",
        LOGITS,
        RNG.dirichlet(np.ones(3), 7),
        lambda f, d: -(d * special.log_softmax(f, -1)).sum(-1),
    ),
}
every_case = pytest.mark.parametrize("case", CASES)
every_combiner = pytest.mark.parametrize("combiner", ["centroid", "probabilities", "median"])


@pytest.mark.slow_after(4)
@every_case
@every_combiner
def test_gradients_agree_three_ways_and_the_terms_add_up(case, combiner):
    loss, f, d, value = CASES[case]
    options = {"loss": loss, "combiner": combiner}
    for check in ncjax.check_gradients(f[0], d, 0.7, **options).values():
        assert check.autodiff_gap < 1e-11
        assert check.finite_difference_gap < 1e-6
    terms = ncjax.bias_variance_diversity(f, d, weights=WEIGHTS, **options)
    outputs = np.stack([ncjax.combine(trial, weights=WEIGHTS, **options) for trial in f])
    assert_allclose(terms.error, value(outputs, d).mean(0), atol=1e-10)
    assert_allclose(terms.error, terms.bias + terms.variance - terms.diversity + terms.remainder, atol=1e-10)
    assert min(terms.variance.min(), terms.diversity.min()) > 0
    if combiner == "centroid" and loss != "absolute":
        assert not terms.remainder.any()


def test_the_mean_of_predictions():
    def combined(f, loss):
        return np.asarray(ncjax.combine(f[0], weights=WEIGHTS, loss=loss, combiner="probabilities"))

    assert_allclose(special.expit(combined(VALUES, "logistic")), WEIGHTS @ special.expit(VALUES[0]))
    assert_allclose(special.expit(2 * combined(VALUES, "exponential")), WEIGHTS @ special.expit(2 * VALUES[0]))
    assert_allclose(combined(VALUES, "absolute"), WEIGHTS @ VALUES[0])
    (means, log_variances), (mean, log_variance) = np.moveaxis(PAIRS[0], -1, 0), combined(PAIRS, "gaussian").T
    assert_allclose(mean, WEIGHTS @ means)
    assert_allclose(np.exp(log_variance), WEIGHTS @ (np.exp(log_variances) + means**2) - mean**2)


def test_worked_values():
    f = [0.2, 0.5, 0.9, 0.8, 1.6]
    options = {"loss": "absolute", "combiner": "median"}
    assert_allclose(ncjax.joint_loss(f, 1, 0.5, **options), 0.32)
    assert_allclose(ncjax.liu_gradient(f, 1, 0.5, **options), [-0.5, -0.5, -0.5, -3, 0.5])
    terms, plain = ncjax.good_bad_diversity(f, 1), ncjax.ambiguity_decomposition(f, 1, **options)
    assert_allclose([terms.ensemble_error, terms.average_error, terms.good, terms.bad], [0.2, 0.44, 0.3, 0.06])
    assert_allclose([plain.ambiguity, ncjax.ambiguity(f, **options), plain.remainder], [0.36, 0.36, 0.12])
    assert_allclose(ncjax.ambiguity([2, -1], loss="logistic"), 0.24602, atol=1e-5)
    margins = ncjax.ambiguity_decomposition([[2, 2], [-1, -1]], [1, -1], loss="exponential")
    assert_allclose(margins.ambiguity, [0.82028, 2.22975], atol=1e-5)
    normals = [[0, 0], [2, np.log(4)]]
    assert_allclose(ncjax.combine(normals, loss="gaussian"), [0.4, np.log(1.6)])
    assert_allclose(ncjax.ambiguity(normals, loss="gaussian"), 0.311572, atol=1e-6)


@pytest.mark.parametrize("counts", [[1, 1, 1, 1], [1, 4, 3, 2], [0, 2, 0, 1], [5, 1, 1, 3]])
def test_a_weighted_median_is_the_median_of_repeated_members(counts):
    found = ncjax.combine(VALUES[0], weights=np.divide(counts, sum(counts)), combiner="median")
    assert_allclose(found, np.median(VALUES[0].repeat(counts, 0), 0))
    assert_allclose(ncjax.combine(VALUES[0, :3], combiner="median"), np.median(VALUES[0, :3], 0))


def test_the_medians_terms_are_the_votes_summed_over_thresholds():
    f, weights = np.random.default_rng(1).integers(9, size=(5, 30)), np.array([1, 2, 3, 4, 5]) / 15
    d, thresholds = np.arange(30) % 9, np.arange(8) + 0.5
    votes = ncjax.good_bad_diversity(
        f[..., None] > thresholds, d[:, None] > thresholds, weights=weights, loss="zero_one"
    )
    median = ncjax.good_bad_diversity(f, d, weights=weights)
    assert_allclose(jax.tree.leaves(median), [term.sum(-1) for term in jax.tree.leaves(votes)], atol=1e-12)
    assert_allclose(median.ensemble_error, median.average_error - median.good + median.bad, atol=1e-12)
    assert min(median.good.sum(), median.bad.sum()) > 1


def test_votes():
    labels = np.array([[0, 2], [1, 2], [1, 0]])
    assert_array_equal(ncjax.combine(labels, combiner="vote"), [1, 2])
    shares = ncjax.combine(np.eye(3)[labels], weights=[0.5, 0.25, 0.25], loss="cross_entropy", combiner="vote")
    assert_allclose(shares, [[0.5, 0.5, 0], [0.25, 0, 0.75]])
    terms = ncjax.good_bad_diversity(labels, [1, 0], loss="zero_one")
    assert_allclose([terms.good, terms.bad], [[1 / 3, 0], [0, 1 / 3]])


def test_uncertainty():
    p = special.softmax(LOGITS[0], -1)
    parts = ncjax.uncertainty(LOGITS[0], weights=WEIGHTS, loss="cross_entropy")
    assert_allclose(parts.total, stats.entropy(np.tensordot(WEIGHTS, p, 1), axis=-1))
    assert_allclose(parts.noise, WEIGHTS @ stats.entropy(p, axis=-1))
    one_logit = ncjax.uncertainty(VALUES[0], loss="logistic")
    assert_allclose(one_logit.noise, stats.bernoulli.entropy(special.expit(VALUES[0])).mean(0))
    assert_allclose(ncjax.uncertainty(VALUES[0] / 2, loss="exponential").total, one_logit.total)
    rates = ncjax.uncertainty(VALUES[0], loss="poisson")
    assert_allclose([rates.noise, rates.disagreement], [np.exp(VALUES[0]).mean(0), np.exp(VALUES[0]).var(0)])
    for each in (parts, one_logit, rates, ncjax.uncertainty(PAIRS[0], loss="gaussian"), ncjax.uncertainty(VALUES[0])):
        assert_allclose(each.total, each.noise + each.disagreement)


@pytest.mark.parametrize("combiner", ["centroid", ncjax.Combiner(lambda f: f.mean(0))])
def test_the_subset_curve_follows_sampling_without_replacement(combiner):
    f, sizes = np.random.default_rng(0).normal(size=(7, 50)), np.arange(1, 8)
    expected = (f.mean(0) ** 2).mean() + f.var(0).mean() * (7 - sizes) / (6 * sizes)
    exact, drawn = (ncjax.subset_curve(f, np.zeros(50), combiner=combiner, n_subsets=n) for n in (35, 20))
    assert_allclose(exact.error, expected)
    assert_allclose([exact.best[0], exact.worst[0]], np.sort((f**2).mean(1))[[0, -1]])
    assert_array_equal(drawn.standard_error > 0, [0, 1, 1, 1, 1, 0, 0])
    assert (abs(drawn.error - expected) < 4 * drawn.standard_error + 1e-12).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ncjax.ambiguity(VALUES[0], loss="exponential"), "depends on the labels"),
        (lambda: ncjax.joint_loss(VALUES[0], 2 * BITS, 0.5, loss="logistic"), "labels 0 and 1.*got 2 at row 1"),
        (lambda: ncjax.liu_gradient(VALUES[0], np.arange(7) % 3 - 1, 0.5, loss="exponential"), "labels −1 and \\+1"),
        (lambda: ncjax.ambiguity_decomposition(LOGITS[0], np.ones((7, 3)), loss="cross_entropy"), "sum to 1"),
        (lambda: ncjax.joint_loss(LOGITS[0], 1.0 * BITS, 0.5, loss="cross_entropy"), "labels are integers"),
        (lambda: ncjax.ambiguity(VALUES[0], loss="gaussian"), "log variance on the last axis"),
        (lambda: ncjax.joint_loss(VALUES[0], BITS, 0.5, loss="logistic", combiner="vote"), "no gradient"),
        (lambda: ncjax.ambiguity(LOGITS[0], loss="cross_entropy", combiner="vote"), "zero_one"),
        (lambda: ncjax.combine(VALUES[0], combiner="vote"), "use the median"),
        (lambda: ncjax.combine([1.0, np.nan, 2.0], combiner="median"), "NaN"),
        (lambda: ncjax.combine(VALUES[0], combiner=ncjax.Combiner(lambda f: f.mean())), "must map"),
        (lambda: ncjax.good_bad_diversity(VALUES[0], NUMBERS, loss="squared"), "absolute"),
        (lambda: ncjax.Recipe(rule="full", combiner="median"), "use rule='liu'"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
