"""How good a fitted estimator is, as data and as a report."""
