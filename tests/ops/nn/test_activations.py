import math
from fractions import Fraction
from functools import partial

import numpy as np
import pytest
from hypothesis import strategies as st

import fixtensor as ft
from support import mpfr
from support.operators import Case, Row, Weights, any_reals, reals, reference, shapes, table
from support.oracle import HALF, each

FORMS = st.sampled_from(["none", "tanh"])

# ONNX's defaults are float32.
SELU_ALPHA, SELU_GAMMA = 1.67326319217681884765625, 1.05070102214813232421875
FIFTH, HUNDREDTH = float(np.float32(0.2)), float(np.float32(0.01))


def optional(low, high):
    return st.none() | st.floats(low, high, width=32)


def single(values, **attributes):
    return st.builds(Case, values(), **attributes)


def gated(values, **attributes):
    return shapes().flatmap(lambda s: st.builds(Case, values(s), values(s), **attributes))


def prelu(draw):
    shape = draw(shapes())
    return Case(draw(reals(shape)), Weights(draw(reals(shape[draw(st.integers(0, 3)) :]))))


def gelu(x, approximate):
    if approximate == "tanh":
        return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2
    return x * (1 + np.vectorize(math.erf, otypes=[float])(x / math.sqrt(2))) / 2


def swish(x, alpha=1):
    return x / (1 + np.exp(-alpha * x))


def elu(x, alpha=1):
    return np.where(x < 0, alpha * np.expm1(x), x)


def selu(x, alpha=SELU_ALPHA, gamma=SELU_GAMMA):
    return gamma * elu(x, alpha)


def hard_sigmoid(x, alpha=FIFTH, beta=0.5):
    return np.clip(alpha * x + beta, 0, 1)


def exact_gelu(x, approximate):
    return mpfr.values("gelu_tanh" if approximate == "tanh" else "gelu", x)


def exact_swish(x, alpha=1):
    return x * mpfr.values("sigmoid", alpha * x)


def exact_elu(x, alpha=1):
    return np.where(x < 0, alpha * mpfr.values("expm1", x), x)


def exact_selu(x, alpha=Fraction(SELU_ALPHA), gamma=Fraction(SELU_GAMMA)):
    return gamma * exact_elu(x, alpha)


def exact_celu(x, alpha=1):
    return np.where(x < 0, alpha * mpfr.values("expm1", x / alpha), x)


def exact_hard_sigmoid(x, alpha=Fraction(FIFTH), beta=HALF):
    return np.clip(alpha * x + beta, 0, 1)


def leaky(x, alpha=Fraction(HUNDREDTH)):
    return np.where(x < 0, alpha * x, x)


def shrunk(x, bias=0, lambd=HALF):
    return each(lambda v: v + bias if v < -lambd else v - bias if v > lambd else 0, x)


def softsign(x):
    return x / (1 + abs(x))


def row(name, oracle, bits, inputs=single, units=0.5, **attributes):
    cases, bit_cases = inputs(reals, **attributes), inputs(any_reals, **attributes)
    return Row(name, cases, units=units, oracle=oracle, bits=bits, bit_cases=bit_cases)


ALPHA = optional(-2, 2)
test_rows = table(
    row("Softplus", reference, partial(mpfr.values, "softplus")),
    row("Softsign", softsign, softsign),
    row("Sigmoid", lambda x: 1 / (1 + np.exp(-x)), partial(mpfr.values, "sigmoid")),
    row("Mish", lambda x: x * np.tanh(np.logaddexp(0, x)), partial(mpfr.values, "mish")),
    row(
        "HardSwish",
        lambda x: x * hard_sigmoid(x, 1 / 6),
        lambda x: x * exact_hard_sigmoid(x, Fraction(1, 6)),
    ),
    row("Gelu", gelu, exact_gelu, approximate=FORMS),
    row("Swish", swish, exact_swish, alpha=ALPHA),
    row("Elu", elu, exact_elu, alpha=ALPHA),
    row("Selu", selu, exact_selu, alpha=ALPHA, gamma=ALPHA),
    row(
        "Celu",
        lambda x, alpha=1: np.fmax(0, x) + np.fmin(0, alpha * np.expm1(x / alpha)),
        exact_celu,
        alpha=optional(0.125, 3) | optional(-3, -1),
    ),
    row("HardSigmoid", hard_sigmoid, exact_hard_sigmoid, alpha=ALPHA, beta=ALPHA),
    row("LeakyRelu", reference, leaky, alpha=ALPHA),
    row("ThresholdedRelu", reference, lambda x, alpha=1: x * (x > alpha), units=0, alpha=ALPHA),
    row("Shrink", reference, shrunk, bias=ALPHA, lambd=optional(0, 2)),
    Row("PRelu", prelu, units=0.5, bits=leaky),
    row(
        "SwiGLU",
        lambda a, b, **k: swish(a, **k) * b,
        lambda a, b, **k: exact_swish(a, **k) * b,
        gated,
        alpha=ALPHA,
    ),
    row(
        "GeGLU",
        lambda a, b, **k: gelu(a, **k) * b,
        lambda a, b, **k: exact_gelu(a, **k) * b,
        gated,
        approximate=FORMS,
    ),
)


def test_bad_arguments():
    x = ft.Tensor([1, 2], ft.FP16x16)
    for call, message in [
        (lambda: ft.ops.gelu(x, approximate="fast"), "none, tanh"),
        (lambda: ft.ops.celu(x, alpha=0), "alpha, which is zero"),
        (lambda: ft.ops.elu(x, alpha=[1, 2]), "one number"),
        (lambda: ft.ops.swiglu(x, x[:1]), "same shape"),
        (lambda: ft.ops.prelu(x, x[:, None]), "does not fit"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
