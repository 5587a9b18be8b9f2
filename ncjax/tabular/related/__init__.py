"""Finds rows that give each other away, which folds must not part: copies, made-up rows, and rows of one id."""
