"""Negative Correlation learning and ensemble error decompositions in JAX."""

import lazy_loader

from ncjax.storage.upgrades import names as _pickled_names

__version__ = "0.3.0"

_pickled_names.leave_former_modules()

# Names load on first use, from the list in __init__.pyi.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
