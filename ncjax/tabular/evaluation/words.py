"""An evaluation in words, which the terminal and the report share."""

import math

import numpy as np
import pandas as pd

from ncjax.runtime.messages import first_few
from ncjax.tabular.evaluation.measures import Scores
from ncjax.theory.combiners import MEDIAN

MOST_CLASSES_LISTED = 20
MOST_COLUMNS_LISTED = 20  # of those that have drifted
ROUNDING = 1e-4  # of a loss, below which the remainder of its decomposition is not shown
LEAST_RECALL = 0.1  # below which a class is hardly ever found
MEASURES = {  # each one's name and meaning
    "root_mean_squared_error": ("root mean squared error", "the size of an error, with large ones counting more"),
    "mean_absolute_error": ("mean absolute error", "how far off a prediction is, on average"),
    "r_squared": ("R²", "the share of the variation that is explained; 1 is perfect"),
    "percentage_error": ("mean percentage error", "how far off a prediction is, as a share of the truth"),
    "poisson_deviance": ("Poisson deviance", "the error of a predicted count; 0 is perfect"),
    "interval_coverage": ("interval coverage", "the rows that fall inside their {coverage:.4g}% interval"),
    "interval_width": ("interval width", "from the low bound to the high, on average"),
    "accuracy": ("accuracy", "the rows that get the right class"),
    "balanced_accuracy": ("balanced accuracy", "the same, with each class counting equally"),
    "roc_auc": ("ROC AUC", "how well the rows are ranked; 0.5 is chance and 1 is perfect"),
    "average_precision": ("average precision", "the precision for {ranked}, averaged over all thresholds"),
    "cost": ("cost", "at a row, on average"),
    "log_loss": ("log loss", "the error of the probabilities; 0 is perfect"),
}
SHARES = ("percentage_error", "interval_coverage", "accuracy", "balanced_accuracy")  # shown as percentages


def number(value: float, is_share: bool = False) -> str:
    """A number to about four digits, or a share as a percentage."""
    if math.isnan(value):
        return "-"
    if is_share:
        return f"{value:.1%}"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def baseline(scores: Scores) -> str:
    """What the baseline predicts."""
    constant = scores.baseline.values[0]
    if scores.classes:
        choice = scores.baseline_choice()
        what = f"{scores.classes[choice]!r}, with probability {constant[choice]:.1%}"
        if scores.policy.costs is not None:
            what = (
                f"{scores.classes[choice]!r}, which costs least. It gives that a probability of {constant[choice]:.1%}"
            )
    else:
        what = f"the {'median' if scores.headline.loss.centroid == MEDIAN else 'mean'}, {number(constant)}"
    return f"The baseline ignores the columns, and always predicts {what}."


def _against_baseline(scores: Scores) -> str:
    name = MEASURES[scores.headline.name][0]
    error = scores.error(scores.model)
    to_beat = scores.error(scores.baseline)
    if error >= to_beat:
        return f"The model does not beat the baseline: its {name} is {number(error)}, against {number(to_beat)}."
    cut = 1 - error / to_beat
    digits = 1 if cut < 0.1 else 0
    by = "over 99%" if cut > 0.99 else f"{cut:.{digits}%}"
    lower = f"its {name} is {by} lower"
    if scores.beats_baseline():
        return f"The model beats the baseline: {lower}."
    return f"The model does not beat the baseline by more than chance could: {lower}."


def _of_cost(scores: Scores) -> tuple[bool, str]:
    """Whether choosing by cost beats the best constant choice, and that in words."""
    cheapest = scores.baseline_choice()
    cost = scores.cost(scores.model.chosen)
    to_beat = scores.cost(cheapest)
    costs = f"{number(cost)} a row, against {number(to_beat)} for always choosing {scores.classes[cheapest]!r}"
    return cost < to_beat, f"Its choices cost {costs}." if cost < to_beat else f"Its choices save nothing: {costs}."


