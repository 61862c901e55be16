"""A function that is computed from polynomials has the correctly rounded value, or no witness."""

from fractions import Fraction

import mpmath
import numpy as np
import pytest

import fixtensor as ft
from fixtensor.fixedpoint.functions.by_name import FUNCTIONS
from fixtensor.proofs.circuits import gadgets
from fixtensor.proofs.circuits.functions import pieces
from fixtensor.proofs.circuits.functions.evaluation import Polynomials
from fixtensor.proofs.circuits.functions.smoothness import smoothness_of
from fixtensor.proofs.circuits.synthesis import Synthesis
from fixtensor.vectors import prime_field, prove_bounds
from support.constraints import proved_outputs
from support.graphs import parsed

pytestmark = pytest.mark.filterwarnings("ignore::fixtensor.FixtensorWarning")  # of the risks

BN254 = prime_field("bn254")
THIRD, HALF = Fraction(1, 3), Fraction(1, 2)


def logistic(z):
    return 1 / (1 + mpmath.exp(-z))


def real(number):
    return mpmath.mpf(number.numerator) / number.denominator


def softplus(z):
    return mpmath.log(1 + mpmath.exp(z))


NAMESAKES = """exp expm1 sinh cosh sin cos tan log log10 log1p asin acos atan asinh acosh atanh erf
tanh"""
ANALYTIC = {
    **{(name,): getattr(mpmath, name) for name in NAMESAKES.split()},
    ("exp2",): lambda z: 2**z,
    ("log2",): lambda z: mpmath.log(z, 2),
    ("weight",): lambda z: mpmath.exp(-z),
    ("sigmoid",): logistic,
    ("softplus",): softplus,
    ("mish",): lambda z: z * mpmath.tanh(softplus(z)),
    ("gelu",): lambda z: z * (1 + mpmath.erf(z / mpmath.sqrt(2))) / 2,
    ("gelu_tanh",): lambda z: (
        z * logistic(mpmath.sqrt(8 / mpmath.pi) * (z + mpmath.mpf("0.044715") * z**3))
    ),
    ("swish", Fraction(-2)): lambda z: z * logistic(-2 * z),
    ("exponential_unit", 1, Fraction(3), THIRD): lambda z: 3 * mpmath.expm1(z / 3),
    ("power_by", -THIRD): lambda z: z ** real(-THIRD),
    ("power_by", Fraction(11)): lambda z: z**11,
    ("power_of", THIRD): lambda z: real(THIRD) ** z,
}


def test_every_function_is_covered():
    assert {name for name, *_ in ANALYTIC} >= FUNCTIONS.keys()


@pytest.mark.parametrize("key", ANALYTIC, ids=lambda key: key[0])
@mpmath.workprec(200)
def test_each_disc_holds_no_pole_and_no_larger_value(key):
    """A pole or a cut within the circle would keep its mean from the value at the centre."""
    function, disc = ANALYTIC[key], smoothness_of(key[0], key[1:]).disc
    for centre in map(Fraction, ["-20", "-3", "-0.9", "-0.01", "0.3", "1.5", "4.5", "20"]):
        radius, bits = disc(centre)
        if radius > 0 and not mpmath.im(function(real(centre))):
            circle = [real(Fraction(radius)) * turn for turn in mpmath.unitroots(48)]
            assert max(abs(function(real(centre) + z)) for z in circle) <= mpmath.mpf(2) ** bits
            mean = mpmath.fsum(function(real(centre) + z * 0.7) for z in circle) / 48
            assert abs(mean - function(real(centre))) < 1e-5 * mpmath.mpf(2) ** bits


def session_of(body, dtype, rounding="half_even", **numbers):
    body = body if "y =" in body else f"y = {body}(x)"
    constants = ", ".join(f"float {name} = {{{x}}}" for name, x in {"k": 0, **numbers}.items())
    with ft.arithmetic(rounding=rounding):
        return ft.Session(
            parsed(f"g (float[n] x) => (float[n] y) <{constants}> {{ {body} }}", 24), dtype
        )


