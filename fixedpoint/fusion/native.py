"""Compiles programs to machine code, and keeps the code in memory and on disk.

A kernel's key covers its every step, the emitter's source, LLVM's version and the CPU, so no change
to a formula or a rounding can meet a stale kernel.
"""

import ctypes
import hashlib
import os
import tempfile
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import platformdirs
from llvmlite import binding as llvm

from fixtensor.fixedpoint.fusion.launch import Access, Kernel
from fixtensor.fixedpoint.fusion.program import Program

_kernels: dict[str, Kernel] = {}
_lock = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


def cache_folder() -> Path:
    return Path(os.environ.get("FIXTENSOR_CACHE_DIR") or platformdirs.user_cache_dir("fixtensor"))


def compiled(program: Program, accesses: Sequence[Access]) -> Kernel:
    with _lock:
        described = (_toolchain(), program.steps, program.outputs, program.fault, accesses)
        name = "kernel_" + hashlib.sha256(repr(described).encode()).hexdigest()[:40]
        if name not in _kernels:
            path = cache_folder() / name
            code = _read_cached(path) or _write_cached(path, _compile(name, program, accesses))
            arrays = [ctypes.py_object] * (len(accesses) + len(program.tables))
            prototype = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_void_p, *arrays)
            _kernels[name] = prototype(_load(name, code))
        return _kernels[name]


@cache
def _cpu() -> tuple[str, str]:
    """The CPU's name and features. One setting steers these kernels and numba's alike."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    if name := os.environ.get("NUMBA_CPU_NAME"):
        return name, os.environ.get("NUMBA_CPU_FEATURES", "")
    try:
        return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list features on every platform
        return "generic", ""


@cache
def _toolchain() -> str:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    digest = hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()
    return repr(
        (digest, llvmlite.__version__, llvm.get_process_triple(), _cpu(), object.__basicsize__)
    )


def _target_machine() -> Any:
    name, features = _cpu()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(cpu=name, features=features, opt=2, jit=True)


def _compile(name: str, program: Program, accesses: Sequence[Access]) -> bytes:
    from fixtensor.fixedpoint.fusion.emit import emit  # not needed once kernels are cached

    machine = _target_machine()
    module = llvm.parse_assembly(emit(name, program, accesses))
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = True
    options.loop_unrolling = False
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    return bytes(machine.emit_object(module))


@cache
def _engine() -> Any:
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target_machine())


def _load(name: str, code: bytes) -> int:
    _engine().add_object_file(llvm.ObjectFileRef.from_data(code))
    _engine().finalize_object()
    return int(_engine().get_function_address(name))


def _checksum(path: Path, code: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + code).digest()


def _read_cached(path: Path) -> bytes | None:
    with suppress(OSError):
        content = path.read_bytes()
        if content[:32] == _checksum(path, content[32:]):
            return content[32:]
    return None


def _write_cached(path: Path, code: bytes) -> bytes:
    with suppress(OSError):  # a read-only cache only costs time
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(_checksum(path, code) + code)
        Path(file.name).replace(path)
    return code