def _of_rare_class(scores: Scores) -> str:
    """What to do if the chosen labels miss nearly all of a rare class, or else nothing."""
    shares = scores.baseline.values[0]
    recalls = scores.by_class().recall.to_numpy()
    missed = np.flatnonzero(recalls < LEAST_RECALL)
    if not len(missed) or shares[missed].min() == shares.max():
        return ""
    rare = int(missed[shares[missed].argmin()])
    label = scores.classes[rare]
    threshold = scores.policy.threshold
    choice = "The likeliest label" if threshold is None else f"At a threshold of {threshold:g}, the label"
    if np.any(scores.model.chosen == rare):
        fault = f"{choice} finds only {recalls[rare]:.1%} of the rows that are {label!r}."
    else:
        fault = f"{choice} is never {label!r}, so it finds none of those rows."
    if len(scores.classes) > 2:
        return f"{fault} Choose by the costs of the mistakes, or by a threshold on that class's probability."
    table = scores.thresholds(rare)
    level, precision, recall, flagged = table.iloc[np.argmax(table.recall >= 0.5)]
    way = "Choose a threshold"
    if rare != scores.policy.positive:
        way += f", with {label!r} as the positive class"
    return (
        f"{fault} {way}: {level:g} finds {recall:.1%} of them, with a precision of {precision:.1%}, "
        f"by flagging {flagged:.1%} of all rows."
    )


def _of_choices(scores: Scores) -> tuple[bool, str]:
    """Whether a classifier's choices are of use as they are, and anything that there is to say of them."""
    if scores.policy.costs is not None:
        return _of_cost(scores)
    advice = _of_rare_class(scores) if scores.classes else ""
    return not advice, advice


def verdict(scores: Scores) -> str:
    """Whether the model is of use for one target."""
    if scores.is_trained_on:
        return "There is no verdict, as the model was trained on these rows. Evaluate it on others, or see cv_loss_."
    covered = scores.short_coverage()
    if covered is not None:
        name = MEASURES[scores.headline.name][0]
        return (
            f"The model fails on these rows: its {100 * (scores.coverage or 0):.4g}% intervals hold only {covered:.1%} "
            f"of them. Its {name} is {number(scores.error(scores.model))}, and the baseline's is "
            f"{number(scores.error(scores.baseline))}."
        )
    return f"{_against_baseline(scores)} {_of_choices(scores)[1]}".rstrip()


def tone(scores: Scores) -> str:
    """The verdict in a word: "good", "bad", or "mixed" for none, or good probabilities and poor choices."""
    if scores.is_trained_on:
        return "mixed"
    if not scores.beats_baseline() or scores.short_coverage() is not None:
        return "bad"
    are_of_use, _ = _of_choices(scores)
    return "good" if are_of_use else "mixed"


def policy(scores: Scores) -> str:
    """How a classifier's labels were chosen."""
    position, threshold, costs = scores.policy
    if threshold is not None and position is not None:
        return f"A row gets {scores.classes[position]!r} where its probability is at least {threshold:g}."
    return f"Each row gets {'its likeliest label' if costs is None else 'the label of least expected cost'}."


def cost_table(scores: Scores) -> list[tuple[str, ...]]:
    """The costs that the labels were chosen by, with a header first. A right choice that costs nothing is left out."""
    costs = scores.policy.costs
    assert costs is not None
    labels = list(map(str, scores.classes))
    is_listed = (costs != 0) | ~np.eye(len(costs), dtype=bool)
    body = ((labels[true], labels[chosen], f"{costs[true, chosen]:,.12g}") for true, chosen in np.argwhere(is_listed))
    return [("true class", "chosen class", "cost"), *body]


def positive(scores: Scores) -> str:
    """Which class the thresholds are for, and what one does."""
    label = scores.classes[scores.policy.positive or 0]
    return f"The positive class is {label!r}. A threshold (--threshold) flags the rows with at least that probability."


