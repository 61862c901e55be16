"""Work that takes each fast path. A change to a case needs a new digest in digests.json."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, product
from typing import Any, TypeAlias, get_args

import numpy as np
from onnx import numpy_helper, parser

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
from fixtensor.runtime.selftest.inputs import Inputs
from fixtensor.runtime.sessions import Session
from fixtensor.tensor.tensor import AnyTensor, Tensor

Results: TypeAlias = Iterator[AnyTensor]

_ROW = (5001,)  # many vectors, and a tail


@dataclass(frozen=True)
class Case:
    label: str
    work: Callable[[Inputs, type[Fixed]], Results]
    dtype: type[Fixed]
    rounding: Rounding = "half_even"

    @property
    def name(self) -> str:
        return f"{self.label} in {self.dtype.__name__} under {self.rounding}"

    def run(self) -> list[Array]:
        with arithmetic("nearest", conversion=self.rounding, rounding=self.rounding):
            return [result.raw for result in self.work(Inputs(self.name), self.dtype)]


def _reals(draw: Inputs, dtype: type[Fixed], exponent: int, shape: Shape = _ROW) -> AnyTensor:
    """Magnitudes below 2^exponent."""
    return Tensor.from_raw(draw.integers(dtype.frac_bits + exponent, shape), dtype)


def _arithmetic(draw: Inputs, dtype: type[Fixed]) -> Results:
    exponent = format_of(dtype).whole_bits // 2 - 1
    a, b = _reals(draw, dtype, exponent), _reals(draw, dtype, exponent)
    yield a * b
    yield a / (abs(b) + 0.5)


def _conversion(draw: Inputs, dtype: type[Fixed]) -> Results:
    x = Tensor(draw.floats(format_of(dtype).whole_bits - 1, _ROW), dtype)
    yield x
    yield Tensor(x.numpy().view(np.int64))
    yield Tensor(draw.floats(-dtype.frac_bits // 2, _ROW), dtype)


def _function(name: str) -> Callable[[Inputs, type[Fixed]], Results]:
    def work(draw: Inputs, dtype: type[Fixed]) -> Results:
        x = _reals(draw, dtype, 3)
        yield getattr(ops, name)(abs(x) + 0.125 if name in ("log", "sqrt") else x)

    return work


def _table(draw: Inputs, dtype: type[Fixed]) -> Results:
    """More elements than the table has rows, and some beyond its ends."""
    yield _reals(draw, dtype, 5, (40 << dtype.frac_bits,)).tanh()


def _threads(draw: Inputs, dtype: type[Fixed]) -> Results:
    column, row = _reals(draw, dtype, 7, (1001, 1)), _reals(draw, dtype, 7, (1001,))
    yield column * row


def _reductions(draw: Inputs, dtype: type[Fixed]) -> Results:
    x = _reals(draw, dtype, 4, (67, 301))
    yield from (x.mean(axis=0), x.max(axis=1), x.argmin(axis=1))


def _products(a_bits: int, b_bits: int) -> Callable[[Inputs, type[Fixed]], Results]:
    """Each sum has 2^9 terms, and all but fills a_bits + b_bits + 9 bits."""

    def work(draw: Inputs, dtype: type[Fixed]) -> Results:
        a = Tensor.from_raw(draw.extremes(a_bits, (67, 512)), dtype)
        b = Tensor.from_raw(draw.extremes(b_bits, (45, 512)), dtype)
        yield a @ b.T
        yield b @ a[0]

    return work


def _run_model(graph: str, x: AnyTensor, **weights: Array) -> Any:
    model = parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]> {graph}'
    )
    for name, array in weights.items():
        stored = array.astype(np.float32 if array.dtype.kind == "f" else np.uint8)
        model.graph.initializer.append(numpy_helper.from_array(stored, name))
    return Session(model, x.dtype).run(None, {"x": x})


def _weights(draw: Inputs, *shape: int) -> Array:
    return draw.floats(-2, shape, bits=24)


_CONVOLUTIONS = """convolutions (float[1, 32, 15, 14] x) => (float padded, float strided) {
    padded = Conv <pads = [1, 1, 1, 1]> (x, w)
    strided = Conv <strides = [2, 2]> (x, w)
}"""


def _convolutions(draw: Inputs, dtype: type[Fixed]) -> Results:
    x = _reals(draw, dtype, 6, (1, 32, 15, 14))
    yield from _run_model(_CONVOLUTIONS, x, w=_weights(draw, 32, 32, 3, 3))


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


def _network(draw: Inputs, dtype: type[Fixed]) -> Results:
    yield from _run_model(
        _NETWORK,
        _reals(draw, dtype, 2, (67, 1, 12, 12)),
        filters=_weights(draw, 4, 1, 3, 3),
        first=_weights(draw, 100, 48),
        bias=_weights(draw, 48),
        scale=_weights(draw, 48),
        second=_weights(draw, 48, 10),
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


def _transformer(draw: Inputs, dtype: type[Fixed]) -> Results:
    """Weights of one plane, of one and a remainder, and of two. A few inputs take a third limb."""
    x = draw.integers(dtype.frac_bits + 1, (2, 131, 75))
    x = x << np.where(draw.below(500, x.shape), 0, 6)
    usual = _weights(draw, 75, 75)
    yield from _run_model(
        _TRANSFORMER,
        Tensor.from_raw(x, dtype),
        usual=usual,
        outliers=np.where(draw.below(20, usual.shape), usual.T, 16 * usual),
        large=16 * _weights(draw, 75, 200),
    )


_NARROW = """narrow (float[N, 180, 7, 6] x) => (float y, float z) <int64[2] shape = {-1, 1260}> {
    features = Conv <pads = [1, 1, 1, 1]> (x, wide)
    y = Conv (features, short)
    rows = Reshape (x, shape)
    z = MatMul (rows, matrix)
}"""


def _narrow_products(draw: Inputs, dtype: type[Fixed]) -> Results:
    """Groups of one tap, of a row of taps, and of a third of a matrix's terms."""
    shapes = {"wide": (35, 180, 3, 3), "short": (8, 35, 3, 3), "matrix": (1260, 75)}
    weights = {name: _weights(draw, *shape) for name, shape in shapes.items()}
    with arithmetic(products="narrow"):
        results = _run_model(_NARROW, _reals(draw, dtype, 3, (4, 180, 7, 6)), **weights)
    yield from results


