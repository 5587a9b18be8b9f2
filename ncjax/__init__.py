"""Negative Correlation learning and ensemble error decompositions in JAX."""

import lazy_loader

from ncjax._moved import forward_old_modules

__version__ = "0.1.0"

forward_old_modules()

# Names load on first use, from the list in __init__.pyi.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
