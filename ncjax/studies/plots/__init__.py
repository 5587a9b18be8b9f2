"""Results in, matplotlib axes out. Users import them from `ncjax.plot`."""
