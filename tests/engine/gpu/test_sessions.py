"""Sessions on a GPU give the CPU's bits, errors and receipts, and keep their data there."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fixtensor as ft
from fixtensor.fixedpoint.functions import correct_rounding
from fixtensor.fixedpoint.functions.balls import Goal
from fixtensor.runtime.generation.decoder import Decoder
from fixtensor.runtime.generation.states import Cache
from fixtensor.runtime.selftest.cases import CASES
from support.cli import fixtensor, run_json
from support.decoder import tiny_decoder
from support.fuzzing.trials import trial
from support.gpus import GPUS, sessions_on, traffic
from support.language_models import model
from support.shared import ROOT
from support.small_models import saved

FORMATS = ["auto", "FP16x16", "FP32x32"]
WEIGHTS = np.random.default_rng(0).normal(0, 0.2, (200, 100)).astype(np.float32)
DENSE = model(
    "(float[N, 200] x) => (float y) { s = MatMul(x, w)  h = Gelu(s)  y = Softmax(h) }", w=WEIGHTS
)


def rows(count):
    return {"x": np.random.default_rng(count).normal(0, 1, (count, 200)).astype(np.float32)}


def on_both(source, *settings):
    return [ft.Session(source, *settings, device=device) for device in ("cpu", "cuda")]


def assert_same_bits(sessions, feed):
    wanted, found = ([x.raw.tolist() for x in each.run(None, feed)] for each in sessions)
    assert found == wanted


@pytest.mark.parametrize("arithmetic", ["nearest", "fast"])
@pytest.mark.parametrize("dtype", FORMATS)
def test_every_run_is_on_the_gpu(gpu, dtype, arithmetic):
    sessions = on_both(DENSE, dtype, arithmetic)
    with traffic() as seen:
        for count in (5, 1, 70):
            assert_same_bits(sessions, rows(count))
    assert (seen.runs, seen.steps_on_cpu) == (3, 0)


def test_weights_stay_and_checks_are_read_once(gpu):
    session, feed = ft.Session(DENSE, "FP16x16", device="cuda"), rows(3)
    session.run(None, feed)
    with traffic() as seen:
        session.run(None, feed)
    assert (seen.uploaded, seen.downloads) == (feed["x"].nbytes, 1)


def test_a_result_goes_on_to_another_session_without_a_copy(gpu):
    square = model("(float[N, 200] x) => (float y) { y = Mul(x, x) }")
    cpu, first = on_both(square, "FP16x16")
    first.run(None, {"x": first.run(None, rows(9))[0]})
    (x,) = first.run(None, rows(9))
    with traffic() as seen:
        (found,) = first.run(None, {"x": x})
    assert (seen.uploaded, seen.downloads) == (0, 1)
    (wanted,) = cpu.run(None, {"x": cpu.run(None, rows(9))[0]})
    assert found[2:, ::-3].raw.tolist() == wanted[2:, ::-3].raw.tolist()
    assert pickle.loads(pickle.dumps(found)).raw.tolist() == wanted.raw.tolist()


@pytest.mark.parametrize("dtype", FORMATS)
def test_a_cache_stays_on_the_gpu(gpu, dtype):
    def logits_and_caches(decoder, tokens):
        cache = Cache()
        for length in range(3, len(tokens)):
            logits, cache = decoder.run(tokens[:length], cache)
            yield logits, cache

    tokens = [n * n % 12 for n in range(50)]
    wanted, found = (logits_and_caches(Decoder(x), tokens) for x in on_both(tiny_decoder(), dtype))
    first = [next(found) for _ in range(5)]
    with traffic() as seen:
        later = list(found)
    assert seen.runs == len(later)
    assert seen.uploaded + seen.downloaded < 1200 * seen.runs  # the caches have 1,800 or more
    for (logits, cache), (own_logits, own_cache) in zip(wanted, first + later, strict=True):
        assert own_logits.raw.tolist() == logits.raw.tolist()
        for name, tensor in cache.tensors.items():
            assert own_cache.tensors[name].raw.tolist() == tensor.raw.tolist()


def test_generation_in_batches(gpu):
    prompts = [[1, 2, 3], [4], [5, 6, 7, 8, 9]]
    wanted, found = (
        [list(x) for x in ft.generate(session, prompts, max_tokens=20)]
        for session in on_both(tiny_decoder())
    )
    assert found == wanted


def test_long_factors_get_more_limbs(gpu):
    product = model("(float[N, 200] x) => (float y) { t = Transpose(x)  y = MatMul(x, t) }")
    sessions = on_both(product, ft.fixed_format(16, 50))
    with traffic() as seen:
        for gain in (1, 100, 1000):
            assert_same_bits(sessions, {"x": rows(4)["x"] * gain})
    assert seen.runs == 3


def test_a_hard_rounding_goes_to_the_cpu(gpu, monkeypatch):
    """So short an attempt leaves most results open."""
    monkeypatch.setattr(correct_rounding, "_long", lambda bits, ceiling: Goal(bits + 3, ceiling))
    sessions = on_both(model("(float[N, M] x) => (float y) { y = Atan(x) }"), "f37w60")
    with traffic() as seen:
        assert_same_bits(sessions, rows(2))
    assert (seen.runs, seen.steps_on_cpu) == (1, 1)


@pytest.mark.parametrize(
    ("nodes", "x"),
    [
        ("s = Mul(x, x)  y = Exp(s)", [1, 300]),
        ("y = Div(x, x)", [1, 0]),
        ("y = Log(x)", [1, -2]),
        ("i = Cast<to = 7>(x)  y = Gather(x, i)", [1, 900]),
    ],
)
def test_errors_are_the_cpus(gpu, nodes, x):
    messages = []
    for session in on_both(model(f"(float[N] x) => (float y) {{ {nodes} }}"), "FP16x16"):
        with pytest.raises(ft.FixtensorError) as caught:
            session.run(None, {"x": np.float32(x)})
        messages.append((caught.type, str(caught.value)))
        assert session.run(None, {"x": np.float32([1, 1])})[0].shape == (2,)
    assert messages[0] == messages[1]


def test_threads_share_a_session(gpu):
    cpu, session = on_both(DENSE)
    feeds = [rows(2 + n % 7) for n in range(24)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda feed: session.run(None, feed)[0].raw.tolist(), feeds))
    assert found == [cpu.run(None, feed)[0].raw.tolist() for feed in feeds]


def test_a_pickle_opens_on_the_cpu(gpu):
    session = ft.Session(DENSE, device="cuda")
    assert (session.device, pickle.loads(pickle.dumps(session)).device) == ("cuda", "cpu")


def test_commands_give_the_cpus_digest_and_receipt(gpu, tmp_path):
    path, inputs = saved(DENSE, tmp_path), tmp_path / "x.npy"
    np.save(inputs, rows(6)["x"])
    wanted = run_json(path, inputs, "--receipt", tmp_path / "cpu.json")
    with traffic() as seen:
        found = run_json(path, inputs, "--receipt", tmp_path / "gpu.json", "--device", "cuda")
        fixtensor(
            "verify", tmp_path / "cpu.json", "--model", path, "--input", inputs, "--device=cuda"
        )
    assert found == wanted and seen.runs == 2
    assert (tmp_path / "gpu.json").read_text() == (tmp_path / "cpu.json").read_text()


def test_the_checked_build_trusts_no_gpu(gpu):
    session = ft.Session(DENSE, device="cuda")
    _, receipt = ft.receipts.run(session, rows(2))
    with traffic() as seen:
        ft.receipts.verify(receipt, session, rows(2))
    assert not seen.runs


def test_the_golden_vectors_verify(gpu):
    folders = sorted((ROOT / "vectors/golden").glob("FP16x16/*" if "simul" in gpu.name else "*/*"))
    assert len(folders) >= 14
    for folder in folders:
        with traffic() as seen:
            assert ft.vectors.verify(folder, device="cuda") > 20
        assert seen.runs


def test_the_self_test_runs_on_the_gpu(gpu, monkeypatch):
    some = [case for case in CASES if case.label in ("reductions", "convolutions", "trees")]
    monkeypatch.setattr("fixtensor.cli.commands.selftest.CASES", some)
    with traffic() as seen:
        output = fixtensor("selftest", "--device", "cuda").stdout
    assert gpu.name in output and "2 cases give the pinned bits" in output and seen.runs == 2


@pytest.mark.parametrize("kind", GPUS)
@pytest.mark.parametrize("seed", range(2000, 2006))
def test_random_graphs(kind, seed):
    with sessions_on(kind):
        assert trial(seed)["runs"]
