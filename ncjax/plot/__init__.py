"""Results in, matplotlib axes out. Each plot takes its colours from the axes' cycle, and reads at 3.3 inches wide."""

from ncjax.plot.curves import comparison, decomposition_curve, history, strength_curve
from ncjax.plot.look import style
from ncjax.plot.theory import bounds, decomposition, gradients, kappa_error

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
