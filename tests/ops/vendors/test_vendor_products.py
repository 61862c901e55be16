"""The Gelus, and products of reals with what ONNX Runtime fuses into them."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import strategies as st

import fixtensor as ft
from support import mpfr
from support.operators import Case, Weights, any_reals, reals, shapes, sizes, table
from support.oracle import HALF, rationals
from support.vendors import ROOMY_FORMATS, in_format, maybe, microsoft, or_zero, run_node
from support.windows import correlated

QUICK_ALPHA = Fraction(float(np.float32(1.702)))


def biased(draw):
    x = draw(reals(shapes(1, 3, 1)))
    return Case(x, Weights(draw(reals(x.shape[-1:]))))


def perhaps_biased(draw):
    case = biased(draw)
    return Case(*case.inputs[: draw(sizes(1, 2))])


def quick(draw):
    return Case(draw(reals()), alpha=maybe(draw, st.floats(-2, 2, width=32)))


def quick_gelu(x, alpha=QUICK_ALPHA):
    return x * mpfr.values("sigmoid", alpha * x)


def turned(draw):
    n, k, m = (draw(sizes()) for _ in range(3))
    batch, inputs, attributes = draw(shapes(0, 2, 1, 3)), [], {}
    for name, shape in (("A", (n, k)), ("B", (k, m))):
        x = draw(reals((*batch, *shape)))
        if draw(st.booleans()):
            x, attributes[f"trans{name}"] = x.swapaxes(-1, -2), 1
        if batch and draw(st.booleans()):
            x, attributes[f"transBatch{name}"] = np.moveaxis(x, -2, 0), 1
        inputs.append(x)
    return Case(*inputs, alpha=maybe(draw, st.floats(-2, 2, width=32)), **attributes)


def turned_product(a, b, alpha=1, transA=0, transB=0, transBatchA=0, transBatchB=0):
    def matrices(x, is_transposed, has_rows_first):
        x = x.transpose(*range(1, x.ndim - 1), 0, -1) if has_rows_first else x
        return x.swapaxes(-1, -2) if is_transposed else x

    return alpha * matrices(a, transA, transBatchA) @ matrices(b, transB, transBatchB)


def below_zero(x, values):
    return np.where(x < 0, values, x)


ACTIVATIONS = {
    "Relu": lambda x, a, b: np.maximum(x, 0),
    "LeakyRelu": lambda x, a, b: below_zero(x, a * x),
    "Sigmoid": lambda x, a, b: mpfr.values("sigmoid", x),
    "Tanh": lambda x, a, b: mpfr.values("tanh", x),
    "HardSigmoid": lambda x, a, b: np.clip(a * x + b, 0, 1),
    "Celu": lambda x, a, b: below_zero(x, a * mpfr.values("expm1", x / a)),
    "Elu": lambda x, a, b: below_zero(x, a * mpfr.values("expm1", x)),
    "Selu": lambda x, a, b: b * below_zero(x, a * mpfr.values("expm1", x)),
    "Softplus": lambda x, a, b: mpfr.values("softplus", x),
    "Softsign": lambda x, a, b: x / (1 + abs(x)),
    "ThresholdedRelu": lambda x, a, b: np.where(x > a, x, 0),
    "Clip": lambda x, a, b: np.clip(x, a, b),
    "HardSwish": lambda x, a, b: x * np.clip(x / 6 + HALF, 0, 1),
}
AFTER_GEMM = list(ACTIVATIONS)[:-2]
AFTER_CONV = [*AFTER_GEMM[:5], "Clip", "HardSwish"]


def dense(activation):
    def cases(draw):
        n, k, m = (draw(sizes()) for _ in range(3))
        is_transposed, second = draw(sizes(0, 1)), "gamma" if activation == "Selu" else "beta"
        return Case(
            draw(reals((n, k), -2, 2)),
            Weights(draw(reals((m, k) if is_transposed else (k, m), -2, 2))),
            maybe(draw, reals((m,))),
            alpha=0.75,
            transB=is_transposed,
            activation=activation,
            **{"activation_alpha": 0.3, f"activation_{second}": 0.9},
        )

    return cases


def fused_gemm(a, b, c, alpha, transB, activation, activation_alpha, fmt, arithmetic, **second):
    y = in_format(alpha * a @ (b.T if transB else b) + or_zero(c), fmt, arithmetic)
    return ACTIVATIONS[activation](y, activation_alpha, *second.values())


def image(activation):
    def cases(draw):
        batch, channels, filters = (draw(sizes(1, 2)) for _ in range(3))
        count = {"LeakyRelu": 1, "Clip": 2, "HardSigmoid": 2}.get(activation, 0)
        return Case(
            draw(reals((batch, channels, 3, 3), -2, 2)),
            Weights(draw(reals((filters, channels, 2, 2), -1, 1))),
            maybe(draw, reals((filters,))),
            maybe(draw, reals((batch, filters, 2, 3))),
            pads=[0, 1, 0, 0],
            activation=activation,
            activation_params=[0.3, 0.9][:count] or None,
        )

    return cases


def fused_conv(x, w, b, z, pads, activation, fmt, arithmetic, activation_params=()):
    sums = correlated(x, w, pads=pads) + np.reshape(or_zero(b), (-1, 1, 1))
    y = in_format(sums, fmt, arithmetic) + or_zero(z)
    return ACTIVATIONS[activation](y, *[*activation_params, None, None][:2])


def points(draw, values=reals, gap=9):
    """ONNX Runtime's squares cancel in float32 unless a gap keeps the points apart."""
    n, k, m = (draw(sizes()) for _ in range(3))
    metric = draw(st.sampled_from(["euclidean", "sqeuclidean", None]))
    return Case(draw(values((n, k))), Weights(draw(values((m, k))) + gap), metric=metric)


