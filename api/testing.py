"""Assertions and hypothesis strategies for code that uses fixtensor. Needs the `testing` extra."""

from typing import Any

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

from fixtensor.fixedpoint.formats import BUILT_IN, WIDEST
from fixtensor.fixedpoint.integers.rounding import ROUNDINGS, Rounding
from fixtensor.fixedpoint.rationals.outside_values import plain_array
from fixtensor.fixedpoint.scalar import Fixed, class_of, fixed_format, format_of
from fixtensor.tensor.tensor import AnyTensor, Tensor

__all__ = [
    "assert_close",
    "assert_identical",
    "formats",
    "mantissas",
    "roundings",
    "scalars",
    "tensors",
]


def assert_identical(actual: AnyTensor | Fixed, expected: AnyTensor | Fixed) -> None:
    """Require the same element type, shape and bits, and name the first element that differs."""
    a, b = Tensor(actual), Tensor(expected)
    if a.dtype is not b.dtype and str(a.dtype) != str(b.dtype):
        raise AssertionError(f"the dtype is {a.dtype}, not {b.dtype}")
    _require_shape(a.shape, b.shape)
    _require_none(np.asarray(a.raw != b.raw), "raw", a.raw, b.raw)


def assert_close(
    actual: AnyTensor | Fixed, expected: Any, *, rtol: float | None = None, units: float = 1
) -> None:
    """Require |actual - expected| <= rtol * |expected| + `units` in the last place.

    `expected` is floats or a tensor. `rtol` is by default the format's relative precision.
    """
    tensor = Tensor(actual)
    wanted = Tensor(expected).numpy() if isinstance(expected, Tensor | Fixed) else expected
    got, wanted = tensor.numpy().astype(np.float64), plain_array(wanted, np.float64)
    _require_shape(got.shape, wanted.shape)
    fmt = format_of(tensor.dtype)
    rtol = float(fmt.precision) if rtol is None else rtol
    is_close = np.isclose(got, wanted, rtol=rtol, atol=units / fmt.one, equal_nan=True)
    _require_none(np.asarray(~is_close), "value", got, wanted)


def _require_shape(actual: tuple[int, ...], expected: tuple[int, ...]) -> None:
    if actual != expected:
        raise AssertionError(f"the shape is {actual}, not {expected}")


def _require_none(differs: Any, noun: str, actual: Any, expected: Any) -> None:
    if differs.any():
        index = tuple(np.argwhere(differs)[0].tolist())
        raise AssertionError(
            f"{differs.sum()} of {differs.size} elements differ; at {list(index)} "
            f"the {noun} is {actual[index]}, not {expected[index]}"
        )


def formats(*, custom: bool = False) -> st.SearchStrategy[type[Fixed]]:
    """The built-in formats and, with `custom`, all others too."""
    built_in = st.sampled_from([class_of(fmt) for fmt in BUILT_IN.values()])
    others = st.integers(2, WIDEST).flatmap(
        lambda width: st.builds(fixed_format, st.integers(0, width), st.just(width))
    )
    return built_in | others if custom else built_in


def roundings() -> st.SearchStrategy[Rounding]:
    return st.sampled_from(ROUNDINGS)


def mantissas(dtype: type[Fixed], *, max_value: float | None = None) -> st.SearchStrategy[int]:
    """Finite mantissas of every width, with many ties, neighbours of zero and range limits."""
    fmt = format_of(dtype)
    limit = fmt.largest if max_value is None else min(fmt.largest, int(max_value * fmt.one))
    widths = st.integers(0, limit.bit_length())
    any_width = widths.flatmap(lambda bits: st.integers(1 << bits >> 1, (1 << bits) - 1))
    few_bits = st.builds(lambda n, bits: n << bits >> 3, st.integers(1, 7), widths)
    edges = st.sampled_from([0, 1, 3, fmt.one >> 1, fmt.one, max(limit - 1, 0), limit])
    signs = st.sampled_from([1, -1])
    return st.builds(lambda sign, n: sign * min(n, limit), signs, any_width | few_bits | edges)


def scalars(dtype: type[Fixed], *, max_value: float | None = None) -> st.SearchStrategy[Fixed]:
    return mantissas(dtype, max_value=max_value).map(dtype.from_raw)


@st.composite
def tensors(
    draw: st.DrawFn,
    dtype: type[Fixed],
    shape: tuple[int, ...] | st.SearchStrategy[tuple[int, ...]] | None = None,
    *,
    max_value: float | None = None,
) -> AnyTensor:
    """Tensors of `mantissas`; by default of any small shape, 0-d and empty ones included."""
    if shape is None:
        shape = array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=4)
    sizes = shape if isinstance(shape, tuple) else draw(shape)
    count = int(np.prod(sizes))
    raw = draw(st.lists(mantissas(dtype, max_value=max_value), min_size=count, max_size=count))
    return Tensor.from_raw(raw, dtype).reshape(sizes)
