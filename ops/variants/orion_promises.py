"""The operators for which the `orion` arithmetic gives Orion's bits, and the exceptions."""

from collections.abc import Iterator

from fixtensor import ops
from fixtensor.ops.variants.promises import Promises, Use

ORION = Promises()
ORION.add(ops.constant, ops.identity, ops.shape, ops.reshape, ops.flatten)
ORION.add(ops.squeeze, ops.unsqueeze, ops.transpose, ops.concat, ops.split, ops.slice, ops.gather)
ORION.add(ops.less, ops.less_or_equal, ops.greater, ops.greater_or_equal, ops.equal, ops.where)
ORION.add(ops.add, ops.sub, ops.mul, ops.div, ops.pow, ops.matmul, ops.gemm, ops.conv)
ORION.add(ops.neg, ops.abs, ops.sign, ops.min, ops.max, ops.clip, ops.floor, ops.ceil, ops.round)
ORION.add(ops.sqrt, ops.exp, ops.log, ops.erf, ops.sin, ops.cos, ops.tan)
ORION.add(ops.asin, ops.acos, ops.atan, ops.sinh, ops.cosh, ops.tanh)
ORION.add(ops.asinh, ops.acosh, ops.atanh)
ORION.add(ops.relu, ops.leaky_relu, ops.sigmoid, ops.hard_sigmoid, ops.softplus, ops.softsign)
ORION.add(ops.softmax, ops.log_softmax, ops.layer_normalization)
ORION.add(ops.reduce_sum, ops.reduce_mean, ops.reduce_l2, ops.reduce_min, ops.arg_min, ops.arg_max)


@ORION.unless(ops.split)
def _other_axis(use: Use) -> Iterator[str]:
    axis, rank = use.attributes.get("axis", 0), use.ranks()[0]
    if rank != 1 and (axis % rank if rank else axis) != 1:
        yield "along an axis other than 1 (Orion takes other elements)"


@ORION.unless(ops.transpose)
def _same_order(use: Use) -> Iterator[str]:
    if list(use.attributes.get("perm", ())) == [0, 1]:
        yield "by [0, 1] (Orion flips every matrix)"


@ORION.unless(ops.slice)
def _backwards(use: Use) -> Iterator[str]:
    if any(step < 0 for step in use.integers("steps", 4)):
        yield "with a negative step (Orion has none)"


@ORION.unless(ops.matmul)
def _batches(use: Use) -> Iterator[str]:
    if any(rank and rank > 2 for rank in use.ranks()):
        yield "of more than two axes (Orion has none)"


@ORION.unless(ops.reduce_l2)
def _several_axes(use: Use) -> Iterator[str]:
    if use.ranks()[0] != 1 and len(use.integers("axes", 1)) != 1:
        yield "over several axes (Orion takes one)"
