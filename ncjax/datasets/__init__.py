"""The three data sets of the two papers. Each loader returns float features `x` and 0/1 labels `y`."""

from importlib import resources

import numpy as np

__all__ = ["breast_cancer", "heart", "phoneme"]


def _load(name: str) -> tuple[np.ndarray, np.ndarray]:
    with (resources.files(__name__) / f"{name}.csv").open() as file:
        table = np.genfromtxt(file, delimiter=",", skip_header=1)
    return table[:, :-1], table[:, -1].astype(int)


def breast_cancer() -> tuple[np.ndarray, np.ndarray]:
    """Wisconsin breast cancer: 699 rows, 9 features, 1 for malignant. 16 missing values are NaN.

    Credit: W. H. Wolberg, University of Wisconsin Hospitals; UCI Machine Learning Repository.
    """
    return _load("breast_cancer_wisconsin")


def heart() -> tuple[np.ndarray, np.ndarray]:
    """Statlog heart: 270 rows, 13 features, 1 where disease is present.

    Credit: the Statlog project; UCI Machine Learning Repository.
    """
    return _load("heart_statlog")


def phoneme() -> tuple[np.ndarray, np.ndarray]:
    """Phoneme: 5,404 rows, 5 features, 0 for a nasal vowel and 1 for an oral one.

    Credit: D. Van Cappel, Thomson-Sintra; the ESPRIT projects ROARS and ELENA.
    """
    return _load("phoneme")
