"""Every error that fixtensor raises.

Those that are also an `ArithmeticError` come from the numbers; the rest come from bad input.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

import numpy as np

from fixtensor.fixedpoint.public import public

_Error = TypeVar("_Error", bound="FixtensorError")


@public("fixtensor")
class FixtensorError(Exception):
    """The base of all fixtensor errors. Each also derives from the builtin error that fits.

    >>> import fixtensor as ft
    >>> try:
    ...     ft.FP8x23(600)
    ... except ft.FixtensorError as error:
    ...     isinstance(error, OverflowError)
    True
    """

    # Set where a catch-all made this error of one that no check foresaw, and so perhaps of a bug
    # of ours. Users get it like any other; the fault tests fail on it.
    _is_unforeseen = False
    # The part of its message that names a remedy, where a caller may know a better one.
    _remedy = ""

    def locate(self, place: str) -> None:
        """Put the place where the error arose in front of its message.

        Args:
            place: Such as a node or a row.

        >>> import fixtensor as ft
        >>> error = ft.FixtensorError("division by zero")
        >>> error.locate("row 7")
        >>> print(error)
        row 7: division by zero
        """
        self.args = (f"{place}: {self}",)


@public("fixtensor.errors")
class RangeError(FixtensorError, OverflowError):
    """A result does not fit its type."""


@public("fixtensor.errors")
class DomainError(FixtensorError, ValueError, ArithmeticError):
    """An operation has no result for this value."""


@public("fixtensor.errors")
class LinAlgError(DomainError, np.linalg.LinAlgError):
    """A matrix is singular, or not of the kind that is needed."""


@public("fixtensor.errors")
class DivisionByZeroError(FixtensorError, ZeroDivisionError):
    """A divisor is zero."""


@public("fixtensor.errors")
class InvalidValueError(FixtensorError, ValueError):
    """An argument, shape, model or file is malformed."""


@public("fixtensor.errors")
class InvalidTypeError(FixtensorError, TypeError):
    """A value has the wrong type, or two element types were mixed."""


@public("fixtensor.errors")
class InvalidIndexError(FixtensorError, IndexError):
    """An index is out of bounds."""


@public("fixtensor.errors")
class InvalidAxisError(InvalidIndexError, InvalidValueError):
    """An axis is out of bounds. Like NumPy's AxisError, both an IndexError and a ValueError."""


@public("fixtensor.errors")
class UnsupportedError(FixtensorError, NotImplementedError):
    """A valid request that fixtensor does not cover."""


# With MemoryError second, Python refuses `LimitError.__new__`, by which dask unpickles errors.
@public("fixtensor.errors")
class LimitError(MemoryError, FixtensorError):
    """A request exceeds a limit on size or work."""


@public("fixtensor.errors")
class FileError(FixtensorError, OSError):
    """A file cannot be read or written."""


@public("fixtensor.errors")
class InvalidProofError(FixtensorError, AssertionError):
    """A proof does not hold, or is of something else."""


@public("fixtensor")
class FixtensorWarning(UserWarning):
    """The result is well defined, but may not be what was meant.

    >>> import fixtensor as ft
    >>> import warnings
    >>> with warnings.catch_warnings(action="error", category=ft.FixtensorWarning):
    ...     session = ft.Session("model.onnx")  # would raise if rounding spoiled a weight
    """


@contextmanager
def located(place: str) -> Iterator[None]:
    """Name `place` in any fixtensor error raised within."""
    try:
        yield
    except FixtensorError as error:
        error.locate(place)
        raise


# What NumPy and Python raise for bad shapes, axes, indices and arguments.
FOREIGN_ERRORS = (IndexError, TypeError, ValueError, OverflowError, ZeroDivisionError, MemoryError)


def adopted(error: Exception) -> FixtensorError:
    """The fixtensor error that stands for one of `FOREIGN_ERRORS`, where NumPy does a check."""
    if isinstance(error, FixtensorError):
        return error
    if isinstance(error, MemoryError):
        return LimitError(f"out of memory ({error}); use smaller tensors or batches")
    if isinstance(error, IndexError):
        return (InvalidAxisError if isinstance(error, ValueError) else InvalidIndexError)(
            str(error)
        )
    return (InvalidTypeError if isinstance(error, TypeError) else InvalidValueError)(str(error))


def unforeseen(error: FixtensorError) -> FixtensorError:
    """Mark an error as made by a catch-all. Running out of memory is nobody's bug."""
    error._is_unforeseen = not isinstance(error, MemoryError)
    return error


def with_remedy(error: _Error, remedy: str) -> _Error:
    """End an error's message in a remedy that `replace_remedy` can exchange."""
    error._remedy = f"; {remedy}"
    error.args = (f"{error}{error._remedy}",)
    return error


def replace_remedy(error: FixtensorError, remedy: str) -> None:
    """Exchange the remedy that `with_remedy` gave, if it did. An empty one drops it."""
    if error._remedy:
        before, _, after = str(error).rpartition(error._remedy)
        error._remedy = remedy and f"; {remedy}"
        error.args = (f"{before}{error._remedy}{after}",)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def at_index(index: tuple[int, ...]) -> str:
    """Describe where an element lies; a scalar needs no words."""
    return f" at index {list(index)}" if index else ""
