"""What a proof of ranges answers, and how tight it is."""

import itertools
import json
import re
from dataclasses import replace

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import fixtensor as ft
from fixtensor.vectors import export, prove_bounds
from support.circuits import read_json
from support.cli import DIGITS, SAMPLES, fixtensor
from support.graphs import parsed
from support.small_graphs import SCALED_BOX, forest, scaled_forest

pytestmark = pytest.mark.filterwarnings("ignore::fixtensor.FixtensorWarning")  # of coarse formats


MIXED = ft.Formats(
    "f20w40", {"conv": "f18w30", "classify": "f14w40"}, {"image": "f4w8"}, weight_bits={"conv": 16}
)


def session_of(body, constants="", shape="[n, 4]", dtype="f8w16", **options):
    model = parsed(f"g (float{shape} x) => (float[] y) {constants} {{ {body} }}")
    return ft.Session(model, dtype, **options)


def ends(bounds, name="y"):
    value = bounds.values[name]
    return value.low / value.scale, value.high / value.scale


@pytest.mark.parametrize("dtype", ["auto", "FP16x16", MIXED], ids=str)
def test_the_demos_logits_lie_within_sixty(dtype):
    bounds = prove_bounds(ft.Session(DIGITS, dtype), (0, 1))
    assert ends(bounds, "logits") == pytest.approx((-59.99, 48.67), abs=0.01)  # as qonnx finds
    assert bounds.is_safe


def test_a_dense_layers_ends_are_reached_at_corners():
    weights = "<float[4, 2] w = {0.3, -1.7, 2.2, 0.1, -0.9, 0.6, 1.1, -0.4}>"
    session = session_of("y = MatMul(x, w)", weights)
    low, high = [-1, 0, 2, -3], [1, 0.5, 3, -1]
    corners = np.array(list(itertools.product(*zip(low, high, strict=True))))
    (y,) = session.run(None, {"x": corners})
    assert prove_bounds(session, {"x": (low, high)}).values["y"][:2] == (y.raw.min(), y.raw.max())


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y = Softmax(x)", (0, 1)),
        ("y = LeakyRelu<alpha = 0.125>(x)", (-1.25, 10)),
        ("y = Mul(x, x)", (0, 100)),
        ("y = ReduceL2(x)", (0, 20)),
        ("y = LayerNormalization(x, one)", (-2, 2)),
    ],
)
def test_what_a_recipe_guarantees(body, expected):
    bounds = prove_bounds(session_of(body, "<float[4] one = {1, 1, 1, 1}>"), (-10, 10))
    assert (ends(bounds), bounds.risks) == (expected, ())


def test_attention_mixes_its_values():
    session = session_of("p = Softmax(x) y = MatMul(p, x)", shape="[4, 4]")
    assert ends(prove_bounds(session, (-10, 10))) == (-10 * 258 / 256, 10 * 258 / 256)


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
def test_trees_are_bounded_by_the_leaves_that_the_box_reaches(aggregate):
    modes = "LEQ", "LT", "GTE", "GT", "EQ", "NEQ"
    model = forest("Regressor", modes=modes, aggregate_function=aggregate)
    session = ft.Session(model, "f8w16")
    rows = np.random.default_rng(0).integers(-8, 8, (200, 3)) / 4
    (y,) = session.run(None, {"x": rows})
    low, high = ends(prove_bounds(session, (-2, 2)))
    assert -4 < low <= y.numpy().min() and y.numpy().max() <= high < 4
    points = prove_bounds(session, (rows[:1], rows[:1]))
    assert points.values["y"][:2] == (y.raw[0].min(), y.raw[0].max())


def test_labels_that_are_text_are_bounded_by_their_positions():
    model = forest("Classifier", targets=3, classlabels_strings=["a", "b", "c"])
    assert ends(prove_bounds(ft.Session(model), (-2, 2)), "label") == (0, 2)


