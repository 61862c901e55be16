"""No result changes on a thread that rounds floats up, down or toward zero."""

import ctypes
import math
import platform
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from fractions import Fraction

import numpy as np
import pytest

import fixtensor as ft
from fixtensor.engine.tape import tape
from fixtensor.fixedpoint.float_modes import is_default_float_mode
from fixtensor.fixedpoint.formulas.cpu import launch, threads
from support.graphs import parsed, with_constants

# FE_UPWARD, FE_DOWNWARD and FE_TOWARDZERO
MODES = {"x86_64": (0x800, 0x400, 0xC00), "aarch64": (0x400000, 0x800000, 0xC00000)}

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or platform.machine() not in MODES, reason="they call glibc's <fenv.h>"
)


@pytest.fixture(params=range(3), ids=["up", "down", "toward zero"])
def rounding(request):
    @contextmanager
    def directed():
        library = ctypes.CDLL(None)
        library.fesetround(MODES[platform.machine()][request.param])
        try:
            assert not is_default_float_mode()
            yield
            assert not is_default_float_mode(), "the thread has lost its own mode"
        finally:
            library.fesetround(0)

    return directed


@pytest.fixture
def new_workers(monkeypatch):
    """Share all work with threads that are yet to start, and so will inherit the mode."""
    with ThreadPoolExecutor(2) as pool:
        monkeypatch.setattr(threads, "_workers", lambda: pool)
        monkeypatch.setattr(launch, "_WORK_PER_THREAD", 1)
        monkeypatch.setattr(tape, "_WORK_A_THREAD", 1)
        for module in (launch, tape):
            monkeypatch.setattr(module, "thread_count", lambda: 3)
        yield


@pytest.mark.usefixtures("compiled", "new_workers")
@pytest.mark.parametrize("dtype", [ft.FP16x16, ft.FP64x64])
def test_quotients_and_roots_that_are_whole_or_nearly_so(rounding, dtype):
    rng, one = np.random.default_rng(0), 1 << dtype.frac_bits
    roots, divisors = rng.integers(1, 2**22, (2, 60_000)).astype(object) * (one >> 16)
    a, b = (x * roots // one + rng.integers(0, 2, len(x)) for x in (roots, divisors))
    wanted = [(b * one // roots).tolist(), [math.isqrt(x * one) for x in a]]
    feeds = {k: ft.Tensor.from_raw(x, dtype) for k, x in {"a": a, "b": b, "c": roots}.items()}
    model = parsed(
        "g (float[N] a, float[N] b, float[N] c) => (q, r) { q = Div(b, c)  r = Sqrt(a) }"
    )
    with ft.arithmetic("floor"), rounding():
        direct = feeds["b"] / feeds["c"], feeds["a"].sqrt()
        for results in (direct, ft.Session(model, dtype).run(None, feeds)):
            assert [x.raw.tolist() for x in results] == wanted


@pytest.mark.parametrize("dtype", [ft.FP16x16, ft.FP8x23, ft.FP32x32, ft.FP64x64])
def test_floats_come_and_go_as_the_nearest(rounding, dtype, engine):
    raws = [sign * (3**n >> 3) for n in range(dtype.magnitude_bits * 5 // 8) for sign in (1, -1)]
    floats = np.array([float(Fraction(raw, 1 << dtype.frac_bits)) for raw in raws])
    back = [round(Fraction(x) * (1 << dtype.frac_bits)) for x in floats]
    with rounding():
        assert ft.Tensor.from_raw(raws, dtype).numpy().tobytes() == floats.tobytes()
        assert [float(dtype.from_raw(raw)) for raw in raws] == floats.tolist()
        assert ft.Tensor(floats, dtype).raw.tolist() == back


def test_a_model_s_own_floats_round_to_the_nearest(rounding, engine):
    """In float32, 10 * 0.1 is 1 and 10 * 0.7 is 7; exactly, one is more and the other less."""
    text = """g (float[N] x) => (y, up, down) { y = Identity(x)  n = Size(x)  f = Cast<to = 1>(n)
        p = Mul(f, w)  c = Ceil(p)  up = Cast<to = 7>(c)  d = Floor(p)  down = Cast<to = 7>(d) }"""
    model, x = with_constants(text, w=np.float32([0.1, 0.7])), np.arange(-5, 5) / 7
    with ft.arithmetic(inputs="declared"), rounding():
        y, up, down = ft.Session(model, ft.FP32x32).run(None, {"x": x})
    assert y.numpy().tolist() == x.astype(np.float32).tolist()
    assert up.tolist() == down.tolist() == [1, 7]