@pytest.fixture
def plans(monkeypatch):
    """Those that circuits are written from, in order."""
    written, write = [], Polynomials.write

    def noted(plan, make, *others):
        written.extend([plan] * bool(make.blocks[-1].place))
        return write(plan, make, *others)

    monkeypatch.setattr(Polynomials, "write", noted)
    return written


def found(session, low, high, x):
    netlist, constraints = Synthesis(session, (low, high), {"x": x.shape}).netlist(BN254)
    outputs = proved_outputs(netlist, {"x": x.raw}, BN254.prime)
    each = (sum(constraints.values()) - constraints["inputs"]) / x.size
    return outputs and outputs["y"].tolist(), each


def awkward(session, low, high):
    """The ends, whole numbers, and distances of every size from 0 and from 1."""
    unit = Fraction(1, 2**session.dtype.frac_bits)
    sizes = [*range(4), *(int(1.6**n) for n in range(3, 110, 4))]
    points = [at + sign * size * unit for size in sizes for sign in (1, -1) for at in (0, 1)]
    points += [low, high, *range(-14, 15), *np.random.default_rng(0).uniform(-12, 12, 20)]
    return ft.Tensor(sorted({Fraction(x) for x in points if low <= x <= high}), session.dtype)


@pytest.mark.parametrize("rounding", ["half_even", "floor"])
@pytest.mark.parametrize(
    ("function", "low", "high"),
    [
        ("Exp", -65535, 11),
        *((name, -65535, 65535) for name in ("Sigmoid", "Tanh", "Gelu")),
        ("Log", 2**-16, 65535),
    ],
)
def test_the_common_functions_take_400_constraints_on_all_of_fp16x16(function, low, high, rounding):
    session = session_of(function, ft.FP16x16, rounding)
    x = awkward(session, low, high)
    results, each = found(session, low, high, x)
    assert results == session.run(None, {"x": x})[0].raw.tolist()
    assert each <= 400


OTHERS = [
    *((name, -9, 9) for name in ("Sin", "Cos", "Sinh", "Cosh")),
    *((name, -300, 300) for name in ("Atan", "Asinh", "Erf", "Softplus", "Mish", "Elu", "Selu")),
    *((name, -300, 300) for name in ("Celu<alpha = 3.0>", "Swish<alpha = -2.0>")),
    *(('Gelu<approximate = "tanh">', -300, 300), ("Asin", -1, 1), ("Acos", -1, 1)),
    *(("Acosh", 1, 50), ("Atanh", -0.999, 0.999), ("Tan", -2, 1)),
]


@pytest.mark.parametrize(("function", "low", "high"), OTHERS)
def test_the_others(function, low, high, plans):
    rounding = ["trunc", "floor", "half_even"][len(function) % 3]
    session = session_of(function, "f14w30", rounding)
    x = awkward(session, low, high)
    assert found(session, low, high, x)[0] == session.run(None, {"x": x})[0].raw.tolist()
    assert plans


@pytest.mark.parametrize(
    ("function", "rounding"), [("Tanh", "trunc"), ("Sigmoid", "floor"), ("Gelu", "half_even")]
)
def test_a_fine_format_beside_tangents_and_asymptotes(function, rounding):
    session = session_of(function, "f44w60", rounding)
    x = awkward(session, -200, 200)
    assert found(session, -200, 200, x)[0] == session.run(None, {"x": x})[0].raw.tolist()


def test_products_that_a_field_cannot_hold_are_taken_in_halves(plans):
    session = session_of("Exp", "f112w116")
    x = ft.Tensor([-0.5, -0.3, -1e-9, 0, 0.1], session.dtype)
    assert found(session, -0.5, 0.125, x)[0] == session.run(None, {"x": x})[0].raw.tolist()
    assert plans[0].horner.split


