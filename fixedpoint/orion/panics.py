"""The errors that stand for Orion's panics. Each is an ArithmeticError."""

from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction

from fixtensor.fixedpoint.errors import DivisionByZeroError, FixtensorError, RangeError
from fixtensor.fixedpoint.formats import Format
from fixtensor.fixedpoint.rationals.array import approximately

PANIC = "Orion would panic"


class StepFailed(Exception):
    """A panic deep in a recipe, on its way to the caller that knows the function and arguments."""

    def __init__(self, kind: type[FixtensorError], reason: str, index: tuple[int, ...]) -> None:
        self.kind, self.reason, self.index = kind, reason, index


@contextmanager
def as_panics() -> Iterator[None]:
    """Say of any overflow or division by zero within the block that Orion would panic there."""
    try:
        yield
    except (RangeError, DivisionByZeroError) as error:
        if PANIC not in str(error):
            error.locate(PANIC)
        raise


def beyond_range(step: str, mantissa: int, fmt: Format) -> str:
    return (
        f"{step} reaches {approximately(Fraction(mantissa, fmt.one))}, but the values of "
        f"{fmt.name} lie below {1 << fmt.whole_bits}; scale or clip the "
        "data, or use a format with more range"
    )
