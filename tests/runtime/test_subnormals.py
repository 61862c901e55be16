"""No result changes on a thread that flushes subnormal floats to zero."""

import ctypes
import json
import math
import pickle
import platform
import sys
from contextlib import contextmanager
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import fixtensor as ft
from fixtensor import ops, receipts, vectors
from fixtensor.fixedpoint.float_modes import is_default_float_mode
from support.cli import fixtensor
from support.graphs import stump, with_constants

pytestmark = [
    pytest.mark.skipif(
        (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="they set x86's MXCSR"
    ),
    pytest.mark.filterwarnings("ignore::fixtensor.FixtensorWarning"),
]

FLUSH_RESULTS, FLUSH_OPERANDS = 0x8000, 0x40
# All are made here, before any flushing. Each is the negative float that is nearest to zero.
DOUBLE, SINGLE = -5e-324, -(2.0**-149)
SINGLES, DOUBLES = np.float32([SINGLE, 0]), np.array([DOUBLE, 0])
TINY = {
    "float": [DOUBLE, 0.0],
    "float and int": [DOUBLE, 0],
    "float64": DOUBLES,
    "float32": SINGLES,
    "float32 scalars": list(SINGLES),
    "float32 rows": [SINGLES],
    "float32 beside a large one": np.float32([SINGLE, 0, 1000]),
    "float64 beside infinity": np.array([DOUBLE, 0, math.inf]),
    "float16": np.float16([-(2.0**-24), 0]),
    "bfloat16": np.array([-(2.0**-133), 0], ml_dtypes.bfloat16),
}


@pytest.fixture(params=[FLUSH_RESULTS, FLUSH_OPERANDS, FLUSH_RESULTS | FLUSH_OPERANDS], ids=hex)
def flushing(request):
    @contextmanager
    def mode():
        library, before = ctypes.CDLL(None), (ctypes.c_uint32 * 8)()
        library.fegetenv(before)
        library.fesetenv((ctypes.c_uint32 * 8)(*before[:7], before[7] | request.param))
        try:
            assert not is_default_float_mode()
            yield
            assert not is_default_float_mode(), "the thread has lost its own mode"
        finally:
            library.fesetenv(before)

    return mode


def first_two(tensor):
    return tensor.raw.ravel()[:2].tolist()


@pytest.mark.parametrize("kind", TINY)
def test_a_subnormal_is_converted_at_its_value(kind, flushing):
    with flushing(), ft.arithmetic(conversion="floor"):
        assert first_two(ft.Tensor(TINY[kind], ft.FP16x16)) == [-1, 0]
        for whole in (bool, np.int32):
            with pytest.raises(ft.FixtensorError):
                ft.Tensor(TINY[kind], whole)


@pytest.mark.parametrize("tiny", [DOUBLE, SINGLES[0], DOUBLES[0]])
def test_a_subnormal_is_an_operand_at_its_value(tiny, flushing):
    zero, one = ft.zeros(1, ft.FP16x16), ft.ones(1, ft.FP16x16)
    with flushing(), ft.arithmetic("floor", conversion="floor"):
        assert (zero > tiny).tolist() == [True]
        assert (one * tiny).raw.tolist() == [-1]
        assert (zero + tiny).raw.tolist() == [-1]


@pytest.mark.parametrize("tiny", [DOUBLE, SINGLES[0]])
def test_scalars_and_parameters(tiny, flushing):
    with flushing(), ft.arithmetic("floor", conversion="floor"):
        assert ft.FP16x16(tiny).raw == (ft.FP16x16(1) * tiny).raw == -1
        assert ft.FP16x16(0) > tiny
        assert ft.Complex64(tiny, 0).real.raw < 0
        assert (ft.Tensor([0], np.int8) > tiny).tolist() == [True]
        assert ops.hard_sigmoid(ft.ones(1, ft.FP16x16), alpha=tiny).raw.tolist() == [32767]


def model(nodes, **constants):
    text = f"g (float[1, 1] x) => (float[1, 1] y) {{ {nodes} }}"
    return with_constants(text, **constants).SerializeToString()


def tree():
    made = with_constants(f"g (float[1, 1] x) => (float[1, 1] y) {{ {stump('x', 1)} }}")
    (thresholds,) = [a for a in made.graph.node[0].attribute if a.name == "nodes_values"]
    thresholds.floats[0] = SINGLE
    return made.SerializeToString()


def leaky():
    made = with_constants("g (float[1, 1] x) => (float[1, 1] y) { y = LeakyRelu<alpha = 1.0>(x) }")
    made.graph.node[0].attribute[0].f = -SINGLE
    return made.SerializeToString()


ZERO, UNIT = np.float32([[0]]), Fraction(1, 2**16)
# A model, its input, and its result where everything rounds down.
MODELS = {
    "threshold": (tree(), ZERO, 20),
    "attribute": (leaky(), np.float32([[-1]]), -UNIT),
    "input": (model("y = Identity(x)"), SINGLES[:1, None], -UNIT),
    "input of doubles": (model("y = Identity(x)"), np.array([[SINGLE]]), -UNIT),
    "weight": (model("y = Add(x, w)", w=SINGLES[:1]), ZERO, -UNIT),
    "large weights": (
        model("s = ReduceMin(w)  y = Add(x, s)", w=np.resize(SINGLES, 2**20)),
        ZERO,
        -UNIT,
    ),
    "scale": (
        model("d = DequantizeLinear(q, s)  y = Add(x, d)", q=np.int8([1]), s=SINGLES[0]),
        ZERO,
        -UNIT,
    ),
    "index arithmetic": (
        model(
            """n = Size(x)  f = Cast<to = 1>(n)  p = Mul(f, w)  d = Floor(p)
            i = Cast<to = 7>(d)  g = Gather(table, i)  y = Add(x, g)""",
            w=SINGLES[:1],
            table=np.float32([5, 7]),
        ),
        ZERO,
        7,
    ),
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("inputs", ["direct", "declared"])
def test_a_model_is_loaded_and_run_with_its_subnormals(name, inputs, flushing):
    source, x, expected = MODELS[name]
    with ft.arithmetic("floor", conversion="floor", inputs=inputs):
        earlier = ft.Session(source, ft.FP16x16)
        with flushing():
            for session in (
                earlier,
                ft.Session(source, ft.FP16x16),
                pickle.loads(pickle.dumps(earlier)),
            ):
                assert session.run(None, {"x": x})[0].raw.item() == expected * 2**16


@pytest.mark.parametrize("name", [name for name in MODELS if name != "large weights"])
def test_receipts_and_folders_are_the_same(name, flushing, tmp_path):
    source, x, _ = MODELS[name]

    def made(folder):
        with ft.arithmetic("floor", conversion="floor"):
            session = ft.Session(source, ft.FP16x16)
        vectors.export(session, {"x": x}, folder, trace=True)
        return receipts.run(session, {"x": x}, nodes=True)[1].root, (
            folder / "SHA256SUMS"
        ).read_text()

    expected = made(tmp_path / "usual")
    with flushing():
        assert made(tmp_path / "flushed") == expected
        assert vectors.verify(tmp_path / "usual") == 1


def test_a_box_ends_at_its_subnormal(flushing):
    with ft.arithmetic(conversion="floor"):
        session = ft.Session(model("y = Sqrt(x)"), ft.FP16x16)
    with flushing():
        assert not vectors.prove_bounds(session, {"x": (SINGLES[:1], 1)}).is_safe
        assert vectors.prove_bounds(session, {"x": (0, 1)}).is_safe


@pytest.mark.parametrize("file", ["x.csv", "x.json", "x.npy"])
def test_the_command_reads_subnormals(file, flushing, tmp_path):
    (tmp_path / "m.onnx").write_bytes(model("y = Identity(x)"))
    (tmp_path / "x.csv").write_text("-1e-320\n")
    (tmp_path / "x.json").write_text("[[-1e-320]]")
    np.save(tmp_path / "x.npy", SINGLES[:1, None])
    with flushing():
        result = fixtensor(
            "run",
            tmp_path / "m.onnx",
            tmp_path / file,
            "--dtype=FP16x16",
            "--conversion=floor",
            "--json",
        )
    assert json.loads(result.stdout)["outputs"]["y"]["raw"] == ["-1"]


def test_the_thread_gets_its_mode_back_after_an_error(flushing):
    with flushing(), pytest.raises(ft.FixtensorError):
        ft.Session(b"no model", ft.FP16x16)
