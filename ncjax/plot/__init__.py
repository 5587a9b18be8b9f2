"""Results in, matplotlib axes out. Each plot takes its colours from the axes' cycle, and reads at 3.3 inches wide."""

from ncjax.plot.curves import decomposition_curve, history, strength_curve
from ncjax.plot.look import style
from ncjax.plot.theory import bounds, decomposition, gradients

__all__ = ["bounds", "decomposition", "decomposition_curve", "gradients", "history", "strength_curve", "style"]
