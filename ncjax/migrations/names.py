"""The names under which pickles of formats 1 to 3 know our classes and functions, and where each is today.

Later pickles hold the saved format, so these tables grow only when something that they name moves again.
"""

import importlib
import importlib.abc
import importlib.machinery
import pkgutil
import sys
from types import ModuleType
from typing import Any

_ENCODER = {"Scaler": "ncjax.estimators.encoder:Encoder"}
MOVED_MODULES = {
    "ncjax.members": "ncjax.networks",
    "ncjax.members.flax_adapter": "ncjax.networks.flax_adapter",
    "ncjax.members.masked": "ncjax.networks.masked",
    "ncjax.members.mlp": "ncjax.networks.mlp",
    "ncjax.members.protocol": "ncjax.networks.protocol",
    "ncjax.estimators.diagnosis": "ncjax.diagnosis.result",
    "ncjax.estimators.scaling": "ncjax.estimators.encoder",
    "ncjax.tables.scaling": "ncjax.estimators.encoder",
    "ncjax.tables.schema": "ncjax.estimators.schema",
    "ncjax.training.fit": "ncjax.fitting.driver",
    "ncjax.training.folds": "ncjax.data.splits",
    "ncjax.training.linear_path": "ncjax.theory.linear_path",
    "ncjax.training.results": "ncjax.sweeps.results",
}
RENAMED = {
    "ncjax.estimators.scaling": _ENCODER,
    "ncjax.tables.scaling": _ENCODER,
    "ncjax.theory.losses": {
        "_squared": "ncjax.theory.losses:SQUARED.value",
        "_residual": "ncjax.theory.losses:SQUARED.gradient",
        "_cross_entropy": "ncjax.theory.losses:CROSS_ENTROPY.value",
        "_cross_entropy_gradient": "ncjax.theory.losses:CROSS_ENTROPY.gradient",
        "_softmax": "ncjax.theory.losses:CROSS_ENTROPY.inverse_link",
        "_kullback_leibler": "ncjax.theory.losses:CROSS_ENTROPY.divergence",
        "_poisson": "ncjax.theory.losses:POISSON.value",
        "_poisson_gradient": "ncjax.theory.losses:POISSON.gradient",
        "_exp": "ncjax.theory.losses:POISSON.inverse_link",
        "_poisson_divergence": "ncjax.theory.losses:POISSON.divergence",
    },
}


def pickled_name(module: str, name: str) -> Any:
    """What a pickle means by `name` in `module`. It serves as that module's `__getattr__`."""
    if name in RENAMED.get(module, ()):
        return pkgutil.resolve_name(RENAMED[module][name])
    if module in MOVED_MODULES and not name.startswith("__"):
        return getattr(importlib.import_module(MOVED_MODULES[module]), name)
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


class _Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Makes an empty module for each one that has moved, since `pickle` imports it before it looks for a name."""

    def find_spec(self, fullname: str, path: Any, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        return importlib.machinery.ModuleSpec(fullname, self, is_package=True) if fullname in MOVED_MODULES else None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = lambda name: pickled_name(module.__name__, name)


def install() -> None:
    sys.meta_path.append(_Finder())
