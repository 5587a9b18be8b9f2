"""What `fit` and `evaluate` find, and the words for it that the terminal and the report share."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ncjax.cli.measures import Evaluation

MOST_CLASSES_LISTED = 20
MEASURES = {  # each one's name, its meaning, and whether it is a share
    "root_mean_squared_error": (
        "root mean squared error",
        "the size of an error, with large ones counting more",
        False,
    ),
    "mean_absolute_error": ("mean absolute error", "how far off a prediction is, on average", False),
    "r_squared": ("R²", "the share of the variation that is explained; 1 is perfect", False),
    "percentage_error": ("mean percentage error", "how far off a prediction is, as a share of the truth", True),
    "poisson_deviance": ("Poisson deviance", "the error of a predicted count; 0 is perfect", False),
    "interval_coverage": ("interval coverage", "the rows that fall inside their {coverage:.4g}% interval", True),
    "interval_width": ("interval width", "from the low bound to the high, on average", False),
    "accuracy": ("accuracy", "the rows that get the right class", True),
    "balanced_accuracy": ("balanced accuracy", "the same, with each class counting equally", True),
    "roc_auc": ("ROC AUC", "how well the rows are ranked; 0.5 is chance and 1 is perfect", False),
    "log_loss": ("log loss", "the error of the probabilities; 0 is perfect", False),
}
LOSS_NAMES = {
    "squared": "squared error",
    "absolute": "absolute error",
    "poisson": "Poisson loss",
    "squared_log": "squared error of the logarithm",
    "cross_entropy": "log loss",
}


@dataclass(frozen=True)
class Findings:
    """`rows` says in words which rows were scored. `terms` are the `loss`, `member_loss` and `ambiguity` on them."""

    rows: str
    evaluations: list[Evaluation]
    loss: str
    terms: dict[str, float]
    giveaways: dict[str, list[str]]  # for each target, the columns that predict it alone

    def warnings(self, target: str) -> list[str]:
        return [
            f"The column {name!r} alone predicts {target!r} almost perfectly. If it would not be known at the time "
            f"of a prediction, these scores are too good: fit again with --drop {name!r}."
            for name in self.giveaways[target]
        ]

    def to_json(self) -> dict[str, Any]:
        return {
            "loss_name": LOSS_NAMES[self.loss],
            "evaluation": [each.to_json() | {"giveaways": self.giveaways[each.target]} for each in self.evaluations],
            "decomposition": self.terms,
        }


def number(value: float, is_share: bool = False) -> str:
    if math.isnan(value):
        return "-"
    if is_share:
        return f"{value:.1%}"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def baseline_in_words(evaluation: Evaluation) -> str:
    if evaluation.classes:
        commonest, share = evaluation.classes[np.argmax(evaluation.constant)], np.max(evaluation.constant)
        return f"The baseline ignores the columns, and always predicts {commonest!r}, with probability {share:.1%}."
    which = "median" if evaluation.headline == "mean_absolute_error" else "mean"
    return f"The baseline ignores the columns, and always predicts the {which}, {number(evaluation.constant)}."


def verdict(evaluation: Evaluation) -> str:
    name, (model, baseline) = MEASURES[evaluation.headline][0], evaluation.measures[evaluation.headline]
    if model >= baseline:
        return f"The model does not beat the baseline: its {name} is {number(model)}, against {number(baseline)}."
    cut = 1 - model / baseline
    lower = f"its {name} is {'over 99%' if cut > 0.99 else f'{cut:.1%}' if cut < 0.1 else f'{cut:.0%}'} lower"
    if evaluation.beats_baseline():
        return f"The model beats the baseline: {lower}."
    return f"The model does not beat the baseline by more than chance could: {lower}."


def measure_rows(evaluation: Evaluation) -> list[tuple[str, str, str, str]]:
    """Each measure's name, the model's value, the baseline's, and its meaning."""
    rows = []
    for key, values in evaluation.measures.items():
        name, meaning, is_share = MEASURES[key]
        model, baseline = (number(round(value, 4) + 0 if key == "r_squared" else value, is_share) for value in values)
        rows.append((name, model, baseline, meaning.format(coverage=100 * (evaluation.coverage or 0))))
    return rows


def class_rows(evaluation: Evaluation) -> list[tuple[str, str, str, str]]:
    """For each of the commonest classes: its label, its rows, its recall and its precision."""
    counts = evaluation.confusion()
    with np.errstate(invalid="ignore"):
        recall, precision = counts.diagonal() / counts.sum(1), counts.diagonal() / counts.sum(0)
    listed = np.sort(np.argsort(-counts.sum(1), kind="stable")[:MOST_CLASSES_LISTED])
    return [
        (str(evaluation.classes[k]), f"{counts[k].sum():,}", number(recall[k], True), number(precision[k], True))
        for k in listed
    ]


def path_rows(path: pd.DataFrame) -> list[list[str]]:
    """An estimator's `path_`, with its header first."""
    header = [name.replace("gain_standard", "standard").replace("_", " ") for name in path]
    return [header, *([f"{value:.4g}" for value in row] for row in path.itertuples(index=False))]
