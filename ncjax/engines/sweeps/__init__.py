"""Many runs at once: their folds, the groups and blocks in which they train, and their results."""