def distances(a, b, metric="sqeuclidean"):
    squares = ((a[:, None] - b) ** 2).sum(-1)
    return mpfr.values("sqrt", squares) if metric == "euclidean" else squares


def any_of(make, activations):
    return lambda draw: make(draw(st.sampled_from(activations)))(draw)


ROOMY = {"bit_formats": ROOMY_FORMATS}
test_rows = table(
    microsoft("Gelu", reals().map(Case), units=0.5, bits=lambda x: mpfr.values("gelu", x)),
    microsoft("BiasGelu", biased, units=0.5, bits=lambda a, b: mpfr.values("gelu", a + b), **ROOMY),
    microsoft(
        "FastGelu",
        perhaps_biased,
        units=0.5,
        bits=lambda x, bias=0: mpfr.values("gelu_tanh", x + bias),
        **ROOMY,
    ),
    microsoft("QuickGelu", quick, units=0.5, bits=quick_gelu),
    microsoft("FusedMatMul", turned, units=0.5, bits=turned_product),
    microsoft("FusedGemm", any_of(dense, AFTER_GEMM), units=1.1, bits=fused_gemm, **ROOMY),
    microsoft("FusedConv", any_of(image, AFTER_CONV), units=1.3, bits=fused_conv, **ROOMY),
    microsoft(
        "CDist",
        points,
        units=0.5,
        bits=distances,
        bit_cases=lambda draw: points(draw, any_reals, gap=0),
    ),
)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_each_activation_takes_its_parameters(activation):
    x, a, b = np.array([[-3, -0.5, 0.25, 0.5, 2]]), Fraction(3, 8), Fraction(7, 8)
    named = {"activation_alpha": 0.375, "activation_beta": 0.875, "activation_gamma": 0.875}
    if activation in AFTER_GEMM:
        (y,) = run_node("FusedGemm", Case(x, np.eye(5), activation=activation, **named))
    else:
        listed = {"activation": activation, "activation_params": [0.375, 0.875]}
        (y,) = run_node("FusedConv", Case(x[None], np.ones((1, 1, 1)), **listed))
    expected = ACTIVATIONS[activation](rationals(x), a, b)
    assert y.raw.ravel().tolist() == [round(value * 2**16) for value in expected.flat]


@pytest.mark.parametrize(
    ("name", "case", "message"),
    [
        ("FusedGemm", Case(np.eye(2), np.eye(2), activation="ScaledTanh"), "choose one of Celu"),
        ("CDist", Case(np.eye(2), np.eye(2), metric="cosine"), "sqeuclidean, euclidean"),
        ("CDist", Case(np.eye(2), np.eye(3)), "rows of equal length"),
        ("FusedMatMul", Case(np.eye(2), None), "do not fit: missing"),
        ("FusedMatMul", Case(None, np.eye(2)), "its input a cannot be left out"),
        ("FusedMatMul", Case(np.eye(2), np.eye(2), transA=0.5), "'transA' must be of type int"),
        ("FusedMatMul", Case(np.eye(2), np.eye(2), beta=0.5), "unexpected keyword argument 'beta'"),
        ("FusedConv", Case(np.eye(2), np.eye(2), activation_params=["a"]), r"Sequence\[float\]"),
        ("MoE", Case(np.eye(2)), "lacks: com.microsoft.MoE"),
    ],
)
def test_bad_nodes(name, case, message):
    with pytest.raises(ft.FixtensorError, match=message):
        run_node(name, case)
