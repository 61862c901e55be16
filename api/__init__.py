"""Fixed-point tensors and ONNX models with the same bits on every machine."""

import importlib
from typing import TYPE_CHECKING, Any

from fixtensor import migrations  # noqa: F401 (it must see the other modules being imported)

# isort: split
from fixtensor.fixedpoint.arithmetic import Arithmetic, arithmetic
from fixtensor.fixedpoint.complex_scalar import Complex64
from fixtensor.fixedpoint.errors import FixtensorError, FixtensorWarning
from fixtensor.fixedpoint.limits import limits
from fixtensor.fixedpoint.scalar import (
    Fixed,
    FP8x23,
    FP8x23W,
    FP16x16,
    FP16x16W,
    FP32x32,
    FP64x64,
    fixed_format,
)
from fixtensor.tensor.creation import arange, concatenate, eye, full, linspace, ones, stack, zeros
from fixtensor.tensor.files import load, save
from fixtensor.tensor.tensor import Tensor

if TYPE_CHECKING:
    from fixtensor import ops
    from fixtensor.runtime.formats import Formats
    from fixtensor.runtime.functions import record
    from fixtensor.runtime.generation import generate
    from fixtensor.runtime.generation.tokenizer import Tokenizer
    from fixtensor.runtime.report import inspect
    from fixtensor.runtime.sessions import Session

__all__ = [
    "Arithmetic",
    "Complex64",
    "FP8x23",
    "FP8x23W",
    "FP16x16",
    "FP16x16W",
    "FP32x32",
    "FP64x64",
    "Fixed",
    "FixtensorError",
    "FixtensorWarning",
    "Formats",
    "Session",
    "Tensor",
    "Tokenizer",
    "arange",
    "arithmetic",
    "concatenate",
    "eye",
    "fixed_format",
    "full",
    "generate",
    "inspect",
    "limits",
    "linspace",
    "load",
    "ones",
    "ops",
    "record",
    "save",
    "stack",
    "zeros",
]

# Loaded on first use, so that `import fixtensor` loads neither onnx nor any extra.
_LAZY_MODULES = {"backend", "errors", "ops", "receipts", "results", "testing", "vectors"}
_LAZY_NAMES = {
    "Formats": "fixtensor.runtime.formats",
    "Session": "fixtensor.runtime.sessions",
    "Tokenizer": "fixtensor.runtime.generation.tokenizer",
    "record": "fixtensor.runtime.functions",
    "generate": "fixtensor.runtime.generation",
    "inspect": "fixtensor.runtime.report",
}


def __getattr__(name: str) -> Any:
    if name in _LAZY_MODULES:
        return importlib.import_module(f"fixtensor.{name}")
    if name in _LAZY_NAMES:
        return getattr(importlib.import_module(_LAZY_NAMES[name]), name)
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("fixtensor")
    raise AttributeError(f"module 'fixtensor' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
