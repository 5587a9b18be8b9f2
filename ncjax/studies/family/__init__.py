"""NC's relatives and rivals. Users import them from `ncjax.family`."""