_CODES = """codes (float[N, 601] x) => (float y, float z) {
    y = com.microsoft.MatMulNBits <K = 601, N = 75, bits = 8, block_size = 32> (x, bytes, s, zeros)
    z = com.microsoft.MatMulNBits <K = 601, N = 75, bits = 4, block_size = 32> (x, nibbles, s)
}"""


def _coded_products(draw: Inputs, dtype: type[Fixed]) -> Results:
    """One row has its codes widened in registers, and many have that done beforehand."""
    shapes = {"bytes": (75, 19, 32), "nibbles": (75, 19, 16), "zeros": (75, 19)}
    weights = {name: draw.below(256, shape) for name, shape in shapes.items()}
    weights["s"] = _weights(draw, 75, 19) / 32
    with arithmetic(products="narrow"):
        results = [_run_model(_CODES, _reals(draw, dtype, 3, (n, 601)), **weights) for n in (1, 29)]
    yield from chain(*results)


def _trees(draw: Inputs, dtype: type[Fixed]) -> Results:
    """Trees of uneven depth that share branches. Values are so few that tests often tie."""
    branches, leaves, features = 400, 50, 7
    links: dict[str, Any] = {}
    for side in ("true", "false"):
        child = np.arange(branches) + 1 + draw.below(120, (branches,))
        links[f"nodes_{side}leafs"] = child >= branches
        links[f"nodes_{side}nodeids"] = np.where(child < branches, child, child % leaves)
    x = draw.floats(2, (3001, features), bits=3)
    x[draw.below(9, x.shape) == 0] = np.nan
    for sum_or_maximum in (1, 3):
        yield ops.tree_ensemble(
            Tensor(x, dtype),
            aggregate_function=sum_or_maximum,
            n_targets=3,
            tree_roots=draw.below(branches, (80,)),
            nodes_featureids=draw.below(features, (branches,)),
            nodes_modes=draw.below(6, (branches,)),
            nodes_splits=draw.floats(2, (branches,), bits=3),
            nodes_missing_value_tracks_true=draw.below(2, (branches,)),
            leaf_targetids=draw.below(3, (leaves,)),
            leaf_weights=draw.floats(2, (leaves,)),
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