def giveaway(names: tuple[str, ...], target: str) -> str:
    """The warning for a column that alone predicts this target, or for two dates whose gap does."""
    quoted = list(map(repr, names))
    what = f"The column {quoted[0]}" if len(names) == 1 else f"The gap between {' and '.join(quoted)}"
    return (
        f"{what} alone predicts {target!r} almost perfectly. If it would not be known at the time "
        f"of a prediction, these scores are too good: fit again without it (--drop {' or '.join(quoted)})."
    )


def drift(found: pd.DataFrame) -> str:
    """Which columns of an estimator's `drift` have drifted, the most shifted first."""
    names = found[found.drifted].sort_values("shift", ascending=False, kind="stable").index
    if names.empty:
        return "No column has drifted from the training rows."
    listed = first_few(list(map(repr, names)), MOST_COLUMNS_LISTED)
    subject = f"The column {listed} has" if len(names) == 1 else f"The columns {listed} have"
    return f"{subject} drifted from the training rows."


def drift_table(found: pd.DataFrame) -> list[tuple[str, ...]]:
    """Some rows of an estimator's `drift`, with a header first."""
    ordered = found.sort_values(["drifted", "effect"], ascending=False)
    body = (
        (name, number(shift, is_share=True), number(effect, is_share=True), "yes" if drifted else "no")
        for name, shift, effect, drifted in ordered.itertuples()
    )
    return [("column", "shift", "effect", "drifted"), *body]


def drift_terms(is_classifier: bool) -> str:
    """What the numbers of `drift_table` mean."""
    unit = "in probability" if is_classifier else "as a share of the target's standard deviation"
    return f"A shift is the share of the rows that have moved. Its effect is the mean move of a prediction, {unit}."


def new_rows(checks: pd.DataFrame, loss_name: str, loss: float) -> list[str]:
    """A sentence for each row of an estimator's `new_rows_`, beside its cross-validated `loss`."""
    return [
        f"On {kind} in {column!r}, expect a {loss_name} of about {number(expected)}, "
        f"where the folds had {number(loss)}."
        for column, kind, expected in checks.itertuples(index=False)
    ]


def measure_rows(scores: Scores, coverage: float) -> list[tuple[str, ...]]:
    """Each measure's name, the model's value, the baseline's, and its meaning."""
    rows = []
    labels = scores.classes
    rule = scores.policy
    blanks = {
        "coverage": 100 * coverage,
        "ranked": "each class" if rule.positive is None else repr(labels[rule.positive]),
    }
    for key, *values in scores.measures().itertuples():
        name, meaning = MEASURES[key]
        cells = (number(round(value, 4) + 0 if key == "r_squared" else value, key in SHARES) for value in values)
        rows.append((name, *cells, meaning.format(**blanks)))
    return rows


def class_table(scores: Scores) -> list[tuple[str, ...]]:
    """The commonest classes' rows, recall and precision, with a header first."""
    table = scores.by_class()
    listed = table.iloc[np.sort(np.argsort(-table.rows.to_numpy(), kind="stable")[:MOST_CLASSES_LISTED])]
    body = (
        (str(label), f"{n:,}", *(number(share, is_share=True) for share in shares))
        for label, n, *shares in listed.itertuples()
    )
    return [("class", *table), *body]


def threshold_table(scores: Scores) -> list[tuple[str, ...]]:
    """The positive class's thresholds, with a header first."""
    table = scores.thresholds(scores.policy.positive or 0)
    body = ((f"{level:g}", *(number(share, is_share=True) for share in shares)) for level, *shares in table.to_numpy())
    return [tuple(table), *body]


def path_table(path: pd.DataFrame) -> list[list[str]]:
    """An estimator's `path_`, with a header first. A remainder that is only rounding is left out."""
    if "remainder" in path and (path.remainder.abs() <= ROUNDING * path.loss).all():
        path = path.drop(columns="remainder")
    header = [name.replace("gain_standard", "standard").replace("_", " ") for name in path]
    cells = path.map(lambda value: value if isinstance(value, str) else f"{value:.4g}")
    return [header, *cells.to_numpy().tolist()]
