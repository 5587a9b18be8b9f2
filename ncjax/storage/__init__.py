"""Arrays and plain data on disk: the file format, checkpoints, pickles, and the upgrades of old ones."""
