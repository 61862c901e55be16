"""Limits on size and work, which turn a hostile or mistaken model into a prompt error."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import asdict, dataclass, replace

from fixtensor.fixedpoint.errors import InvalidValueError, LimitError
from fixtensor.fixedpoint.public import public

MOST_AXES = 64  # NumPy's
# Some of NumPy's functions stop here, and windows, limbs and hints need axes of their own.
_MOST_AXES_IN_MODELS = 32


@public("fixtensor.results")
@dataclass(frozen=True, kw_only=True)
class Limits:
    elements: int = 2**30
    """In any one tensor."""

    iterations: int = 10**6
    """Of any one Loop."""

    nesting: int = 32
    """Of subgraphs and functions."""

    constraints: int = 2**20
    """Of a circuit that is written."""

    table_rows: int = 100_000
    """Of one function in such a circuit."""


_current: ContextVar[Limits] = ContextVar("limits", default=Limits())  # noqa: B039 (it is frozen)
current_limits = _current.get


@contextmanager
def limits(**changes: int) -> Iterator[Limits]:
    """A context with other limits on size and work. Put both loading and running inside it.

    Args:
        **changes: The most `elements` in a tensor, `iterations` of a loop, `nesting` of subgraphs,
            `constraints` of a circuit, or `table_rows` of a function in one.

    >>> import fixtensor as ft
    >>> with ft.limits(iterations=10**7) as chosen:
    ...     chosen.iterations, chosen.elements
    (10000000, 1073741824)
    """
    known = asdict(current_limits())
    for name, value in changes.items():
        if name not in known or not isinstance(value, int) or value < 1:
            raise InvalidValueError(
                f"{name}={value!r} is no limit; give a positive int for {', '.join(known)}"
            )
    token = _current.set(replace(current_limits(), **changes))
    try:
        yield current_limits()
    finally:
        _current.reset(token)


def check_axes(count: int, most: int = _MOST_AXES_IN_MODELS) -> None:
    if count > most:
        raise LimitError(f"a tensor has {count} axes, above the limit of {most}; merge some")


def check_size(shape: Sequence[int]) -> None:
    """Call before making an array whose size does not follow from that of existing ones."""
    check_axes(len(shape), MOST_AXES)
    # An empty tensor's other axes still take strides, indices and loops.
    if (size := math.prod(shape) or math.prod(filter(None, shape))) > current_limits().elements:
        verb = "has" if all(shape) else "is empty but spans"
        raise LimitError(
            f"a tensor of shape {tuple(shape)} {verb} {size} elements, above the limit of "
            f"{current_limits().elements}; raise it with fixtensor.limits(elements=...) "
            "or --limit elements=N"
        )
