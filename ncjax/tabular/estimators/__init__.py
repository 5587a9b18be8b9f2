"""The scikit-learn estimators, which tune themselves. `stages.py` has the whole of a fit."""
