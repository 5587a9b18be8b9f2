"""Each line of the manual's table of strengths gives the gradient of its source's own formula.

The 2003 and 2005 formulas are the papers'. The others follow their authors' code:

- Shi et al., Crowd Counting with Deep Negative Correlation Learning: `ncl_loss_layer.cpp` in Deep-NCL.
- Webb et al., arXiv 1902.04422: `run_configuration.py` in modular-loss-experiments.
- Buschjäger et al., arXiv 2011.02952: `GNCLClassifier.py` in Pysembles.
- Jeffares et al., arXiv 2301.11323: `sweep.py` and `losses.py` in joint-ensembles.
- Gorishniy et al., arXiv 2410.24210: `example.ipynb` in tabm.
"""

import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_softmax, softmax

import ncjax

pytestmark = pytest.mark.usefixtures("float64")
PAGE = re.sub(r"\[(.+?)\]\(.+?\)", r"\1", (Path(__file__).parents[2] / "docs/maths.md").read_text())  # without links
LINES = dict(re.findall(r"^\| (.+?) \| `(liu_gradient.+)` \|$", PAGE, re.MULTILINE))
VALUES, TARGET = np.array([0.2, 0.5, 0.9, 0.8]), 1.3
LOGITS, LABEL = np.random.default_rng(0).normal(size=(4, 3)), 2
M = 4


def penalised(centre):
    def loss(f, i, c):
        z = centre(f)
        return (f[i] - TARGET) ** 2 / 2 + c * (f[i] - z) * sum(f[j] - z for j in range(M) if j != i)

    return loss


def shi(f, i, c):
    others = VALUES.sum() - VALUES[i]  # no gradient flows into the shifted target
    shifted = (M**2 * TARGET - c * (M - 1) * others) / (M**2 - c * (M - 1) ** 2)
    return (f[i] - shifted) ** 2 / 2


def member_loss(logits):
    return -log_softmax(logits, axis=1)[:, LABEL].mean()


def interpolated(logits, i, c):
    return c * -log_softmax(logits.mean(0))[LABEL] + (1 - c) * member_loss(logits)


def second_order(f, i, c):
    curvature = 2  # of squared loss
    return sum((own - TARGET) ** 2 / M - c * curvature * (own - f.mean()) ** 2 / (2 * M) for own in f)


def jeffares(logits, i, c):
    diversity = member_loss(logits) + np.log(softmax(logits, axis=1).mean(0)[LABEL])
    return member_loss(logits) - c * diversity


# What member i descends, at the coefficient c.
SOURCES = {
    "Liu's λ": penalised(lambda f: VALUES.mean()),
    "Brown & Wyatt's γ (2003)": penalised(np.mean),
    "2005, equation 13": lambda f, i, c: np.mean((f - TARGET) ** 2) - c * f.var(),
    "2005, equation 14": lambda f, i, c: (f[i] - TARGET) ** 2 / 2 - c * (f[i] - f.mean()) ** 2,
    "2005, equation 15": penalised(lambda f: TARGET),
    "2005, equation 16": penalised(lambda f: 0.5),
    "Shi's λ (2018)": shi,
    "Webb's λ (2020)": interpolated,
    'Buschjäger\'s λ (2020), "upper"': interpolated,
    'Buschjäger\'s λ (2020), "exact", squared loss': second_order,
    "Jeffares's β (2023)": jeffares,
    "TabM (2025)": lambda logits, i, c: member_loss(logits),
}


def test_the_table_has_these_sources():
    assert list(LINES) == list(SOURCES)


@pytest.mark.parametrize("c", [0.6, -0.2])
@pytest.mark.parametrize("source", SOURCES)
def test_a_line_gives_its_sources_gradient(source, c):
    f = LOGITS if "labels" in LINES[source] else VALUES
    expected = np.zeros_like(f)
    for index in np.ndindex(f.shape):
        nudge = np.zeros_like(f)
        nudge[index] = 1e-6
        expected[index] = (SOURCES[source](f + nudge, index[0], c) - SOURCES[source](f - nudge, index[0], c)) / 2e-6
    names = {"f": f, "d": TARGET, "labels": LABEL, "c": c, "M": M, "s": 1 + c * (M - 1)}
    assert_allclose(eval(LINES[source], {"liu_gradient": ncjax.liu_gradient}, names), expected, atol=1e-8)
