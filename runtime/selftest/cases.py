"""Work that takes each fast path. A change to a case needs a new digest in digests.json."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, product
from typing import Any, TypeAlias, get_args

import numpy as np

from fixtensor import ops
from fixtensor.fixedpoint.arithmetic import Rounding, arithmetic
from fixtensor.fixedpoint.scalar import (
    Fixed,
    FP8x23,
    FP16x16,
    FP32x32,
    FP64x64,
    fixed_format,
    format_of,
)
from fixtensor.fixedpoint.shapes import Array, Shape
from fixtensor.runtime.selftest.trials import Trial
from fixtensor.tensor.tensor import AnyTensor, Tensor

Results: TypeAlias = Iterator[AnyTensor]

_ROW = (5001,)  # many vectors, and a tail


@dataclass(frozen=True)
class Case:
    label: str
    work: Callable[[Trial, type[Fixed]], Results]
    dtype: type[Fixed]
    rounding: Rounding = "half_even"

    @property
    def suits_gpus(self) -> bool:
        """Trees are opaque, and so are conversions of such unusual floats."""
        return self.work not in (_conversion, _trees)

    @property
    def name(self) -> str:
        return f"{self.label} in {self.dtype.__name__} under {self.rounding}"

    def run(self, device: str = "cpu") -> list[Array]:
        with arithmetic("nearest", conversion=self.rounding, rounding=self.rounding):
            return [result.raw for result in self.work(Trial(self.name, device), self.dtype)]


def _reals(trial: Trial, dtype: type[Fixed], exponent: int, shape: Shape = _ROW) -> AnyTensor:
    """Magnitudes below 2^exponent."""
    return Tensor.from_raw(trial.integers(dtype.frac_bits + exponent, shape), dtype)


def _arithmetic(trial: Trial, dtype: type[Fixed]) -> Results:
    exponent = format_of(dtype).whole_bits // 2 - 1
    a, b = _reals(trial, dtype, exponent), _reals(trial, dtype, exponent)
    yield from trial.apply(lambda a, b: (a * b, a / (abs(b) + 0.5)), a, b)


def _conversion(trial: Trial, dtype: type[Fixed]) -> Results:
    x = Tensor(trial.floats(format_of(dtype).whole_bits - 1, _ROW), dtype)
    yield x
    yield Tensor(x.numpy().view(np.int64))
    yield Tensor(trial.floats(-dtype.frac_bits // 2, _ROW), dtype)


def _function(name: str) -> Callable[[Trial, type[Fixed]], Results]:
    def work(trial: Trial, dtype: type[Fixed]) -> Results:
        x = _reals(trial, dtype, 3)
        x = abs(x) + 0.125 if name in ("log", "sqrt") else x
        yield from trial.apply(lambda x: (getattr(ops, name)(x),), x)

    return work


def _table(trial: Trial, dtype: type[Fixed]) -> Results:
    """More elements than the table has rows, and some beyond its ends."""
    yield from trial.apply(lambda x: (x.tanh(),), _reals(trial, dtype, 5, (40 << dtype.frac_bits,)))


def _threads(trial: Trial, dtype: type[Fixed]) -> Results:
    column, row = _reals(trial, dtype, 7, (1001, 1)), _reals(trial, dtype, 7, (1001,))
    yield from trial.apply(lambda a, b: (a * b,), column, row)


def _reductions(trial: Trial, dtype: type[Fixed]) -> Results:
    x = _reals(trial, dtype, 4, (67, 301))
    yield from trial.apply(lambda x: (x.mean(axis=0), x.max(axis=1), x.argmin(axis=1)), x)


def _products(a_bits: int, b_bits: int) -> Callable[[Trial, type[Fixed]], Results]:
    """Each sum has 2^9 terms, and all but fills a_bits + b_bits + 9 bits."""

    def work(trial: Trial, dtype: type[Fixed]) -> Results:
        a = Tensor.from_raw(trial.extremes(a_bits, (67, 512)), dtype)
        b = Tensor.from_raw(trial.extremes(b_bits, (45, 512)), dtype)
        yield from trial.apply(lambda a, b: (a @ b.T, b @ a[0]), a, b)

    return work


def _weights(trial: Trial, *shape: int) -> Array:
    return trial.floats(-2, shape, bits=24)


_CONVOLUTIONS = """convolutions (float[1, 32, 15, 14] x) => (float padded, float strided) {
    padded = Conv <pads = [1, 1, 1, 1]> (x, w)
    strided = Conv <strides = [2, 2]> (x, w)
}"""


def _convolutions(trial: Trial, dtype: type[Fixed]) -> Results:
    x = _reals(trial, dtype, 6, (1, 32, 15, 14))
    yield from trial.run_model(_CONVOLUTIONS, x, w=_weights(trial, 32, 32, 3, 3))


_NETWORK = """network (float[N, 1, 12, 12] x) => (float[N, 10] logits, float[N, 10] odds) {
    features = Conv (x, filters)
    pooled = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (features)
    flat = Flatten (pooled)
    sums = Gemm (flat, first, bias)
    hidden = Relu (sums)
    normal = LayerNormalization (hidden, scale)
    logits = MatMul (normal, second)
    odds = Softmax (logits)
}"""


def _network(trial: Trial, dtype: type[Fixed]) -> Results:
    yield from trial.run_model(
        _NETWORK,
        _reals(trial, dtype, 2, (67, 1, 12, 12)),
        filters=_weights(trial, 4, 1, 3, 3),
        first=_weights(trial, 100, 48),
        bias=_weights(trial, 48),
        scale=_weights(trial, 48),
        second=_weights(trial, 48, 10),
    )


_TRANSFORMER = """transformer (float[2, 131, 75] x) => (float mixed, float hidden, float row)
<int64[1] axes = {1}> {
    queries = MatMul (x, usual)
    keys = MatMul (x, outliers)
    across = Transpose <perm = [0, 2, 1]> (keys)
    scores = MatMul (queries, across)
    odds = Softmax (scores)
    mixed = MatMul (odds, x)
    widened = MatMul (mixed, large)
    hidden = Gelu (widened)
    mean = ReduceMean <keepdims = 0> (keys, axes)
    row = MatMul (mean, outliers)
}"""


def _transformer(trial: Trial, dtype: type[Fixed]) -> Results:
    """Weights of one plane, of one and a remainder, and of two. A few inputs take a third limb."""
    x = trial.integers(dtype.frac_bits + 1, (2, 131, 75))
    x = x << np.where(trial.below(500, x.shape), 0, 6)
    usual = _weights(trial, 75, 75)
    yield from trial.run_model(
        _TRANSFORMER,
        Tensor.from_raw(x, dtype),
        usual=usual,
        outliers=np.where(trial.below(20, usual.shape), usual.T, 16 * usual),
        large=16 * _weights(trial, 75, 200),
    )


_NARROW = """narrow (float[N, 180, 7, 6] x) => (float y, float z) <int64[2] shape = {-1, 1260}> {
    features = Conv <pads = [1, 1, 1, 1]> (x, wide)
    y = Conv (features, short)
    rows = Reshape (x, shape)
    z = MatMul (rows, matrix)
}"""


def _narrow_products(trial: Trial, dtype: type[Fixed]) -> Results:
    """Groups of one tap, of a row of taps, and of a third of a matrix's terms."""
    shapes = {"wide": (35, 180, 3, 3), "short": (8, 35, 3, 3), "matrix": (1260, 75)}
    weights = {name: _weights(trial, *shape) for name, shape in shapes.items()}
    with arithmetic(products="narrow"):
        results = trial.run_model(_NARROW, _reals(trial, dtype, 3, (4, 180, 7, 6)), **weights)
    yield from results