@pytest.mark.parametrize(
    ("body", "ranges", "kind"),
    [
        ("y = Reciprocal(x)", (-1, 1), "zero divisor"),
        ("y = Reciprocal(x)", (0.5, 1), None),
        ("y = Sqrt(x)", (-1, 1), "domain"),
        ("y = Exp(x)", (0, 6), "overflow"),
        ("y = Exp(x)", (0, 5), None),
        ("y = Tan(x)", (0, 1), None),
        ("y = Tan(x)", (1, 2), "overflow"),
        ("y = Tan(x)", (0, 4), "overflow"),
        ("y = NonZero(x)", (0, 1), "unbounded"),
        ("i = Cast<to = 7>(x) y = Gather<axis = 1>(x, i)", (0, 4), "index"),
        ("i = Cast<to = 7>(x) y = Gather<axis = 1>(x, i)", (0, 3.5), None),
    ],
)
def test_the_first_risk_names_its_node(body, ranges, kind):
    risks = prove_bounds(session_of(body), ranges).risks
    assert (risks[0].kind if risks else None) == kind
    assert not risks or re.findall(r"y = (\w+)", body)[0] in risks[0].place


@pytest.mark.parametrize("dtype", ["f8w10", "f8w32"])
@pytest.mark.parametrize("overflow", ["error", "saturate"])
def test_the_narrowest_format_is_safe_and_the_next_is_not(dtype, overflow):
    with ft.arithmetic(overflow=overflow):
        narrowest = prove_bounds(ft.Session(DIGITS, dtype), (0, 1)).narrowest_format
    assert narrowest is ft.fixed_format(8, 14)
    assert not prove_bounds(ft.Session(DIGITS, "f8w13"), (0, 1)).is_safe


def test_each_value_has_the_format_that_a_run_gives_it():
    session = ft.Session(DIGITS, MIXED)
    bounds, names = prove_bounds(session, (0, 1)), ["maps", "active", "logits"]
    for name, y in zip(names, session.run(names, {"image": np.load(SAMPLES)}), strict=True):
        low, high, scale = bounds.values[name]
        assert (bounds.formats[name], scale) == (y.dtype, 2**y.dtype.frac_bits)
        assert low <= y.raw.min() and y.raw.max() <= high
    assert bounds.values["image"] == (0, 16, 16)


@pytest.mark.parametrize(
    ("narrowed", "place"),
    [
        ({"nodes": {"relu": "f20w22"}}, "node 'relu' (Relu)"),
        ({"nodes": {"classify": "f14w19"}}, "node 'classify' (Gemm)"),
        ({"inputs": {"image": "f4w4"}}, "input 'image'"),
    ],
)
def test_one_narrow_format_is_found_and_the_advice_mends_it(narrowed, place):
    bounds = prove_bounds(ft.Session(DIGITS, replace(MIXED, **narrowed)), (0, 1))
    assert [risk[:2] for risk in bounds.risks] == [(place, "overflow")]
    assert prove_bounds(ft.Session(DIGITS, bounds.narrowest_format), (0, 1)).is_safe


def test_the_narrowest_formats_keep_the_bits_and_no_node_has_one_to_spare():
    session, feed = ft.Session(DIGITS, MIXED), {"image": np.load(SAMPLES)}
    narrowest = prove_bounds(session, (0, 1)).narrowest_format
    (wanted,), (got,) = session.run(None, feed), ft.Session(DIGITS, narrowest).run(None, feed)
    assert got.raw.tolist() == wanted.raw.tolist()
    assert len(narrowest.nodes) == 5
    for name, fixed in narrowest.nodes.items():
        less = {name: ft.fixed_format(fixed.frac_bits, fixed.magnitude_bits - 1)}
        smaller = replace(narrowest, nodes=narrowest.nodes | less)
        assert not prove_bounds(ft.Session(DIGITS, smaller), (0, 1)).is_safe


