"""The kinds of `FixtensorError`. Each also derives from the builtin error that fits."""

from fixtensor.fixedpoint.errors import (
    DivisionByZeroError,
    DomainError,
    FileError,
    InvalidAxisError,
    InvalidIndexError,
    InvalidProofError,
    InvalidTypeError,
    InvalidValueError,
    LimitError,
    LinAlgError,
    RangeError,
    UnsupportedError,
)

__all__ = [
    "DivisionByZeroError",
    "DomainError",
    "FileError",
    "InvalidAxisError",
    "InvalidIndexError",
    "InvalidProofError",
    "InvalidTypeError",
    "InvalidValueError",
    "LimitError",
    "LinAlgError",
    "RangeError",
    "UnsupportedError",
]
