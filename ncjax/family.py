"""The Ambiguity Family of the 2003 paper's §5, and the baselines that NC is measured against.

Each method is called as `method(key, recipe, x, y, *, options)` and returns a `Model`, with what it chose
in `model.found`. Members train for `recipe.epochs`, without NC unless the method takes a strength.
"""

from ncjax.studies.family.active_learning import active_learning, most_ambiguous
from ncjax.studies.family.adaboost_r1 import adaboost_r1
from ncjax.studies.family.bagging import bagging, tuned_training_time
from ncjax.studies.family.decorrelated import decorrelated
from ncjax.studies.family.genetic import addemup, gefs
from ncjax.studies.family.independent import independent
from ncjax.studies.family.input_decimation import input_decimation
from ncjax.studies.family.mixture_of_experts import mixture_of_experts
from ncjax.studies.family.unlabelled_error import optimal_weights, unlabelled_error

__all__ = [
    "active_learning",
    "adaboost_r1",
    "addemup",
    "bagging",
    "decorrelated",
    "gefs",
    "independent",
    "input_decimation",
    "mixture_of_experts",
    "most_ambiguous",
    "optimal_weights",
    "tuned_training_time",
    "unlabelled_error",
]