def test_the_advice_for_a_box_that_the_default_cannot_hold_gives_the_floats():
    session, feed = ft.Session(DIGITS), {"image": np.load(SAMPLES) * np.float32(1e19)}
    bounds = prove_bounds(session, (0, 1e19))
    assert not bounds.is_safe
    (got,) = ft.Session(DIGITS, bounds.narrowest_format).run(None, feed)
    (wanted,) = ReferenceEvaluator(str(DIGITS)).run(None, feed)
    assert abs(got.numpy() - wanted).max() <= 1e-3 * abs(wanted).max()


def test_a_fine_input_and_a_wide_result_may_need_more_than_128_bits_together():
    formats = ft.Formats("f8w16", inputs={"x": "f100w104"})
    session = session_of(
        "e = Mul(x, k) y = Mul(e, e)",
        "<float k = {1e12}>",
        dtype=replace(formats, exact_factors=True),
    )
    bounds = prove_bounds(session, (0, 1))
    assert not bounds.is_safe
    advised = session_of(
        "e = Mul(x, k) y = Mul(e, e)", "<float k = {1e12}>", dtype=bounds.narrowest_format
    )
    shape = [1 if isinstance(n, str) else n for n in advised.get_inputs()[0].shape]
    (y,) = advised.run(None, {"x": np.ones(shape)})
    assert y.numpy() == pytest.approx(1e24, rel=1e-6)


def test_rounding_as_floats_does_not_loosen_a_range():
    bounds = prove_bounds(ft.Session(scaled_forest()), tuple(SCALED_BOX))
    assert bounds.is_safe
    assert ends(bounds, "scaled") == pytest.approx((-2, 2), abs=1e-4)


def test_the_command_names_each_format_and_writes_the_narrowest(tmp_path):
    MIXED.save(given := tmp_path / "given.json")
    box, found = ("--range", 0, 1), tmp_path / "found.json"
    lines = fixtensor("bounds", DIGITS, *box, "--dtype", given).stdout.splitlines()
    assert [line.split()[3] for line in lines[1:4]] == ["f4w8", "f18w30", "f20w40"]
    assert "overflow: impossible" in lines
    for options in (), ("--dtype", "FP16x16"):
        printed = fixtensor("bounds", DIGITS, *box, *options, "--json", "--narrowest", found)
        named = json.loads(printed.stdout)["narrowest_format"]
        assert read_json(found) == ({"base": named} if options else named)
        fixtensor("bounds", DIGITS, *box, "--dtype", found)
    fixtensor("bounds", DIGITS, *box, "--narrowest", tmp_path / "found.txt", status=2)


def test_a_box_beyond_the_format_is_an_overflow_of_its_input():
    bounds = prove_bounds(session_of("y = Relu(x)"), (0, 1000))
    assert bounds.risks[0][:2] == ("input 'x'", "overflow")
    assert bounds.narrowest_format is ft.fixed_format(8, 18)


@pytest.mark.parametrize(
    ("ranges", "shapes", "words"),
    [
        ((0, 1), None, "leaves its shape open"),
        ((0, 1), {"x": [1, 2, 5]}, "expects shape"),
        ((1, 0), {"x": [1, 2, 4]}, "low end first"),
        ((0, np.inf), {"x": [1, 2, 4]}, "finite ends"),
        ((0, [1, 2, 3]), {"x": [1, 2, 4]}, "does not broadcast"),
        ({"z": (0, 1)}, None, "no input 'z'"),
        ({}, None, "has no range"),
        (1, {"x": [1, 2, 4]}, "is a pair"),
    ],
)
def test_a_bad_box_is_refused(ranges, shapes, words):
    with pytest.raises(ft.FixtensorError, match=words):
        prove_bounds(session_of("y = Relu(x)", shape="[n, m, 4]"), ranges, shapes=shapes)


