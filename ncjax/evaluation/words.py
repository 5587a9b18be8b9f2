"""An evaluation in words, which the terminal and the report share."""

import math

import numpy as np
import pandas as pd

from ncjax.evaluation.evaluate import Evaluation
from ncjax.evaluation.measures import Scores
from ncjax.theory.combiners import MEDIAN

MOST_CLASSES_LISTED = 20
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
    "log_loss": ("log loss", "the error of the probabilities; 0 is perfect"),
}
SHARES = ("percentage_error", "interval_coverage", "accuracy", "balanced_accuracy")  # shown as percentages


def number(value: float, is_share: bool = False) -> str:
    if math.isnan(value):
        return "-"
    if is_share:
        return f"{value:.1%}"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def baseline(scores: Scores) -> str:
    constant = scores.baseline.values[0]
    if scores.classes:
        what = f"{scores.classes[constant.argmax()]!r}, with probability {constant.max():.1%}"
    else:
        what = f"the {'median' if scores.headline.loss.centroid == MEDIAN else 'mean'}, {number(constant)}"
    return f"The baseline ignores the columns, and always predicts {what}."


def verdict(scores: Scores) -> str:
    name, error, to_beat = MEASURES[scores.headline.name][0], scores.error(scores.model), scores.error(scores.baseline)
    if error >= to_beat:
        return f"The model does not beat the baseline: its {name} is {number(error)}, against {number(to_beat)}."
    cut = 1 - error / to_beat
    lower = f"its {name} is {'over 99%' if cut > 0.99 else f'{cut:.1%}' if cut < 0.1 else f'{cut:.0%}'} lower"
    if scores.beats_baseline():
        return f"The model beats the baseline: {lower}."
    return f"The model does not beat the baseline by more than chance could: {lower}."


def giveaways(evaluation: Evaluation, target: str) -> list[str]:
    return [
        f"The column {name!r} alone predicts {target!r} almost perfectly. If it would not be known at the time "
        f"of a prediction, these scores are too good: fit again with --drop {name!r}."
        for name in evaluation.giveaways[target]
    ]


def measure_rows(scores: Scores, coverage: float) -> list[tuple[str, ...]]:
    """Each measure's name, the model's value, the baseline's, and its meaning."""
    rows = []
    for key, *values in scores.measures().itertuples():
        name, meaning = MEASURES[key]
        cells = (number(round(value, 4) + 0 if key == "r_squared" else value, key in SHARES) for value in values)
        rows.append((name, *cells, meaning.format(coverage=100 * coverage)))
    return rows


def class_table(scores: Scores) -> list[tuple[str, ...]]:
    """The commonest classes' rows, recall and precision, with a header first."""
    table = scores.by_class()
    listed = table.iloc[np.sort(np.argsort(-table.rows.to_numpy(), kind="stable")[:MOST_CLASSES_LISTED])]
    body = (
        (str(label), f"{n:,}", *(number(each, True) for each in shares)) for label, n, *shares in listed.itertuples()
    )
    return [("class", *table), *body]


def path_table(path: pd.DataFrame) -> list[list[str]]:
    """An estimator's `path_`, with a header first."""
    header = [name.replace("gain_standard", "standard").replace("_", " ") for name in path]
    return [header, *([f"{value:.4g}" for value in row] for row in path.itertuples(index=False))]
