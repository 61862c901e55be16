"""The kinds of `FixtensorError`. Each also derives from the builtin error that fits."""

from fixtensor.fixedpoint.errors import (
    DeviceError,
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
    "DeviceError",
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