def test_the_command_exits_1_and_names_the_first_node(tmp_path):
    command = "bounds", DIGITS, "--dtype", "FP16x16"
    printed = fixtensor(*command, "--range", 0, 1, "--field", "babybear", status=1)
    assert "node 'conv' (Conv): an accumulator of 35 bits" in printed.stderr
    (tmp_path / "box.json").write_text('{"image": {"low": -0.5, "high": [1, 1, 1, 1, 1, 1, 1, 2]}}')
    printed = fixtensor(*command, "--ranges", tmp_path / "box.json", "--json")
    image = json.loads(printed.stdout)["values"]["image"]
    assert image == {"low": "-32768", "high": "131072", "scale": "65536"}
    (tmp_path / "box.json").write_text('{"image": [[0, 1], [0, 5]]}')  # or is it a pair for each?
    fixtensor("bounds", DIGITS, "--ranges", tmp_path / "box.json", status=2)
    assert "--range LOW HIGH" in fixtensor("bounds", DIGITS, status=2).stderr


def test_a_folders_widths_say_whether_they_are_proved(tmp_path):
    for kind, bits, box in [("observed", 20, []), ("proved", 22, ["--range", 0, 1])]:
        options = "--dtype", "FP16x16", "--target", "circom", *box
        fixtensor("vectors", DIGITS, SAMPLES, "-o", tmp_path / kind, *options)
        last = read_json(tmp_path / kind / "widths.json")[-1]
        assert (last["kind"], last["value_bits"]) == (kind, bits)
    with pytest.raises(ft.FixtensorError, match="outside its range"):
        export(ft.Session(DIGITS), {"image": np.load(SAMPLES)}, tmp_path / "v", ranges=(0, 0.5))


@pytest.mark.parametrize(
    ("declared", "dtype", "low"),
    [
        ("float", "FP16x16", np.finfo(np.float32).min),
        ("float16", "FP16x16", -65500),
        ("float16", "FP32x32", -70000),
    ],
)
def test_a_box_that_reaches_minus_infinity_is_refused(declared, dtype, low):
    session = ft.Session(parsed(f"g ({declared}[2] x) => (y) {{ y = Sub(x, x) }}"), dtype)
    with pytest.raises(ValueError, match="stands for minus infinity"):
        ft.vectors.prove_bounds(session, ([0, low], 0))


def test_sizes_may_be_computed_in_floats(tmp_path):
    body = "s = Shape(x)  f = Cast<to=1>(s)  h = Mul(f, k)  i = Cast<to=7>(h)  y = Reshape(x, i)"
    session = session_of(body, "<float[2] k = {2, 0.5}>")
    bounds = prove_bounds(session, (-1, 3))
    assert bounds.is_safe
    assert (ends(bounds), ends(bounds, "i")) == ((-1, 3), (2, 2))
    assert ft.vectors.write_circuit(session, (-1, 3), tmp_path).files[0].is_file()


def test_inputs_that_auto_may_refuse_as_floats_are_named():
    model = parsed("g (float[4] x) => (float[4] y) { y = Identity(x) }")
    session, tiny = ft.Session(model), np.full(4, 1e-12)
    with pytest.raises(ValueError, match="so small"):
        session.run(None, {"x": tiny})
    bounds = prove_bounds(session, (0, 1))
    assert bounds.is_safe and bounds.guarded_inputs == ("x",)
    session.run(None, {"x": ft.Tensor(tiny, bounds.formats["x"])})
    assert prove_bounds(session, ([0, 0, 0, 0.5], 1)).guarded_inputs == ()
    assert prove_bounds(ft.Session(model, ft.FP16x16), (0, 1)).guarded_inputs == ()


def test_an_empty_cache_is_covered():
    model = parsed("""g (float[1, p] past, float[1, 1] x) => (float[1, n] y)
        { both = Concat<axis = 1>(past, x)  y = Neg(both) }""")
    bounds = prove_bounds(ft.Session(model), {"past": (5, 9), "x": (1, 2)}, shapes={"past": [1, 0]})
    assert bounds.is_safe and bounds.values["y"].decimals() == ("-2", "-1")
