"""What the tests of vendors' operators share."""

import numpy as np
from hypothesis import strategies as st

import fixtensor as ft
from fixtensor.ops.registry import MICROSOFT_DOMAIN
from support.operators import Parameter, Row, integers, onnx_runtime, run
from support.oracle import each, largest_raw, rationals, to_bits

# A recipe's intermediates in the format seldom overflow these. See `in_format`.
ROOMY_FORMATS = (ft.fixed_format(2, 20), ft.fixed_format(7, 24), ft.FP16x16, ft.FP8x23, ft.FP64x64)


def microsoft(name, cases, **settings):
    return Row(name, cases, **{"domain": MICROSOFT_DOMAIN, "oracle": onnx_runtime} | settings)


def run_node(name, case, dtype=ft.FP16x16):
    return run(microsoft(name, None), case, dtype)


def in_format(values, fmt, arithmetic):
    """An intermediate that is rounded to the format, where the cases leave it room."""
    values = to_bits(values, fmt.frac_bits, arithmetic.rounding)
    assert (abs(values) * 2**fmt.frac_bits <= largest_raw(fmt)).all()
    return values


def maybe(draw, strategy):
    return draw(strategy | st.none())


def or_zero(values):
    return 0 if values is None else values


def whole(codes):
    """Python's integers, which neither wrap nor make floats of Fractions."""
    return 0 if codes is None else np.asarray(codes).astype(np.int64).astype(object)


def codes(draw, shape, dtype):
    return draw(integers(shape, dtype=dtype))


def scale(draw, shape=(), size=0.02, has_ties=False):
    """A constant near `size`. ONNX Runtime's float32 breaks ties anyhow, so most make none."""
    factors = draw(integers(shape, 2**20, 2**21)) / 2**20.5
    if has_ties and draw(st.booleans()):
        return Parameter(np.float32(2.0 ** np.rint(np.log2(size * factors))))
    return Parameter(np.float32(size * factors))


def real(x, x_scale, zero_point):
    return (whole(x) - whole(zero_point)) * x_scale


def coded(values, y_scale, zero_point, dtype):
    limits = np.iinfo(dtype if zero_point is None else zero_point.dtype)
    steps = each(round, values / y_scale) + whole(zero_point)
    return np.asarray(np.clip(steps, limits.min, limits.max)).astype(limits.dtype)


def in_floats(definition):
    """A float oracle, for what ONNX Runtime has no kernel for."""

    def exact(value):
        is_real = value is not None and np.asarray(value).dtype.kind == "f"
        return rationals(value) if is_real else value

    def oracle(*inputs, **attributes):
        result = np.asarray(definition(*map(exact, inputs), **attributes))
        return result.astype(float) if result.dtype == object else result

    return oracle
