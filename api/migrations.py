"""Opens the pickles of the two releases 0.1.0, which name classes by internal modules.

A pickle imports the module that it names, and asks it for the class. Importing this module sees
to it that both succeed, whether that module has gone or has only lost the name. Later pickles hold
public names alone, so no release will add to the table, and a public class moves freely.

Old pickles also name these internals, and expect them to take the same arguments or state:

    tensor.tensor.wrap                  fixedpoint.integers.Integers
    tensor.dtypes.element_of            fixedpoint.integers.array.Integers
    fixedpoint.hints._Parts             fixedpoint.operations.complex_elementwise.Parts
    runtime.generation.decoder.Decoder  runtime.generation.sampling.Sampling

If one of them moves or goes, list it with its new path, or with a function here that stands in.
"""

import pkgutil
import sys
from collections.abc import Sequence
from functools import partial
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_ERRORS = (
    "DivisionByZeroError DomainError FileError InvalidAxisError InvalidIndexError "
    "InvalidTypeError InvalidValueError LimitError RangeError UnsupportedError"
)
_REPORTS = ("ErrorSources", "FormatReport", "NodeReport", "OutputReport", "WeightReport")

# The path in a pickle, and the path today. Both are within `fixtensor`.
MOVED = {
    "fixedpoint.arithmetic.Arithmetic": "Arithmetic",
    "fixedpoint.arithmetic.arithmetic": "arithmetic",
    "fixedpoint.complex_arrays.Parts": "fixedpoint.operations.complex_elementwise.Parts",
    "fixedpoint.complex_scalar.Complex64": "Complex64",
    **{f"fixedpoint.errors.{name}": f"errors.{name}" for name in _ERRORS.split()},
    "fixedpoint.errors.FixtensorError": "FixtensorError",
    "fixedpoint.errors.FixtensorWarning": "FixtensorWarning",
    "fixedpoint.errors._AxisError": "errors.InvalidAxisError",
    "fixedpoint.formats.Format": "results.Format",
    "fixedpoint.hints.Hint": "results.Hint",
    "fixedpoint.limits.Limits": "results.Limits",
    "fixedpoint.scalar.Fixed": "Fixed",
    "fixedpoint.scalar.fixed_format": "fixed_format",
    "runtime.generation.Generation": "results.Generation",
    "runtime.graph.ValueInfo": "results.ValueInfo",
    **{f"runtime.report.measurements.{name}": f"results.{name}" for name in _REPORTS},
    **{f"runtime.report.results.{name}": f"results.{name}" for name in (*_REPORTS, "Report")},
    "runtime.session.Session": "migrations.first_session",
    "runtime.sessions.Session": "Session",
    "runtime.trace.NodeTrace": "results.NodeTrace",
    "runtime.trace.Trace": "results.Trace",
    "tensor.tensor.Tensor": "Tensor",
    "vectors.bounds.proof.Bounds": "vectors.Bounds",
    "vectors.bounds.proof.Range": "results.Range",
    "vectors.bounds.proof.Risk": "results.Risk",
    "vectors.case.Case": "vectors.Case",
    "vectors.case.MismatchError": "vectors.MismatchError",
    "vectors.circuits.fields.Field": "vectors.Field",
    "vectors.circuits.widths.NodeWidth": "results.NodeWidth",
    "vectors.diagnosis.witness_diff.Comparison": "results.Comparison",
    "vectors.diagnosis.witness_diff.Difference": "results.Difference",
    "vectors.diff.Comparison": "results.Comparison",
    "vectors.diff.Difference": "results.Difference",
    "vectors.exporting.NodeCases": "results.NodeCases",
    "vectors.fields.Field": "vectors.Field",
    "vectors.folder.manifest.Manifest": "results.Manifest",
    "vectors.folder.manifest.NodeHashes": "results.NodeHashes",
    "vectors.folder.manifest.StoredField": "results.StoredField",
    "vectors.folder.reader.VectorFolder": "vectors.VectorFolder",
    "vectors.manifest.Manifest": "results.Manifest",
    "vectors.manifest.StoredField": "results.StoredField",
    "vectors.reader.VectorFolder": "vectors.VectorFolder",
    "vectors.receipts.receipt.Receipt": "receipts.Receipt",
    "vectors.suites.Suite": "results.Suite",
    "vectors.synthesis.writing.Circuit": "vectors.Circuit",
    "vectors.widths.NodeWidth": "results.NodeWidth",
}


def first_session(*arguments: Any, fuse: bool = False) -> Any:
    """Build a session of the first release, where `fuse=True` stood for fewer patterns."""
    from fixtensor import Session
    from fixtensor.vectors.folder.manifest import FIRST_PATTERNS

    return Session(*arguments, fuse=fuse and FIRST_PATTERNS)


def _restore_node_trace(node: Any, state: dict[str, Any]) -> None:
    """Fill in the inner hints, which the first release did not record."""
    vars(node).update({"inner_hints": {}} | state)


def _moved(module: str, name: str) -> Any:
    path = f"{module}.{name}".removeprefix("fixtensor.")
    if path not in MOVED:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    holder, _, member = f"fixtensor.{MOVED[path]}".rpartition(".")
    return pkgutil.resolve_name(f"{holder}:{member}")


class _Loader(Loader):
    """Loads an old module as it is today, if at all, and has it look up the names that it lacks."""

    def __init__(self, usual: Loader | None) -> None:
        self._usual = usual

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = partial(_moved, module.__name__)
        if self._usual and module.__spec__:
            module.__loader__ = module.__spec__.loader = self._usual
            self._usual.exec_module(module)
        if module.__name__ == "fixtensor.runtime.trace":
            module.NodeTrace.__setstate__ = _restore_node_trace


class _Finder(MetaPathFinder):
    """Hands the old modules, and the packages that held them, to `_Loader`."""

    def __init__(self) -> None:
        paths = [f"fixtensor.{path}".split(".") for path in MOVED]
        self._names = {".".join(parts[:n]) for parts in paths for n in range(3, len(parts))}

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._names:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (x.find_spec(name, path, target) for x in later if hasattr(x, "find_spec"))
        spec = next(filter(None, specs), ModuleSpec(name, None, is_package=True))
        spec.loader = _Loader(spec.loader)
        return spec


sys.meta_path.insert(0, _Finder())
