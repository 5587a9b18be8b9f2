import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import cohen_kappa_score

import ncjax


@pytest.mark.parametrize("classes", [[False, True], [-1, 3, 7], np.arange(300) * 10**9])
def test_every_pair_matches_a_loop_and_scikit_learn(classes):
    rng = np.random.default_rng(0)
    d = rng.choice(classes, 517)
    f = np.where(rng.random((4, 517)) < 0.6, d, rng.choice(classes, (4, 517)))
    found, right = ncjax.pairwise_diversity(f, d), f == d
    for i, j in itertools.product(range(4), repeat=2):
        n11, n10, n01, n00 = (np.sum((right[i] == a) & (right[j] == b)) for a in (1, 0) for b in (1, 0))
        expected = {
            "q": (n11 * n00 - n01 * n10) / (n11 * n00 + n01 * n10),
            "correlation": np.corrcoef(right[i], right[j])[0, 1],
            "disagreement": (n01 + n10) / 517,
            "double_fault": n00 / 517,
            "kappa": cohen_kappa_score(f[i], f[j]),
        }
        assert {name: getattr(found, name)[i, j] for name in expected} == pytest.approx(expected, abs=1e-12)
    pairs = found.to_frame()
    assert len(pairs) == 6
    assert_allclose(pairs.error_rate[0], 1 - right[:2].mean())


def test_a_measure_that_is_undefined_is_nan_and_the_means_say_so():
    found = ncjax.pairwise_diversity([[0, 1, 1, 0], [0, 1, 0, 1], [1, 1, 1, 1]], [0.0, 1.0, 1.0, 0.0])
    assert np.isnan(found.q[0]).all()
    assert (found.q[1, 2], found.kappa[0, 2]) == (0, 0)
    assert "undefined for 2 of 3 pairs" in str(found)


@pytest.mark.parametrize(
    ("f", "d", "cause"),
    [
        ([[0.2, 0.9], [0.4, 0.6]], [0, 1], "argmax"),
        ([[0, 1]], [0, 1], "at least 2 members"),
        ([[0, 1], [1, 1]], [[0], [1]], r"d needs \(2,\)"),
        ([[0, 1], [1, 1]], [0, np.nan], "nan at row 1"),
        ([[0, 1], [1, 1]], [0.5, 1], "0.5 at row 0"),
        ([[0, 1], [1, 1]], ["0", "1"], "integer labels"),
    ],
)
def test_a_mistake_is_named(f, d, cause):
    with pytest.raises(ValueError, match=cause):
        ncjax.pairwise_diversity(f, d)
