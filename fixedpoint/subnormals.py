"""Keeps IEEE 754's subnormal floats on a thread that flushes them to zero.

Other libraries set that mode for speed: ONNX Runtime and PyTorch on request, and some merely by
being loaded. The processor then takes a subnormal for zero whenever it converts or compares one,
even within protobuf's parser. So whatever reads a user's floats is `keeping_subnormals`. Kernels
need not be: their floats are whole numbers, or quotients of such.
"""

import ctypes
import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

_SMALLEST_NORMAL = sys.float_info.min


def flushes_subnormals() -> bool:
    """Whether this thread takes them for zero, as results or as operands."""
    return _SMALLEST_NORMAL * 0.5 * 2.0 == 0.0


def keeping_subnormals(function: Function) -> Function:
    """Run a function with IEEE 754's subnormals, and then give the thread its own mode back."""

    @functools.wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        if not flushes_subnormals():
            return function(*args, **keywords)
        with _without_flushing():
            return function(*args, **keywords)

    return cast(Function, call)


if sys.platform == "win32":
    _DENORMAL_CONTROL, _DENORMAL_SAVE = 0x03000000, 0  # _MCW_DN and _DN_SAVE of <float.h>

    @contextmanager
    def _without_flushing() -> Iterator[None]:
        control = ctypes.cdll.ucrtbase._controlfp
        before = control(0, 0)
        try:
            control(_DENORMAL_SAVE, _DENORMAL_CONTROL)
            yield
        finally:
            control(before, _DENORMAL_CONTROL)

else:

    @functools.cache
    def _c_library() -> tuple[ctypes.CDLL, Any]:
        """The library that has <fenv.h>, and its FE_DFL_ENV."""
        library = ctypes.CDLL(None)
        if sys.platform == "darwin":
            return library, ctypes.byref(ctypes.c_char.in_dll(library, "_FE_DFL_ENV"))
        return library, ctypes.c_void_p(-1)

    @contextmanager
    def _without_flushing() -> Iterator[None]:
        library, default = _c_library()
        before = (ctypes.c_uint64 * 16)()  # more than any platform's fenv_t
        library.fegetenv(before)
        try:
            library.fesetenv(default)
            yield
        finally:
            library.fesetenv(before)
