"""Gives a function IEEE 754's default mode: subnormals are kept, and floats round to nearest.

Other libraries change a thread's mode. ONNX Runtime and PyTorch flush subnormals on request, some
do so merely by being loaded, and interval arithmetic rounds up or down. That reaches every
conversion and comparison, protobuf's parser, and even `2.0**n`. So whatever reads or makes a user's
floats runs `in_default_float_mode`. Kernels set the mode at their own entries, on any thread.
"""

import ctypes
import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

_SMALLEST_NORMAL, _NEGLIGIBLE = sys.float_info.min, 1e-30


def is_default_float_mode() -> bool:
    """Whether this thread keeps subnormals, as results and as operands, and rounds to nearest."""
    return _SMALLEST_NORMAL * 0.5 * 2.0 != 0.0 and 1.0 + _NEGLIGIBLE == 1.0 - _NEGLIGIBLE


def in_default_float_mode(function: Function) -> Function:
    """Run a function in that mode, and then give the thread its own mode back."""

    @functools.wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        if is_default_float_mode():
            return function(*args, **keywords)
        with _default_mode():
            return function(*args, **keywords)

    return cast(Function, call)


if sys.platform == "win32":
    _CONTROLS, _DEFAULTS = 0x03000300, 0  # _MCW_DN | _MCW_RC, and _DN_SAVE | _RC_NEAR of <float.h>

    @contextmanager
    def _default_mode() -> Iterator[None]:
        control = ctypes.cdll.ucrtbase._controlfp
        before = control(0, 0)
        try:
            control(_DEFAULTS, _CONTROLS)
            yield
        finally:
            control(before, _CONTROLS)

else:

    @functools.cache
    def _c_library() -> tuple[ctypes.CDLL, Any]:
        """The library that has <fenv.h>, and its FE_DFL_ENV."""
        library = ctypes.CDLL(None)
        if sys.platform == "darwin":
            return library, ctypes.byref(ctypes.c_char.in_dll(library, "_FE_DFL_ENV"))
        return library, ctypes.c_void_p(-1)

    @contextmanager
    def _default_mode() -> Iterator[None]:
        library, default = _c_library()
        before = (ctypes.c_uint64 * 16)()  # more than any platform's fenv_t
        library.fegetenv(before)
        try:
            library.fesetenv(default)
            yield
        finally:
            library.fesetenv(before)
