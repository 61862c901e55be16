"""The operators for which the `ezkl` arithmetic gives ezkl's bits, and the exceptions."""

import math
from collections.abc import Iterator

from fixtensor import ops
from fixtensor.ops.variants.promises import Promises, Use

_ELEMENTWISE = ops.add, ops.sub, ops.mul, ops.sum
_PRODUCTS = ops.matmul, ops.gemm, ops.conv

EZKL = Promises()
EZKL.add(ops.constant, ops.identity, ops.dropout, ops.shape, ops.reshape, ops.flatten)
EZKL.add(ops.squeeze, ops.unsqueeze, ops.transpose, ops.concat, ops.split, ops.slice, ops.gather)
EZKL.add(ops.less, ops.less_or_equal, ops.greater, ops.greater_or_equal)
EZKL.add(*_ELEMENTWISE, *_PRODUCTS, ops.relu, ops.neg, ops.abs, ops.min, ops.max, ops.clip)
EZKL.add(ops.floor, ops.ceil, ops.round)
EZKL.add(ops.reduce_sum, ops.reduce_min, ops.reduce_max, ops.arg_min, ops.arg_max, ops.max_pool)
# ezkl takes these from float64, whose errors stay hidden only at small scales.
EZKL.add(ops.sigmoid, ops.tanh, ops.erf, ops.sqrt, ops.log, largest_scale=16)
EZKL.add(ops.sin, ops.cos, ops.atan, largest_scale=16)


# What ezkl's graph optimiser rewrites.


@EZKL.unless(*_ELEMENTWISE, *_PRODUCTS, of_constants=True)
def _folded(use: Use) -> Iterator[str]:
    if any(x is not None for x in use.numbers()):
        yield "of constants (ezkl computes it in floats)"


def _is_small_power(value: float) -> bool:
    return value < 1 and math.frexp(value)[0] == 0.5


@EZKL.unless(ops.mul)
def _shift(use: Use) -> Iterator[str]:
    # A 2^-k below the last place has become zero.
    factors = (float(x) for x in use.numbers() if x is not None and x.size == 1)
    if any(factor == 0 or _is_small_power(factor) for factor in factors):
        yield "by a constant 2^-k (ezkl changes its scale)"


@EZKL.unless(ops.gemm)
def _factors(use: Use) -> Iterator[str]:
    if _is_small_power(use.attributes.get("alpha", 1)):
        yield "with an alpha of 2^-k (ezkl changes its scale)"
    if use.attributes.get("beta", 1) not in (0, 1):
        yield "with a beta (ezkl folds it into the bias)"


@EZKL.unless(*_ELEMENTWISE)
def _after_convolution(use: Use) -> Iterator[str]:
    if use.has_constant_input and use.follows(ops.conv):
        yield "of a Conv and a constant (ezkl may fold it into the Conv)"


@EZKL.unless(ops.matmul, ops.gemm)
def _in_pieces(use: Use) -> Iterator[str]:
    if use.follows(ops.concat, inputs=2):
        yield "of a Concat (ezkl may rescale piece by piece)"


@EZKL.unless(ops.conv)
def _one_tap_in_pieces(use: Use) -> Iterator[str]:
    weights = use.numbers()[1]
    if weights is None or math.prod(weights.shape[2:]) == 1:
        yield from _in_pieces(use)


# What ezkl misreads or refuses.


def _is_dilated(use: Use) -> bool:
    return any(step != 1 for step in use.attributes.get("dilations", ()))


@EZKL.unless(ops.conv)
def _dilation(use: Use) -> Iterator[str]:
    if _is_dilated(use):
        yield "with a dilation (ezkl refuses it)"


@EZKL.unless(ops.max_pool)
def _window(use: Use) -> Iterator[str]:
    if (
        any(use.attributes.get("pads", ()))
        or use.attributes.get("auto_pad", "").startswith("SAME")
        or use.attributes.get("ceil_mode")
    ):
        yield "with padding (ezkl pads with zeros)"
    if _is_dilated(use):
        yield "with a dilation (ezkl ignores it)"


@EZKL.unless(ops.max_pool, ops.dropout)
def _second_output(use: Use) -> Iterator[str]:
    if use.has_further_outputs:
        yield "with a second output (ezkl refuses it)"


@EZKL.unless(ops.arg_min, ops.arg_max)
def _last_index(use: Use) -> Iterator[str]:
    if use.attributes.get("select_last_index"):
        yield "with select_last_index (ezkl refuses it)"


@EZKL.unless(ops.gather)
def _from_the_end(use: Use) -> Iterator[str]:
    indices = use.integers("indices", 1)
    if len(indices) > 1 and min(indices) < -1:
        yield "with indices below -1 (ezkl takes other elements)"
