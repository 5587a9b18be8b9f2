"""Warnings about values that a model will take in silence, and that are probably mistakes."""

import numpy as np
from scipy import special

from ncjax.runtime.messages import warn
from ncjax.tabular.columns.schema import Feature, first_slots
from ncjax.tabular.columns.values import UNSEEN

IMPROBABLE = 1e-4  # the chance, for rows like the training rows, below which a count is a surprise
ORDINARY = 0.15  # the share of numbers beyond the 1st and 99th percentiles that is no sign of a mistake
FAR = 5  # training ranges beyond that range; more for a column with a long tail
WILD = 20  # times as far from the median as 95% of the targets
REPEATED = 0.01  # the share of the rows from which a far value is no mere tail


def _surprising(count: np.ndarray, n_rows: int, usual_share: np.ndarray) -> np.ndarray:
    """Whether `count` rows are far more than the usual share, and not by chance."""
    far_more = count > n_rows * np.minimum(3 * usual_share, (1 + usual_share) / 2)
    return far_more & (special.bdtrc(count - 1, n_rows, usual_share) < IMPROBABLE)


def warn_of_surprises(features: tuple[Feature, ...], values: np.ndarray, time_slots: list[int]) -> None:
    """Give one warning, for all the columns whose new `values` are unlike their training values. Times may be later."""
    used = first_slots(features)
    if not used:
        return
    columns = [feature for feature, _ in used]
    n_rows = len(values)
    values = values if len(used) == values.shape[1] else values[:, [start for _, start in used]]
    blank_share, rare_share = np.array([(feature.blank_share, feature.rare_share) for feature in columns]).T
    least, low, high, most = np.array([feature.percentiles or (np.nan,) * 4 for feature in columns]).T
    blank = np.isnan(values).sum(0)
    unseen = (values == UNSEEN).sum(0) * np.array([bool(feature.categories) for feature in columns])
    is_time = np.array([slot in time_slots for _, slot in used])
    with np.errstate(all="ignore"):
        later = is_time & (values <= most + FAR * (most - least))  # which is no surprise
        reach = FAR * (most - least) * ((most - least) / (high - low))
        # A percentage that comes as a fraction is near in range, and far in proportion. How far, the closeness of
        # the least value to the 1st percentile tells: it is taken for the 0.1st, with a power law below it.
        power = np.maximum(1, np.log(10) / np.log(low / least))
        too_small = least * np.minimum(0.5, (0.3 / n_rows) ** (1 / power))
    unusual = ((values < low) | ((values > high) & ~later)).sum(0)
    far = ((values < least - reach) | (values > most + reach) | ((values > 0) & (values < too_small))).sum(0)
    kinds = (
        (blank * _surprising(blank, n_rows, blank_share), "no value"),
        (unseen * _surprising(unseen, n_rows, rare_share), "a category that training did not have"),
        (
            np.where(_surprising(unusual, n_rows, np.array(ORDINARY)), unusual, far),
            "a number outside its usual {0[1]:.4g} to {0[2]:.4g} (has its unit changed?)",
        ),
    )
    found = [
        f"column {columns[i].name!r} has {what.format(columns[i].percentiles)} in {counts[i]:,} of {n_rows:,} rows"
        for counts, what in kinds
        for i in np.flatnonzero(counts)
    ]
    if found:
        more = f"; and {len(found) - 10} more" if len(found) > 10 else ""
        warn(f"these rows are unlike the training rows: {'; '.join(found[:10])}{more}")


def _are_wild(y: np.ndarray, among: np.ndarray, share: float) -> np.ndarray:
    """Which targets are far further from the middle of these values than this `share` of them are."""
    middle = np.median(among)
    usual = np.quantile(np.abs(among - middle), share, method="lower")
    return (np.abs(y - middle) > WILD * usual) & (usual > 0)


def warn_of_wild_targets(y: np.ndarray, is_counted: np.ndarray, *, only_repeated: bool) -> None:
    """Warn of a target, in `(rows, targets)`, that is far from the others: a mean follows it, at every row's cost.

    A loss that can bear a long tail cannot bear one far value in many rows, so it asks for `only_repeated` ones.
    """
    rows = np.flatnonzero(is_counted)
    if len(rows) < 20:
        return
    for column in y[rows].T:
        distinct, codes, counts = np.unique(column, return_inverse=True, return_counts=True)
        is_repeated = counts[codes] >= max(2, REPEATED * len(rows))
        # Among the different values, one that many rows have counts once, and so cannot pass for usual.
        is_wild = _are_wild(column, distinct, 0.75) & is_repeated
        if not only_repeated:
            is_wild |= _are_wild(column, column, 0.95)
        if is_wild.any():
            worst = np.argmax(np.abs(column - np.median(distinct)) * is_wild)
            others = f", and {is_wild.sum() - 1:,} more are like it" if is_wild.sum() > 1 else ""
            remedy = "" if only_repeated else ". If it is real, try loss='absolute', 'poisson' or 'squared_log'"
            warn(
                f"y is {column[worst]:g} at row {rows[worst]} (counting from 0), far from the other values{others}. "
                f"If it stands for no value, drop the row{remedy}"
            )
            return
