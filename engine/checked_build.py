"""The build that trusts no tuned code: portable kernels, and tuned products that are checked."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from fixtensor.engine import large_products
from fixtensor.fixedpoint.errors import FixtensorWarning
from fixtensor.fixedpoint.formulas.settings import current_engine, is_portable, portable_build
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.linalg.matmul import check_matmul_shapes
from fixtensor.fixedpoint.linalg.shortcuts import shortcut
from fixtensor.fixedpoint.memo import once_per_constant
from fixtensor.fixedpoint.window import Window

_FEWEST_PRODUCTS = 1 << 18  # plain code does fewer in the time that the calls of a check take
_PRODUCTS_A_READ = 4  # that plain code does while a check reads one element


@contextmanager
def checked_build(is_wanted: bool = True) -> Iterator[None]:
    """Run the portable build, but take large sums of products from tuned code once they pass
    Freivalds' check. A session that is to count must be loaded within it too."""
    token = shortcut.set(_checked_sums)
    try:
        with portable_build(is_wanted):
            yield
    finally:
        shortcut.reset(token)


def _checked_sums(a: Integers, b: Integers, window: Window | None, groups: int) -> Integers | None:
    if not is_portable() or current_engine() == "interpreted":
        return None
    if window:
        shape = (a.shape[0], b.shape[0], *window.output_sizes(a.shape[2:]))
        terms, columns = math.prod(b.shape[1:]), b.shape[0] // groups
    else:
        shape = check_matmul_shapes(a.shape, b.shape)
        terms, columns = a.shape[-1], b.shape[-1] if len(b.shape) > 1 else 1
    if (products := math.prod(shape) * terms) < _FEWEST_PRODUCTS:
        return None
    reads = math.prod(shape) + products // columns + (b.memo is None) * math.prod(b.shape)
    if products < _PRODUCTS_A_READ * reads:
        return None

    from fixtensor.engine.freivalds import Challenge  # these load LLVM
    from fixtensor.engine.row_sums import without_floats
    from fixtensor.engine.tape.exits import NoKernelError

    try:
        challenge = Challenge.of(a, b, window, groups)
        claimed = _tuned_sums(_stand_in(a), _stand_in(b), window, groups)
        sums = Integers.measured(without_floats(claimed.array))  # their bit length is a claim too
        if sums.shape == shape and challenge.is_met_by(sums):
            return sums
    except NoKernelError:
        return None
    warnings.warn(
        "this machine's tuned code got a sum of products wrong, so plain code has done it again. "
        "Ordinary runs may be wrong here: please report this with the output of "
        "`fixtensor selftest`",
        FixtensorWarning,
        stacklevel=1,
    )
    return None


def _tuned_sums(a: Integers, b: Integers, window: Window | None, groups: int) -> Integers:
    with portable_build(False):
        if window:
            return large_products.convolve(a, b, window, groups)
        return large_products.matmul(a, b)


@once_per_constant
def _stand_in(values: Integers) -> Integers:
    """The same integers, with which tuned code may keep its forms of them, such as packed weights.

    So the constant itself never drops its plain array, nor is it rebuilt from a packed one.
    """
    return values.whole()