_CODES = """codes (float[N, 601] x) => (float y, float z) {
    y = com.microsoft.MatMulNBits <K = 601, N = 75, bits = 8, block_size = 32> (x, bytes, s, zeros)
    z = com.microsoft.MatMulNBits <K = 601, N = 75, bits = 4, block_size = 32> (x, nibbles, s)
}"""


def _coded_products(trial: Trial, dtype: type[Fixed]) -> Results:
    """One row has its codes widened in registers, and many have that done beforehand."""
    shapes = {"bytes": (75, 19, 32), "nibbles": (75, 19, 16), "zeros": (75, 19)}
    weights = {name: trial.below(256, shape) for name, shape in shapes.items()}
    weights["s"] = _weights(trial, 75, 19) / 32
    with arithmetic(products="narrow"):
        results = [
            trial.run_model(_CODES, _reals(trial, dtype, 3, (n, 601)), **weights) for n in (1, 29)
        ]
    yield from chain(*results)


def _trees(trial: Trial, dtype: type[Fixed]) -> Results:
    """Trees of uneven depth that share branches. Values are so few that tests often tie."""
    branches, leaves, features = 400, 50, 7
    links: dict[str, Any] = {}
    for side in ("true", "false"):
        child = np.arange(branches) + 1 + trial.below(120, (branches,))
        links[f"nodes_{side}leafs"] = child >= branches
        links[f"nodes_{side}nodeids"] = np.where(child < branches, child, child % leaves)
    x = trial.floats(2, (3001, features), bits=3)
    x[trial.below(9, x.shape) == 0] = np.nan
    for sum_or_maximum in (1, 3):
        yield ops.tree_ensemble(
            Tensor(x, dtype),
            aggregate_function=sum_or_maximum,
            n_targets=3,
            tree_roots=trial.below(branches, (80,)),
            nodes_featureids=trial.below(features, (branches,)),
            nodes_modes=trial.below(6, (branches,)),
            nodes_splits=trial.floats(2, (branches,), bits=3),
            nodes_missing_value_tracks_true=trial.below(2, (branches,)),
            leaf_targetids=trial.below(3, (leaves,)),
            leaf_weights=trial.floats(2, (leaves,)),
            **links,
        )


