"""The three data sets of the two papers. Each loader returns float features `x` and 0/1 labels `y`."""

from importlib import resources

import numpy as np

__all__ = ["breast_cancer", "heart", "phoneme"]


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
