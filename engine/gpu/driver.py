"""The GPU, through CUDA's driver. All work goes to one stream, and so is done in order."""

from __future__ import annotations

import ctypes
import functools
import weakref
from collections.abc import Callable
from typing import Any

from fixtensor.fixedpoint.errors import DeviceError
from fixtensor.fixedpoint.shapes import Array

THREADS_A_BLOCK = 256
_OLDEST_CUDA, _OLDEST_DRIVER, _OLDEST_CARD = 13000, 580, (7, 5)
_MOST_REGISTERS = 64  # the exact steps behind a filter would take more, and are seldom run
_SHARE_KEPT = 4  # up to this part of the card's memory stays ours between runs
_ON_CPU = "or run on the CPU, which gives the same bits"


class Memory:
    """Bytes on the GPU. They are freed once nothing holds this and the work so far is done."""

    __slots__ = ("__weakref__", "address", "host")

    def __init__(self, size: int) -> None:
        gpu = the_gpu()
        self.address = gpu.allocate(max(size, 1))
        self.host: Array | None = None
        """A constant that it is the copy of."""
        weakref.finalize(self, gpu.free, self.address).atexit = False


@functools.cache
def the_gpu() -> Gpu:
    """The first that CUDA shows."""
    return Gpu()


class Gpu:
    """Threads may share it. Its work must be given within `with gpu:`."""

    def __init__(self) -> None:
        self._cuda = cuda = _started_driver()
        card = self._checked(cuda.cuDeviceGet(0))

        def fact(name: str) -> int:
            attribute = getattr(cuda.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return int(self._checked(cuda.cuDeviceGetAttribute(attribute, card)))

        self.name = self._checked(cuda.cuDeviceGetName(256, card)).partition(b"\0")[0].decode()
        if (fact("COMPUTE_CAPABILITY_MAJOR"), fact("COMPUTE_CAPABILITY_MINOR")) < _OLDEST_CARD:
            raise DeviceError(f"the {self.name} is too old; use a Turing GPU or later, {_ON_CPU}")
        self.has_fast_doubles = fact("SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO") <= 4
        self.cuda_version = _spelled(self._checked(cuda.cuDriverGetVersion()))
        self._context = self._checked(cuda.cuDevicePrimaryCtxRetain(card))
        with self:
            flags = cuda.CUstream_flags.CU_STREAM_NON_BLOCKING
            self.stream = self._checked(cuda.cuStreamCreate(flags))
            self._pool = self._new_pool(self._checked(cuda.cuDeviceTotalMem(card)) // _SHARE_KEPT)

    def __enter__(self) -> Gpu:
        self._checked(self._cuda.cuCtxPushCurrent(self._context))
        return self

    def __exit__(self, *_: object) -> None:
        self._cuda.cuCtxPopCurrent()

    def allocate(self, size: int) -> int:
        cuda = self._cuda
        with self:
            status, address = cuda.cuMemAllocFromPoolAsync(size, self._pool, self.stream)
            if status == cuda.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
                raise too_little_memory(f"for {size / 2**20:,.0f} MiB more")
        return int(self._checked((status, address)))

    def free(self, address: int) -> None:
        """It may be called in a forked process, or after a failure, and so reports none."""
        if not self._cuda.cuCtxPushCurrent(self._context)[0]:
            self._cuda.cuMemFreeAsync(address, self.stream)
            self._cuda.cuCtxPopCurrent()

    def zero(self, address: int, size: int) -> None:
        self._checked(self._cuda.cuMemsetD8Async(address, 0, size, self.stream))

    def upload(self, address: int, host: int, size: int) -> None:
        """The host's bytes may change once it returns."""
        self._checked(self._cuda.cuMemcpyHtoDAsync(address, host, size, self.stream))
        self.wait()

    def download(self, host: int, address: int, size: int) -> None:
        self._checked(self._cuda.cuMemcpyDtoHAsync(host, address, size, self.stream))
        self.wait()

    def wait(self) -> None:
        self._checked(self._cuda.cuStreamSynchronize(self.stream))

    def copy_rows(
        self, target: tuple[int, int], source: tuple[int, int], rows: int, size: int
    ) -> None:
        """Each side is an address, and the bytes from one row to the next."""
        copy = self._cuda.CUDA_MEMCPY2D()
        copy.dstMemoryType = copy.srcMemoryType = self._cuda.CUmemorytype.CU_MEMORYTYPE_DEVICE
        (copy.dstDevice, copy.dstPitch), (copy.srcDevice, copy.srcPitch) = target, source
        copy.Height, copy.WidthInBytes = rows, size
        self._checked(self._cuda.cuMemcpy2DAsync(copy, self.stream))

    def assembled(self, ptx: str, *, is_optimized: bool) -> bytes:
        """This card's machine code. It is what gets checked and cached, since PTX is not final."""
        cuda, text = self._cuda, ptx.encode() + b"\0"
        names = [
            cuda.CUjit_option.CU_JIT_OPTIMIZATION_LEVEL,
            cuda.CUjit_option.CU_JIT_MAX_REGISTERS,
        ]
        values = [4, _MOST_REGISTERS] if is_optimized else [0]
        with self:
            linker = self._checked(cuda.cuLinkCreate(len(values), names[: len(values)], values))
            try:
                kind = cuda.CUjitInputType.CU_JIT_INPUT_PTX
                self._checked(cuda.cuLinkAddData(linker, kind, text, len(text), b"", 0, [], []))
                status, address, size = cuda.cuLinkComplete(linker)
                return ctypes.string_at(self._checked((status, address)), size)
            finally:
                cuda.cuLinkDestroy(linker)

    def loaded(self, name: str, code: bytes) -> Callable[[int, int], None]:
        """Return a function that launches so many blocks, given where their parameter lies."""
        cuda, stream, checked = self._cuda, self.stream, self._checked
        with self:
            module = checked(cuda.cuModuleLoadData(code))
            kernel = checked(cuda.cuModuleGetFunction(module, name.encode()))

        def launch(blocks: int, parameter: int) -> None:
            each = ctypes.addressof(pointer := ctypes.c_void_p(parameter))
            status = cuda.cuLaunchKernel(
                kernel, blocks, 1, 1, THREADS_A_BLOCK, 1, 1, 0, stream, each, 0
            )
            del pointer  # only now
            checked(status)

        return launch

    def _new_pool(self, kept: int) -> Any:
        cuda = self._cuda
        wishes = cuda.CUmemPoolProps()
        wishes.allocType = cuda.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        wishes.location.type = cuda.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        pool = self._checked(cuda.cuMemPoolCreate(wishes))
        threshold = cuda.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        self._checked(cuda.cuMemPoolSetAttribute(pool, threshold, cuda.cuuint64_t(kept)))
        return pool

    def _checked(self, answer: tuple[Any, ...]) -> Any:
        """A call answers with its status, and then with any result."""
        if not (status := answer[0]):
            return answer[-1]
        if status == self._cuda.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            raise too_little_memory("for CUDA itself")
        raise DeviceError(
            f"the GPU has failed with {status.name}; start a new process, and not by a fork, "
            + _ON_CPU
        )


def too_little_memory(purpose: str) -> DeviceError:
    return DeviceError(
        f"the GPU has too little memory left {purpose}; use smaller batches, drop results that "
        f"are no longer needed, {_ON_CPU}"
    )


def missing_extra() -> DeviceError:
    return DeviceError("a GPU needs an extra: pip install 'fixtensor[cuda]'")


def _started_driver() -> Any:
    try:
        from cuda.bindings import driver
    except ImportError:
        raise missing_extra() from None
    remedy = f"install NVIDIA's driver {_OLDEST_DRIVER} or later, {_ON_CPU}"
    try:
        _, version = driver.cuDriverGetVersion()
    except RuntimeError:  # its library is not there
        raise DeviceError(f"no GPU can be used, since there is no driver; {remedy}") from None
    if version and version < _OLDEST_CUDA:
        raise DeviceError(
            f"the GPU's driver is too old, being for CUDA {_spelled(version)}; {remedy}"
        )
    if status := driver.cuInit(0)[0]:
        raise DeviceError(
            f"no GPU can be used ({status.name}); see that nvidia-smi lists one and that "
            f"CUDA_VISIBLE_DEVICES does not hide it, {_ON_CPU}"
        )
    return driver


def _spelled(version: int) -> str:
    return f"{version // 1000}.{version % 1000 // 10}"