_EVERY_ROUNDING = list(product((FP16x16, FP32x32, FP64x64), get_args(Rounding)))
_INTEGERS = fixed_format(0, 128)  # rounding would hide a wrong low bit of a sum

# LLVM has been seen to get the first two wrong, and conversion to FP64x64 under trunc.
_FUNCTIONS: list[tuple[str, type[Fixed], Rounding]] = [
    ("sinh", FP32x32, "floor"),
    ("sigmoid", FP16x16, "half_up"),
    ("exp", FP16x16, "half_even"),
    ("erf", FP8x23, "half_away"),
    ("log", FP64x64, "trunc"),
    ("sqrt", FP16x16, "floor"),
    ("sqrt", FP64x64, "half_even"),
]

CASES = [
    *(Case("arithmetic", _arithmetic, *choice) for choice in _EVERY_ROUNDING),
    *(Case("conversion", _conversion, *choice) for choice in _EVERY_ROUNDING),
    *(Case(name, _function(name), dtype, rounding) for name, dtype, rounding in _FUNCTIONS),
    Case("a function table", _table, fixed_format(12, 31)),
    Case("shared work", _threads, FP16x16),
    Case("reductions", _reductions, FP64x64),
    Case("products that fill float64", _products(22, 22), _INTEGERS),
    Case("products just beyond float64", _products(23, 22), _INTEGERS),
    Case("products of many limbs", _products(55, 63), _INTEGERS),
    Case("convolutions", _convolutions, FP16x16),
    Case("trees", _trees, FP16x16),
    Case("trees", _trees, FP64x64),
    Case("a network", _network, FP16x16),
    Case("a transformer", _transformer, FP16x16),
    Case("narrow products", _narrow_products, FP16x16),
    Case("narrow products of codes", _coded_products, FP16x16),
]
