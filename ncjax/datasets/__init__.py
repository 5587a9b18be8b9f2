"""The three data sets of the two papers, and a regression problem of any size. Each gives features and targets."""

from importlib import resources
from numbers import Integral, Real

import numpy as np

__all__ = ["breast_cancer", "friedman", "heart", "phoneme"]


def _load(name: str) -> tuple[np.ndarray, np.ndarray]:
    with (resources.files(__name__) / f"{name}.csv").open() as file:
        table = np.genfromtxt(file, delimiter=",", skip_header=1)
    return table[:, :-1], table[:, -1].astype(int)


def breast_cancer() -> tuple[np.ndarray, np.ndarray]:
    """Load the Wisconsin breast cancer data, which the 2003 paper uses.

    Credit: W. H. Wolberg, University of Wisconsin Hospitals; UCI Machine Learning Repository.

    Returns:
        Features `(699, 9)`, in which 16 missing values are NaN, and labels `(699,)`, 1 for malignant.
    """
    return _load("breast_cancer_wisconsin")


def heart() -> tuple[np.ndarray, np.ndarray]:
    """Load the Statlog heart data, which the 2003 paper uses.

    Credit: the Statlog project; UCI Machine Learning Repository.

    Returns:
        Features `(270, 13)`, and labels `(270,)`, 1 where disease is present.
    """
    return _load("heart_statlog")


def phoneme() -> tuple[np.ndarray, np.ndarray]:
    """Load the Phoneme data, which the 2005 paper uses.

    Credit: D. Van Cappel, Thomson-Sintra; the ESPRIT projects ROARS and ELENA.

    Returns:
        Features `(5404, 5)`, and labels `(5404,)`, 0 for a nasal vowel and 1 for an oral one.
    """
    return _load("phoneme")


def friedman(n_rows: int, *, noise: float = 1.0, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    r"""Draw rows of Friedman's first regression problem (1991), scaled so that networks can train on them as they are.

    $$t = 10 \sin(π u_1 u_2) + 20 (u_3 - \tfrac12)^2 + 10 u_4 + 5 u_5 + \text{noise} \cdot ε$$

    The ten inputs u are uniform on [0, 1], the last five have no effect, and ε is standard normal. The features are
    √12 (u − ½) and the target is (t − 14.4)/4.9, so the least possible squared error is (noise/4.9)².

    Args:
        n_rows: how many rows to draw.
        noise: the noise's standard deviation, before the scaling.
        seed: fixes the rows.

    Returns:
        Features `(n_rows, 10)` and targets `(n_rows,)`. Without noise, each has a mean near 0 and a variance near 1.

    Examples:
        >>> x, y = friedman(200)
        >>> x.shape, y.shape
        ((200, 10), (200,))
    """
    from sklearn.datasets import make_friedman1  # slow to load, and the bundled sets do without

    if isinstance(n_rows, bool) or not isinstance(n_rows, Integral) or n_rows < 1:
        raise ValueError(f"n_rows must be a whole number of at least 1; got {n_rows!r}")
    if not (isinstance(noise, Real) and 0 <= noise < np.inf):
        raise ValueError(f"noise must be a standard deviation of at least 0; got {noise!r}")
    x, y = make_friedman1(n_rows, noise=noise, random_state=seed)
    return (x - 0.5) * 12**0.5, (y - 14.4) / 4.9