def test_a_small_field(plans):
    session, field = session_of("Gelu", "f11w19"), prime_field("goldilocks")
    x = ft.Tensor.from_raw(np.arange(-204, 205), session.dtype)
    with ft.limits(table_rows=8):
        netlist, _ = Synthesis(session, (-0.1, 0.1), {"x": x.shape}).netlist(field)
    outputs = proved_outputs(netlist, {"x": x.raw}, field.prime)
    assert plans and outputs["y"].tolist() == session.run(None, {"x": x})[0].raw.tolist()


@pytest.mark.parametrize(
    ("gate", "rounding"),
    [("GeGLU", "half_even"), ("GeGLU", "floor"), ("SwiGLU<alpha = 0.0>", "half_up")],
)
def test_a_gated_unit_at_zeros_and_beside_its_asymptotes(gate, rounding):
    model = parsed(f"g (float[n] a, float[n] b) => (float[n] y) {{ y = {gate}(a, b) }}", 29)
    session, unit = ft.Session(model, ft.FP16x16, ft.Arithmetic(rounding=rounding)), 2**-16
    grid = np.meshgrid([-40, -0.75, -unit, 0, 3 * unit, 1.3, 30 + unit], [-3, -0.5, 0, unit, 1])
    feed = {name: ft.Tensor(x.ravel(), ft.FP16x16) for name, x in zip("ab", grid, strict=True)}
    shapes = {name: x.shape for name, x in feed.items()}
    netlist, _ = Synthesis(session, {"a": (-40, 40), "b": (-3, 1)}, shapes).netlist(BN254)
    outputs = proved_outputs(netlist, {name: x.raw for name, x in feed.items()}, BN254.prime)
    assert outputs["y"].tolist() == session.run(None, feed)[0].raw.tolist()


def test_selu_at_its_ties():
    session = session_of("Selu<gamma = 1.5>", ft.FP16x16)
    x = ft.Tensor.from_raw([-9, 1, 3, 5, 7], ft.FP16x16)
    assert found(session, -9, 9, x)[0][1:] == [2, 4, 8, 10]


@pytest.mark.parametrize("dtype", ["FP16x16", "auto"])
@pytest.mark.parametrize("function", ["Softmax", "LogSoftmax"])
def test_a_softmax_has_the_sessions_bits(function, dtype):
    session = session_of(function, dtype)
    netlist, _ = Synthesis(session, (-100, 100), {"x": [4]}).netlist(BN254)
    for reach in [0, *np.geomspace(1e-9, 100, 10)]:
        x = ft.Tensor(np.random.default_rng(0).uniform(-reach, reach, 4), netlist.formats["x"])
        outputs = proved_outputs(netlist, {"x": x.raw}, BN254.prime)
        assert outputs["y"].tolist() == session.run(None, {"x": x})[0].raw.tolist()


@pytest.mark.parametrize(
    ("function", "dtype", "low", "high"),
    [
        ("Exp", "FP16x16", -20, 11),
        ("Log", "FP16x16", 2**-16, 65535),
        ("Gelu", "FP32x32", -5, 5),
        ("Tanh", "f112w116", -0.5, 0.5),
    ],
)
@mpmath.workprec(500)
def test_a_polynomial_is_within_its_stated_error(function, dtype, low, high, plans):
    session = session_of(function, dtype)
    Synthesis(session, (low, high), {"x": [1]}).netlist(BN254)
    (plan,), one = plans, 2**session.dtype.frac_bits
    assert 2 * plan.error << 40 <= 1 << plan.horner.scales[0]
    ends = np.random.default_rng(0).uniform(max(low, -11), high, 300)
    for x in (int(end * one) for end in ends):
        exact = ANALYTIC[function.lower(),](mpmath.mpf(x) / one) * one * 2 ** plan.horner.scales[0]
        assert abs(plan.value_at(x) - exact) < plan.error


