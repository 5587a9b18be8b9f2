"""From a user's table to predictions and a report: the reader, the estimators, forests and evaluation."""
