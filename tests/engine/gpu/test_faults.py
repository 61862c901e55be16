"""What happens where a GPU is missing, is full or computes wrongly."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

import fixtensor as ft
from fixtensor.engine.gpu import blas, driver, grid
from fixtensor.engine.gpu.formulas import GridFormula
from fixtensor.fixedpoint.formulas.cpu import jit
from support.cli import fixtensor
from support.gpus import traffic, using_gpu
from support.language_models import model
from support.simulated_gpu import forget_the_gpu

X = np.float32([[1.5, -2.25, 3] * 30] * 2)


def session_of(nodes, dtype="FP16x16"):
    return ft.Session(model(f"(float[N, M] x) => (float y) {{ {nodes} }}"), dtype, device="cuda")


def absent(*_):
    raise RuntimeError("libcuda.so.1 was not found")


@pytest.mark.parametrize(
    ("version", "words"),
    [
        (None, r"pip install 'fixtensor\[cuda\]'"),
        (absent, "there is no driver; install NVIDIA's driver 580"),
        (lambda: (0, 12040), "too old, being for CUDA 12.4; install"),
        (lambda: (0, 13000), r"no GPU can be used \(CUDA_ERROR_NO_DEVICE\); see that"),
    ],
)
def test_a_missing_gpu_is_explained(monkeypatch, version, words):
    failure = SimpleNamespace(name="CUDA_ERROR_NO_DEVICE")
    cuda = SimpleNamespace(cuDriverGetVersion=version, cuInit=lambda _: (failure,))
    monkeypatch.setitem(sys.modules, "cuda.bindings", version and SimpleNamespace(driver=cuda))
    monkeypatch.setattr(driver, "the_gpu", driver.Gpu)
    with pytest.raises(ft.errors.DeviceError, match=words):
        session_of("y = Relu(x)")


def test_an_unknown_device_is_refused(tmp_path):
    with pytest.raises(ft.errors.InvalidValueError, match="CUDA_VISIBLE_DEVICES"):
        ft.Session(model("(float x) => (float y) { y = Relu(x) }"), device="cuda:1")
    result = fixtensor("run", "m.onnx", "x.npy", "--device=cuda", "--scheduler=local", status=2)
    assert "leave out --device or --scheduler" in result.stderr


def test_too_little_memory_is_an_error_that_passes(gpu):
    session = session_of("t = Transpose(x)  y = MatMul(x, t)")
    with ft.limits(elements=2**40), pytest.raises(ft.errors.DeviceError, match="smaller batches"):
        session.run(None, {"x": np.ones((300_000, 2), np.float32)})
    assert session.run(None, {"x": X})[0].numpy().tolist() == (X @ X.T).tolist()


def test_memory_is_freed_with_its_results():
    with using_gpu("simulated") as gpu:
        session = session_of("y = Mul(x, x)")
        session.run(None, {"x": X})
        before = gpu.used
        kept = session.run(None, {"x": X}) + session.run(None, {"x": X})
        assert gpu.used == before + 2 * X.nbytes
        kept.pop()
        kept[0].numpy()
        assert gpu.used == before


def with_wrong_code(monkeypatch, old, new, *, in_every_build):
    compiled = grid.GpuBuild.compiled

    def wrongly(build, assembly):
        is_hit = in_every_build or build.is_optimized
        return compiled(build, assembly.replace(old, new) if is_hit else assembly)

    monkeypatch.setattr(grid.GpuBuild, "compiled", wrongly)


@pytest.mark.parametrize("in_every_build", [False, True])
@pytest.mark.parametrize(
    ("nodes", "wanted", "old", "new"),
    [
        ("y = Mul(x, x)", X * X, "sext i32", "zext i32"),
        ("y = Neg(x)", -X, "store i64 1,", "store i64 0,"),
        ("y = ReduceMax(x)", [[3]], "icmp sgt", "icmp ugt"),
        (
            "i = Cast<to = 7>(x)  y = Gather<axis = 1>(x, i)",
            X[:, np.int64(X)],
            "sext i32",
            "zext i32",
        ),
    ],
)
def test_a_wrong_kernel_is_never_used(
    gpu, restart, monkeypatch, nodes, wanted, old, new, in_every_build
):
    with_wrong_code(monkeypatch, old, new, in_every_build=in_every_build)
    with pytest.warns(ft.FixtensorWarning, match="failed its check"), traffic() as seen:
        (found,) = session_of(nodes).run(None, {"x": X})
    assert np.array_equal(found.numpy(), wanted)
    assert in_every_build or seen.runs == 1
    assert {x.build.is_optimized for x in jit.rejected_kernels()} == {True, not in_every_build}


def test_the_exact_steps_behind_a_filter_are_checked(gpu, restart, monkeypatch):
    assembly = GridFormula.assembly

    def wrongly(source, name):
        before, mark, exact = assembly(source, name).partition('define internal void @"exact"')
        return (
            before + mark + exact.replace("store i", "store volatile i").replace(" add i", " or i")
        )

    monkeypatch.setattr(GridFormula, "assembly", wrongly)
    with pytest.warns(ft.FixtensorWarning, match="failed its check"):
        (found,) = session_of("y = Mul(x, x)", "FP32x32").run(None, {"x": ft.Tensor(X, ft.FP32x32)})
    assert np.array_equal(found.numpy(), X * X)


def test_cublas_must_be_exact(monkeypatch):
    with using_gpu("simulated") as gpu:
        multiply = gpu.multiply

        def in_float32(limb, sizes, a, b, sums, *, adds):
            multiply(limb, sizes, a, b, sums, adds=adds)
            results = gpu.bytes_from(sums.address).view(limb.sums)
            results[...] = results.astype(np.float32)

        monkeypatch.setattr(gpu, "multiply", in_float32)
        for limb in (blas.DOUBLES, blas.BYTES):
            with pytest.raises(ft.errors.DeviceError, match="cuBLAS gets sums"):
                blas._check(limb)
        forget_the_gpu()


def test_kernels_become_ptx_with_aligned_loads(restart, monkeypatch):
    texts, to_ptx = [], grid.ptx_of
    with using_gpu("simulated"), pytest.MonkeyPatch.context() as patch:
        patch.setattr(grid, "ptx_of", lambda x: texts.append(to_ptx(x)) or x)
        session_of("s = Softmax(x)  y = Mul(s, x)", "FP64x64").run(None, {"x": X})
    assert texts and all(".visible .entry kernel_" in text for text in texts)
    assert any("ld.global.nc.b64" in text for text in texts)
    assert not any(".b8 \t%r" in text or ".extern" in text for text in texts)
