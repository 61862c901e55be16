"""Assertions and hypothesis strategies for code that uses fixtensor. Needs the `testing` extra."""

from typing import Any

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

from fixtensor.fixedpoint.arithmetic import ROUNDINGS, Rounding
from fixtensor.fixedpoint.formats import BUILT_IN, WIDEST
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
    """Require the same element type, shape and bits, and name the first element that differs.

    Args:
        actual: A tensor or a scalar.
        expected: Another.

    >>> import fixtensor as ft
    >>> assert_identical(ft.ones(2) + 1, ft.full(2, 2, ft.FP16x16))
    """
    a, b = Tensor(actual), Tensor(expected)
    if a.dtype is not b.dtype and str(a.dtype) != str(b.dtype):
        raise AssertionError(f"the dtype is {a.dtype}, not {b.dtype}")
    _require_shape(a.shape, b.shape)
    _require_none(np.asarray(a.raw != b.raw), "raw", a.raw, b.raw)


def assert_close(
    actual: AnyTensor | Fixed, expected: Any, *, rtol: float | None = None, units: float = 1
) -> None:
    """Require that `|actual - expected|` is at most `rtol * |expected|` plus some units.

    Args:
        actual: A tensor or a scalar.
        expected: Floats, or a tensor.
        rtol: By default the format's relative precision, which is 0.009 for FP16x16.
        units: The absolute tolerance, in units of the last place.

    >>> import fixtensor as ft
    >>> assert_close(ft.FP16x16(1) / 3, 1 / 3, rtol=0, units=0.5)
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
    """A strategy for formats.

    Args:
        custom: Whether to draw from all formats, and not only from the built-in ones.

    >>> from hypothesis import given
    >>> @given(formats(custom=True))
    ... def test_widths(dtype):
    ...     assert dtype.frac_bits <= dtype.magnitude_bits
    >>> test_widths()
    """
    built_in = st.sampled_from([class_of(fmt) for fmt in BUILT_IN.values()])
    others = st.integers(2, WIDEST).flatmap(
        lambda width: st.builds(fixed_format, st.integers(0, width), st.just(width))
    )
    return built_in | others if custom else built_in


def roundings() -> st.SearchStrategy[Rounding]:
    """A strategy for the names of roundings.

    >>> import fixtensor as ft
    >>> from hypothesis import given
    >>> @given(roundings())
    ... def test_exact_halves(rounding):
    ...     with ft.arithmetic(rounding=rounding):
    ...         assert ft.FP16x16(3) / 2 == 1.5
    >>> test_exact_halves()
    """
    return st.sampled_from(ROUNDINGS)


def mantissas(dtype: type[Fixed], *, max_value: float | None = None) -> st.SearchStrategy[int]:
    """A strategy for finite mantissas of every width, with many ties, small ones and range limits.

    Args:
        dtype: The format.
        max_value: The largest magnitude, as a real number.

    >>> import fixtensor as ft
    >>> from hypothesis import given
    >>> @given(mantissas(ft.FP16x16, max_value=1))
    ... def test_range(raw):
    ...     assert abs(raw) <= 65536
    >>> test_range()
    """
    fmt = format_of(dtype)
    limit = fmt.largest if max_value is None else min(fmt.largest, int(max_value * fmt.one))
    widths = st.integers(0, limit.bit_length())
    any_width = widths.flatmap(lambda bits: st.integers(1 << bits >> 1, (1 << bits) - 1))
    few_bits = st.builds(lambda n, bits: n << bits >> 3, st.integers(1, 7), widths)
    edges = st.sampled_from([0, 1, 3, fmt.one >> 1, fmt.one, max(limit - 1, 0), limit])
    signs = st.sampled_from([1, -1])
    return st.builds(lambda sign, n: sign * min(n, limit), signs, any_width | few_bits | edges)


def scalars(dtype: type[Fixed], *, max_value: float | None = None) -> st.SearchStrategy[Fixed]:
    """A strategy for scalars that have such `mantissas`.

    Args:
        dtype: The format.
        max_value: The largest magnitude.

    >>> import fixtensor as ft
    >>> from hypothesis import given
    >>> @given(scalars(ft.FP16x16))
    ... def test_text(x):
    ...     assert ft.FP16x16(str(x)) == x
    >>> test_text()
    """
    return mantissas(dtype, max_value=max_value).map(dtype.from_raw)


@st.composite
def tensors(
    draw: st.DrawFn,
    dtype: type[Fixed],
    shape: tuple[int, ...] | st.SearchStrategy[tuple[int, ...]] | None = None,
    *,
    max_value: float | None = None,
) -> AnyTensor:
    """A strategy for tensors that have such `mantissas`.

    Args:
        dtype: The format.
        shape: A shape, or a strategy for one. By default any small one, 0-d and empty ones too.
        max_value: The largest magnitude.

    >>> import fixtensor as ft
    >>> from hypothesis import given
    >>> @given(tensors(ft.FP16x16, (2, 3)))
    ... def test_negation(x):
    ...     assert_identical(x + -x, ft.zeros((2, 3)))
    >>> test_negation()
    """
    if shape is None:
        shape = array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=4)
    sizes = shape if isinstance(shape, tuple) else draw(shape)
    count = int(np.prod(sizes))
    raw = draw(st.lists(mantissas(dtype, max_value=max_value), min_size=count, max_size=count))
    return Tensor.from_raw(raw, dtype).reshape(sizes)
