"""Any decomposition as the mean terms that add up to its error, for tables and plots."""

from typing import Any

import numpy as np

from ncjax.theory.bias_variance import BiasVarianceCovariance, BiasVarianceDiversity
from ncjax.theory.decompositions import AmbiguityDecomposition, PairwiseDecomposition
from ncjax.theory.good_bad import GoodBadDiversity


def signed_terms(terms: Any) -> dict[str, float]:
    """Each term with the sign and weight that it has in the sum, and last the total."""
    terms = getattr(terms, "decomposition", terms)
    parts: dict[str, Any]
    match terms:
        case AmbiguityDecomposition():
            parts = {"member error": terms.average_error, "ambiguity": -terms.ambiguity}
        case GoodBadDiversity():
            parts = {"member error": terms.average_error, "good diversity": -terms.good, "bad diversity": terms.bad}
        case PairwiseDecomposition():
            parts = {"individual": terms.individual, "cross": terms.cross}
        case BiasVarianceDiversity():
            parts = {"bias": terms.bias, "variance": terms.variance, "diversity": -terms.diversity}
        case BiasVarianceCovariance():
            share = 1 / terms.n_members
            parts = {
                "bias²": terms.bias_squared,
                "variance / M": share * terms.variance,
                "(1 − 1/M) covariance": (1 - share) * terms.covariance,
            }
        case _:
            raise TypeError(f"expected the result of a decomposition or of diagnose; got {type(terms).__name__}")
    remainder = getattr(terms, "remainder", 0)
    if np.any(remainder):
        parts["remainder"] = remainder
    parts["ensemble error"] = terms.error if hasattr(terms, "error") else terms.ensemble_error
    if terms.point_axes is not None and np.ndim(parts["ensemble error"]) > terms.point_axes:
        raise ValueError(
            "this is a batch of decompositions: choose one, as jax.tree.map(lambda term: term[0], terms), "
            "or average them yourself"
        )
    return {name: float(np.mean(values)) for name, values in parts.items()}
