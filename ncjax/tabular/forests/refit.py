"""A scikit-learn forest, with its leaves trained by NC."""

from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from sklearn import ensemble
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.validation import check_is_fitted

from ncjax.runtime.machine import require_memory
from ncjax.tabular.forests.leaves import forest_model, membership, node_values, solve_leaves
from ncjax.theory.losses import BRIER, SQUARED
from ncjax.training.checks import as_numbers, check_weights, column_names
from ncjax.training.model import Model

FORESTS = (
    *(ensemble.RandomForestRegressor, ensemble.RandomForestClassifier),
    *(ensemble.ExtraTreesRegressor, ensemble.ExtraTreesClassifier),
)
MOST_STEPS = 3000
OTHER_CRITERIA = {"poisson": "rates that cannot be negative", "absolute_error": "medians"}  # what their leaves hold


def _check_arguments(forest: Any, strength: float, ridge: float) -> None:
    if not isinstance(forest, FORESTS):
        raise TypeError(f"forest must be scikit-learn's random forest or extra trees; got {type(forest).__name__}")
    check_is_fitted(forest)
    if hasattr(forest, "classes_") and forest.n_outputs_ > 1:
        raise ValueError("a classifier must have one target: grow a forest for each")
    if forest.monotonic_cst is not None:
        raise ValueError("new leaves would break this forest's monotonic_cst")
    if np.any(getattr(forest, "is_categorical_", None)):
        raise ValueError("a Model cannot hold categorical splits: grow the forest without categorical_features")
    if forest.criterion in OTHER_CRITERIA:
        raise ValueError(
            f"with criterion={forest.criterion!r} the leaves are {OTHER_CRITERIA[forest.criterion]}, and new ones are "
            "fitted by least squares. To accept that, call forest.set_params(criterion='squared_error')"
        )
    if not (isinstance(strength, Real) and 0 <= strength <= 1):
        raise ValueError(f"strength must be a λ from 0 to 1; got {strength!r}")
    if not (isinstance(ridge, Real) and 0 <= ridge < np.inf):
        raise ValueError(f"ridge must be a number of at least 0; got {ridge!r}")


def _targets(forest: Any, y: Any, n_rows: int) -> np.ndarray:
    """`(rows, outputs)`: the numbers, or a 1 in the column of each row's class."""
    y = np.asarray(y)
    if not y.ndim or len(y) != n_rows or y.size != n_rows * forest.n_outputs_:
        raise ValueError(f"y must have {n_rows} rows, as x has, of {forest.n_outputs_} each; got shape {y.shape}")
    if not hasattr(forest, "classes_"):
        as_numbers("y", y)
        return y.astype(float).reshape(n_rows, -1)
    one_hot = y.astype(object).reshape(-1, 1) == forest.classes_.astype(object)
    unknown = ~one_hot.any(1)
    if unknown.any():
        row = unknown.argmax()
        raise ValueError(f"y has {y.tolist()[row]!r} at row {row}, which is not among {forest.classes_.tolist()}")
    return one_hot.astype(float)


def _row_weights(forest: Any, y: Any, one_hot: np.ndarray, sample_weight: Any) -> np.ndarray:
    """The rows' weights with the forest's `class_weight`, at a mean of 1 over the rows that have any."""
    weight = np.asarray(check_weights(sample_weight, len(one_hot)), float)
    class_weight = getattr(forest, "class_weight", None)
    if isinstance(class_weight, str):
        # What "balanced" makes of weighted rows differs among scikit-learn's releases. The roots show what it did.
        grown_shares = np.mean([estimator.tree_.value[0, 0] for estimator in forest.estimators_], axis=0)
        totals = weight @ one_hot
        weight = weight * (one_hot @ (grown_shares / np.where(totals > 0, totals, 1)))
    elif class_weight:
        weight = weight * compute_sample_weight(class_weight, y)
    if not weight.any():
        raise ValueError("sample_weight is zero for every row")
    return weight / weight[weight > 0].mean()


def refit_forest(
    forest: Any, x: Any, y: Any, strength: float, *, ridge: float = 0.0, sample_weight: Any = None
) -> Model:
    r"""Keep a forest's splits, and train its leaves together at this strength.

    A grown tree is a member whose features are fixed: its leaves. Let $P$ be the 0/1 matrix of rows by all leaves, $D$
    the diagonal of the leaves' counts, and $α$ the ridge. With the targets centred, the leaves $w$ solve

    $$\left((1 - λ) D + λ P^\top P / M + α I\right) w = P^\top y$$

    which is the closed form of [Reeve & Brown 2018](https://arxiv.org/abs/1803.00314). At λ = 0 each leaf holds the
    mean of its rows. Small trees gain much from a strength near 1. Deep ones lose where the target is noisy.

    At λ = 1 the leaves are one linear model, which without a ridge may be barely determined, and that is an error. The
    matrix takes about 32 bytes for each row and tree. A forest with categorical splits, monotonic constraints, or the
    criterion "poisson" or "absolute_error" is refused. `predict` gives no class less than about 10⁻⁶.

    Args:
        forest: scikit-learn's fitted random forest or extra trees, for regression or classes.
        x: `(rows, features)`, as the forest takes them, dense or sparse. NaN is a missing value.
        y: `(rows,)` labels or numbers, or `(rows, targets)`.
        strength: Liu's λ, from 0 to 1.
        ridge: as if each leaf had so many more rows of average weight, at the mean target.
        sample_weight: `(rows,)`. Only their ratios matter. The classes are weighted as the forest weighted them.

    Returns:
        A `Model` with a member for each tree. A classifier's has the loss "brier": it predicts probabilities in the
        order of `forest.classes_`, and its decompositions take each label's position there.

    Examples:
        >>> import ncjax
        >>> from sklearn.ensemble import RandomForestClassifier
        >>> x, y = ncjax.datasets.phoneme()
        >>> forest = RandomForestClassifier(50, max_leaf_nodes=8, random_state=0).fit(x[::2], y[::2])
        >>> model = ncjax.refit_forest(forest, x[::2], y[::2], 0.99, ridge=1.0)
        >>> bool((ncjax.predict(model, x[1::2]).argmax(1) == y[1::2]).mean() > forest.score(x[1::2], y[1::2]))
        True
    """
    _check_arguments(forest, strength, ridge)
    trees = [estimator.tree_ for estimator in forest.estimators_]
    n_rows = np.shape(x)[0]
    require_memory(32 * n_rows * len(trees), "the rows or the trees")
    matrix = membership(trees, forest.apply(x).T)
    targets = _targets(forest, y, n_rows)
    weight = _row_weights(forest, y, targets, sample_weight)
    mean = np.average(targets, 0, weight)
    weight = weight[:, None]
    solved = solve_leaves(
        matrix, targets - mean, weight, strength, ridge=ridge, start=node_values(trees) - mean, most_steps=MOST_STEPS
    )
    if not solved.converged:
        raise ValueError(f"the leaves are barely determined at λ = {strength}: lower the strength, or add a ridge")
    model = forest_model(trees, solved.values + mean, len(trees), BRIER if hasattr(forest, "classes_") else SQUARED)
    is_single = not hasattr(forest, "classes_") and forest.n_outputs_ == 1
    return replace(
        model,
        output_shape=() if is_single else model.output_shape,
        columns=tuple(getattr(forest, "feature_names_in_", ())) or column_names(x),
    )
