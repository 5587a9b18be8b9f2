"""Results in, matplotlib axes out. Each plot takes its colours from the axes' cycle, and reads at 3.3 inches wide."""

from ncjax.studies.plots.curves import comparison, decomposition_curve, history, strength_curve
from ncjax.studies.plots.look import style
from ncjax.studies.plots.theory import bounds, decomposition, gradients, kappa_error

__all__ = [
    "bounds",
    "comparison",
    "decomposition",
    "decomposition_curve",
    "gradients",
    "history",
    "kappa_error",
    "strength_curve",
    "style",
]
