"""Compiles kernels, and hands out only those that have passed their check.

A kernel's name covers its source's description, the code that may emit it, LLVM's version and the
target, so no change to a formula or a rounding can meet a stale kernel.
"""

import ctypes
import hashlib
import inspect
import os
import sys
import threading
import warnings
import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Protocol

import llvmlite
from llvmlite import binding as llvm

from fixtensor.fixedpoint.errors import FixtensorWarning
from fixtensor.fixedpoint.formulas.cpu.abi import FOR_PYTHON
from fixtensor.fixedpoint.formulas.cpu.cache import Verdict, cache_folder, read_cached, write_cached
from fixtensor.fixedpoint.formulas.cpu.targets import (
    Target,
    machine_code,
    portable_target,
    tuned_target,
)
from fixtensor.fixedpoint.formulas.settings import is_portable


class Source(Protocol):
    """What a kernel is made from. It takes bytes, a pointer to its report, and NumPy arrays."""

    @property
    def description(self) -> object:
        """A key whose repr is the same in every process, and differs where the code does."""

    @property
    def array_count(self) -> int: ...

    @property
    def bounds(self) -> list[int]:
        """The inputs' bit lengths. Sources that differ only in these share a kernel."""

    def assembly(self, name: str) -> str: ...

    def difference(self, call: Callable[..., None]) -> str | None:
        """How the kernel departs from the interpreter: empty if it does not, and None if no sample
        could tell."""


class PlainSource:
    """A base for sources whose fields decide all their code, whatever the inputs' lengths."""

    @property
    def description(self) -> object:
        return self

    @property
    def bounds(self) -> list[int]:
        return []


@dataclass(frozen=True)
class Kernel:
    """Loaded machine code, which stays in memory while something holds it, or its `call`."""

    name: str
    target: Target
    code: bytes
    call: Callable[..., None]
    address: int
    """Of the entry that other machine code calls."""
    verdict: Verdict


_kernels = weakref.WeakValueDictionary[str, Kernel]()
_recent = deque[Kernel](maxlen=256)  # which need not be loaded again, though nothing holds them
_rejected: dict[str, Kernel] = {}
_idle_engines: list[Any] = []
_lock = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


def checked_kernel(source: Source, *, is_tuned_only: bool = False) -> Kernel | None:
    """The fastest build that matches the interpreter, if any does.

    A check at wider bounds may yet fail, so look at the verdict before each use.
    """
    tuned = [] if is_portable() else [tuned_target()]
    for target in tuned if is_tuned_only else [*tuned, portable_target()]:
        with _lock:
            if (kernel := _kernel(source, target)) is None:
                return None
            if not kernel.verdict.failure and not kernel.verdict.covers(source.bounds):
                _check(kernel, source)
            if kernel.verdict.failure:
                _rejected[kernel.name] = kernel
        if not kernel.verdict.failure:
            return kernel if kernel.verdict.covers(source.bounds) else None
    return None


def rejected_kernels() -> list[Kernel]:
    """List the kernels that this process has wanted, and that failed their check."""
    return list(_rejected.values())


def toolchain(target: Target) -> str:
    version = ".".join(map(str, llvm.llvm_version_info))
    return f"LLVM {version} (llvmlite {llvmlite.__version__}) for {target.cpu} on {target.triple}"


def _kernel(source: Source, target: Target) -> Kernel | None:
    described = _toolchain_digest(target, type(source).__module__), source.description
    name = "kernel_" + hashlib.sha256(repr(described).encode()).hexdigest()[:40]
    if (kernel := _kernels.get(name)) is None and _may_execute():
        code, verdict = read_cached(name) or (
            machine_code(source.assembly(name), target),
            Verdict(),
        )
        arrays = [ctypes.py_object] * source.array_count
        prototype = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_void_p, *arrays)
        engine = _engine_for(code)
        call = prototype(engine.get_function_address(name + FOR_PYTHON))
        weakref.finalize(call, _idle_engines.append, engine)
        address = engine.get_function_address(name)
        kernel = _kernels[name] = Kernel(name, target, code, call, address, verdict)
        _recent.append(kernel)
    return kernel


def _check(kernel: Kernel, source: Source) -> None:
    is_first_failure = not rejected_kernels()
    difference = source.difference(kernel.call)
    kernel.verdict.failure = difference or ""
    if difference == "":
        kernel.verdict.passed.append(source.bounds)
    write_cached(kernel.name, kernel.code, kernel.verdict)
    if kernel.verdict.failure and is_first_failure:
        warnings.warn(
            f"a kernel from {toolchain(kernel.target)} failed its check: {kernel.verdict.failure}. "
            "Plainer code takes its place, so results are right but slower. Please report this "
            f"with the output of `fixtensor selftest` and the file {cache_folder() / kernel.name}",
            FixtensorWarning,
            stacklevel=1,
        )


@cache
def _toolchain_digest(target: Target, module: str) -> str:
    """Digest all but a source's description that decides its kernel's code.

    A source may use any code of its own top-level package, and of this one.
    """
    digest = hashlib.sha256(repr((toolchain(target), target, object.__basicsize__)).encode())
    for package in sorted({".".join(name.split(".")[:2]) for name in (__name__, module)}):
        file = Path(inspect.getfile(sys.modules[package]))
        for path in sorted(file.parent.rglob("*.py")) if file.stem == "__init__" else [file]:
            digest.update(path.read_bytes())
    return digest.hexdigest()


def _may_execute() -> bool:
    """Whether the system lets this process run new code. LLVM would not notice, and crash."""
    try:
        llvm.check_jit_execution()
    except OSError:
        return False
    return True


def _engine_for(code: bytes) -> Any:
    """Each kernel has its own, since LLVM frees machine code only together with its engine.

    Idle ones are closed here, under the lock, so that no fork can find a thread inside LLVM.
    """
    while _idle_engines:
        _idle_engines.pop().close()
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), portable_target().machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine
