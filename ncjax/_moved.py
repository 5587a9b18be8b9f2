"""Pickles name their classes by module, so the modules of earlier releases stay importable."""

import importlib
import importlib.abc
import importlib.machinery
import sys
from types import ModuleType
from typing import Any

MOVED = {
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


class _Forwarder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, fullname: str, path: Any, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        return importlib.machinery.ModuleSpec(fullname, self, is_package=True) if fullname in MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        moved = vars(importlib.import_module(MOVED[module.__name__]))
        vars(module).update({name: value for name, value in moved.items() if not name.startswith("__")})


def forward_old_modules() -> None:
    sys.meta_path.append(_Forwarder())