@pytest.mark.parametrize(
    ("function", "rounding"), [("Gelu", "floor"), ("Gelu", "trunc"), ("Sigmoid", "half_even")]
)
@mpmath.workprec(200)
def test_with_few_guard_bits_each_argument_has_its_result_or_none(
    monkeypatch, plans, function, rounding
):
    monkeypatch.setattr(pieces, "GUARD_BITS", 5)
    session, arguments = session_of(function, "f9w16", rounding), range(-6 << 9, 6 << 9, 3)
    with ft.limits(table_rows=256):
        netlist, _ = Synthesis(session, (-6, 6), {"x": [1]}).netlist(BN254)
    rounded = {"floor": mpmath.floor, "trunc": int, "half_even": mpmath.nint}[rounding]
    exact = ANALYTIC[function.lower(),]
    wanted = {x: int(rounded(exact(mpmath.mpf(x) / 512) * 512)) for x in arguments}
    results = {x: plans[0].result_at(x) for x in arguments}
    assert all(results[x] in (None, wanted[x]) for x in arguments)
    undecided = [x for x in arguments if results[x] is None]
    assert 0 < len(undecided) < len(arguments) / 20

    def proved(x):
        outputs = proved_outputs(netlist, {"x": np.array([x])}, BN254.prime)
        return outputs and outputs["y"].item()

    assert all(proved(x) == results[x] for x in [*undecided, *arguments[::50]])

    # With no margin, some of those get a wrong result.
    statements = netlist.blocks[1].statements
    (place,) = (n for n, x in enumerate(statements) if gadgets.CLEAR_FLOOR in x[:1])
    total, margin = statements[place].reads
    statements[place] = statements[place]._replace(reads=(total, margin * 0))
    assert any(proved(x) != wanted[x] for x in undecided)


def test_an_overflow_or_a_domain_that_is_not_proved_is_checked():
    for function, inside, outside in ("Exp", 11, 12), ("Log", 3, 0):
        session = session_of(function, ft.FP16x16)
        x = ft.Tensor([inside], ft.FP16x16)
        assert found(session, -20, 20, x)[0] == session.run(None, {"x": x})[0].raw.tolist()
        assert found(session, -20, 20, ft.Tensor([outside], ft.FP16x16))[0] is None


@pytest.mark.parametrize(
    ("body", "k", "low", "high", "rounding"),
    [
        ("y = Pow(x, k)", 0.25, 0, 100, "floor"),
        ("y = Pow(x, k)", -1.3, 0.25, 8, "half_up"),
        ("y = Pow(x, k)", 17, -1.5, 1.5, "half_even"),
        ("y = Pow(x, k)", 10, -2, 2, "trunc"),
        ("y = Pow(x, k)", -9, -14, -0.5, "floor"),
        ("y = Pow(k, x)", 4, -14, 7, "floor"),
        ("y = Pow(k, x)", 0.3, -3, 30, "half_away"),
    ],
)
def test_a_power_with_one_constant(body, k, low, high, rounding):
    session = session_of(body, ft.FP16x16, rounding, k=k)
    exact = [x for x in (1 / 16, 0.5, -0.5, 81, 1.5**4) if low <= x <= high]
    x = ft.ops.concat(awkward(session, low, high), ft.Tensor(exact, ft.FP16x16), axis=0)
    (y,), bounds = session.run(None, {"x": x}), prove_bounds(session, (low, high))
    assert found(session, low, high, x)[0] == y.raw.tolist()
    assert bounds.is_safe and bounds.values["y"][:2] == (y.raw.min(), y.raw.max())


@pytest.mark.parametrize(
    ("body", "low", "high"),
    [("y = Pow(x, x)", 0, 5), ("n = Floor(x)  e = Abs(n)  y = Pow(x, e)", -4, 4)],
)
def test_a_power_of_two_values(body, low, high):
    session = session_of(body, "f10w24")
    x = awkward(session, low, high)
    (y,), reach = session.run(None, {"x": x}), prove_bounds(session, (low, high)).values["y"]
    assert found(session, low, high, x)[0] == y.raw.tolist()
    assert reach.low <= y.raw.min() and y.raw.max() <= reach.high
    with pytest.raises(ft.errors.UnsupportedError, match="round to nearest"):
        found(session_of(body, "f10w24", "floor"), low, high, x)
