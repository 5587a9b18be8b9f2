"""`export`: check what was asked, build its graph, try the file, and put it in place."""

import importlib.util
from numbers import Real
from typing import Any

import jax
import numpy as np
from sklearn.utils.validation import check_is_fitted

from ncjax.storage.atomic import PathLike, check_writable, write_atomically
from ncjax.tabular.estimators.base import NCEstimator
from ncjax.tabular.estimators.regressor import NCRegressor
from ncjax.training.ensemble import Ensemble
from ncjax.training.model import usable_model

LIBRARIES = ("onnx", "onnxruntime", "spox")
MOST_BYTES = 2**31 - 2**26  # of weights: a file is one protocol buffer, which holds under 2 GiB in all
PREDICTING = ("predict", "predict_proba", "predict_quantiles", "predict_interval")


def _check_estimator(estimator: NCEstimator) -> None:
    check_is_fitted(estimator)
    for name in PREDICTING:
        method = getattr(estimator, name, None)
        if method is not None and not method.__module__.startswith("ncjax."):
            raise ValueError(f"export cannot carry your own {type(estimator).__name__}.{name}, as that is code")


def _check_size(model: Any) -> None:
    models = [fold.models for fold in model.folds_] if isinstance(model, NCEstimator) else model
    n_bytes = sum(getattr(array, "nbytes", 0) for array in jax.tree.leaves(models))
    if n_bytes > MOST_BYTES:
        raise ValueError(f"this model has {n_bytes / 2**30:.1f} GiB of weights, and an ONNX file holds under 2")


def write_graph(model: Any, path: PathLike, coverage: float | None, notes: dict[str, Any]) -> dict[str, dict[str, str]]:
    """Do an `export`, with these further `notes` in the metadata, and return the types of the inputs and outputs."""
    missing = [name for name in LIBRARIES if importlib.util.find_spec(name) is None]
    if missing:
        raise ModuleNotFoundError(f"export needs {missing[0]}: pip install 'ncjax[export]'", name=missing[0])
    if not isinstance(model, NCEstimator | Ensemble):
        raise TypeError(f"export takes an NCRegressor, an NCClassifier or a Model; got a {type(model).__name__}")
    if coverage is not None and not isinstance(model, NCRegressor):
        raise ValueError(f"coverage is for the intervals of an NCRegressor, and {type(model).__name__} has none")
    if coverage is not None and not (isinstance(coverage, Real) and 0 < float(coverage) < 1):
        raise ValueError(f"coverage must be between 0 and 1; got {coverage!r}")
    if isinstance(model, NCEstimator):
        _check_estimator(model)
    _check_size(model)
    check_writable(path)

    # These import the extra's libraries.
    from ncjax.exporting.check import check_file
    from ncjax.exporting.estimators import estimator_graph
    from ncjax.exporting.models import model_graph
    from ncjax.exporting.trials import estimator_trial, model_trial

    rng = np.random.default_rng(0)
    if isinstance(model, NCEstimator):
        graph = estimator_graph(model, coverage)
        trial = estimator_trial(model, list(graph.inputs), coverage, rng)
    else:
        model = usable_model(model)
        graph = model_graph(model)
        trial = model_trial(model, rng)
    content = graph._replace(notes=graph.notes | notes).as_bytes()
    check_file(content, trial)
    write_atomically(path, content)
    return graph.signature()


def export(model: Any, path: PathLike, *, coverage: float | None = None) -> None:
    """Write a model as one ONNX file, which ONNX Runtime runs with nothing of ncjax installed.

    An estimator's file has an input `(rows, 1)` for each column that it uses, under that column's name. Numbers are
    doubles, with NaN for missing. Categories are strings, with "" for missing. Dates are doubles: the seconds since
    1970 on the training column's clock. A regressor gives `prediction`, and a classifier `label` and `probabilities`.
    A `Model`'s file takes the doubles `x`, `(rows, features)`, and gives `prediction`.

    The file is first tried on made-up rows, and is written only if it agrees with the model. This needs the extra
    `ncjax[export]`.

    Args:
        model: a fitted `NCRegressor` or `NCClassifier`; or a `Model` of ncjax's own networks, or from `refit_forest`.
        path: where to write. If the export fails, an older file stays whole.
        coverage: for a regressor, adds the outputs `lower` and `upper`, as `predict_interval` gives them.

    Examples:
        >>> import jax, ncjax, onnxruntime, tempfile
        >>> x, y = ncjax.datasets.heart()
        >>> model = ncjax.fit(jax.random.key(0), ncjax.Recipe(epochs=1), x, y, 0.5)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     ncjax.export(model, f"{folder}/model.onnx")
        ...     session = onnxruntime.InferenceSession(f"{folder}/model.onnx")
        >>> session.run(["prediction"], {"x": x[:3].astype(float)})[0].shape
        (3,)
    """
    write_graph(model, path, coverage, notes={})
