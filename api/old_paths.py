"""Pickles name a class by its module, so the modules of earlier releases must stay importable."""

import importlib
import sys
from types import ModuleType
from typing import Any

_MOVED = {
    "fixedpoint.complex_arrays": "fixedpoint.operations.complex_elementwise",
    "runtime.session": "runtime.first_session",
    "vectors.diff": "vectors.diagnosis.witness_diff",
    "vectors.fields": "vectors.circuits.fields",
    "vectors.manifest": "vectors.folder.manifest",
    "vectors.reader": "vectors.folder.reader",
    "vectors.widths": "vectors.circuits.widths",
}


class _MovedModule(ModuleType):
    """Imports nothing until a pickle asks it for a class."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        now = _MOVED[self.__name__.removeprefix("fixtensor.")]
        return getattr(importlib.import_module(f"fixtensor.{now}"), name)


def keep_importable() -> None:
    sys.modules.update({f"fixtensor.{old}": _MovedModule(f"fixtensor.{old}") for old in _MOVED})
