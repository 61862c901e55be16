"""The GPUs that tests run on, and what they are seen to do."""

import contextlib
import inspect
from dataclasses import dataclass

import pytest

import fixtensor as ft
from fixtensor.engine.gpu import driver
from fixtensor.engine.gpu.tape import GpuTape
from support.simulated_gpu import forget_the_gpu, simulate

GPUS = "simulated", "real"


@contextlib.contextmanager
def using_gpu(kind):
    """Have `device="cuda"` mean this one. A real one may be missing, which skips the test."""
    if kind == "real":
        try:
            gpu = driver.the_gpu()
        except ft.errors.DeviceError as error:
            pytest.skip(str(error))
        yield gpu
        return
    try:
        with pytest.MonkeyPatch.context() as patch:
            yield simulate(patch)
    finally:
        forget_the_gpu()


@contextlib.contextmanager
def sessions_on(kind):
    with using_gpu(kind) as gpu, pytest.MonkeyPatch.context() as patch:
        patch.setitem(inspect.unwrap(ft.Session.__init__).__kwdefaults__, "device", "cuda")
        yield gpu


@dataclass
class Traffic:
    runs: int = 0
    """Of plans, which got through."""

    steps_on_cpu: int = 0
    uploaded: int = 0
    downloaded: int = 0
    downloads: int = 0


@contextlib.contextmanager
def traffic():
    gpu, seen = driver.the_gpu(), Traffic()
    run, upload, download = GpuTape.run, gpu.upload, gpu.download

    def run_noted(tape, *arguments):
        results = run(tape, *arguments)
        seen.runs += 1
        seen.steps_on_cpu += sum(launch.is_on_cpu for launch in tape.launches)
        return results

    def upload_noted(address, host, size):
        seen.uploaded += size
        upload(address, host, size)

    def download_noted(host, address, size):
        seen.downloaded += size
        seen.downloads += 1
        download(host, address, size)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(GpuTape, "run", run_noted)
        patch.setattr(gpu, "upload", upload_noted)
        patch.setattr(gpu, "download", download_noted)
        yield seen
