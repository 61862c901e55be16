"""Products of matrices of limbs on cuBLAS, which must first show that its sums are exact."""

import ctypes
import functools
from typing import NamedTuple

import numpy as np

from fixtensor.engine.gpu import grid
from fixtensor.engine.gpu.driver import missing_extra, the_gpu, too_little_memory
from fixtensor.engine.gpu.launches import Launch
from fixtensor.engine.tape.buffers import Buffer, Strided
from fixtensor.fixedpoint.errors import DeviceError
from fixtensor.fixedpoint.formulas.storage import FLOAT_BITS
from fixtensor.fixedpoint.shapes import Array, DType
from fixtensor.fixedpoint.sizes.expressions import Extent

_ALLOC_FAILED, _DEFAULT_ALGORITHM = 3, -1


class Limb(NamedTuple):
    """A type that cuBLAS multiplies exactly, while the terms' magnitudes sum to `largest_sum`."""

    storage: DType
    sums: DType
    largest_sum: int
    padding: int
    """Of the rows of its matrices, which the fastest kernels want aligned to 16 bytes."""

    codes: tuple[int, int, int]
    """cuBLAS's for the operands, the sums and the computation."""


# The computation is "pedantic", so that no setting can have it emulated in a shorter type.
DOUBLES = Limb(np.dtype(np.float64), np.dtype(np.float64), 1 << FLOAT_BITS, 2, (1, 1, 71))
BYTES = Limb(np.dtype(np.int8), np.dtype(np.int32), (1 << 31) - 1, 16, (3, 10, 72))


class Matrices(NamedTuple):
    """A stack as cuBLAS takes it, by columns. Steps are counted in elements."""

    is_transposed: int
    address: int
    column_step: int
    matrix_step: int


def product_launch(limb: Limb, a: Strided, b: Strided, sums: Strided, *, adds: bool) -> Launch:
    """Each is a stack of matrices, one of whose axes lies densely: for the sums, the last."""
    _check(limb)
    return _launch(limb, a, b, sums, adds)


def _launch(limb: Limb, a: Strided, b: Strided, sums: Strided, adds: bool) -> Launch:
    """cuBLAS reads a matrix by columns, so it is given the product's transpose, b' a'."""

    def start(words: Array, _: int) -> None:
        sizes, values = words[:4].tolist(), words[4:].reshape(3, -1).tolist()
        the_blas().multiply(limb, sizes, *(Matrices(*each) for each in values), adds=adds)

    count, rows, terms = a.shape
    sizes = count, b.shape[2], rows, terms
    return Launch(start, [*sizes, *_words(b), *_words(a), *_words(sums)])


def _words(stack: Strided) -> tuple[int, Strided, Extent, Extent]:
    buffer, size = stack.buffer, stack.storage.itemsize
    is_transposed = buffer.order[-1] == 1
    line = -(-stack.shape[buffer.order[-1]] // buffer.padding) * buffer.padding
    return int(is_transposed), stack, line, stack.strides[0] // size


class Blas:
    def __init__(self) -> None:
        try:
            from cuda.pathfinder import load_nvidia_dynamic_lib

            library = ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)
        except (ImportError, RuntimeError):
            raise missing_extra() from None
        pointer, code, count = ctypes.c_void_p, ctypes.c_int, ctypes.c_int64
        stack = pointer, code, count, count
        self._multiply, self._handle = library.cublasGemmStridedBatchedEx_64, pointer()
        self._multiply.argtypes = (
            *(pointer, code, code, count, count, count),
            *(ctypes.c_char_p, *stack, *stack, ctypes.c_char_p, *stack),
            *(count, code, code),
        )
        with the_gpu() as gpu:
            _checked(library.cublasCreate_v2(ctypes.byref(self._handle)))
            _checked(library.cublasSetStream_v2(self._handle, pointer(int(gpu.stream))))

    def multiply(
        self, limb: Limb, sizes: list[int], a: Matrices, b: Matrices, sums: Matrices, *, adds: bool
    ) -> None:
        """The sizes are the numbers of matrices, rows, columns and terms."""
        (count, *shape), (operands, results, computation) = sizes, limb.codes
        one, kept = (limb.sums.type(factor).tobytes() for factor in (1, adds))
        status = self._multiply(
            *(self._handle, a.is_transposed, b.is_transposed, *shape, one),
            *(a.address, operands, a.column_step, a.matrix_step),
            *(b.address, operands, b.column_step, b.matrix_step, kept),
            *(sums.address, results, sums.column_step, sums.matrix_step),
            *(count, computation, _DEFAULT_ALGORITHM),
        )
        _checked(status)


@functools.cache
def the_blas() -> Blas:
    return Blas()


def _checked(status: int) -> None:
    if status == _ALLOC_FAILED:
        raise too_little_memory("for cuBLAS")
    if status:
        raise DeviceError(f"cuBLAS has failed with status {status}; please report this")


@functools.cache
def _check(limb: Limb) -> None:
    """The sums all but fill the type, so one that is taken in a shorter type loses bits."""
    rng, rows, terms = np.random.default_rng(0), 128, 4096
    top = min(int((limb.largest_sum // 2 // terms) ** 0.5), 128 if limb is BYTES else 1 << 62)
    signs = rng.choice([-1, 1], (2, 1, rows, 1))
    a, b = signs * rng.integers(top - top // 4, top, (2, 1, rows, terms))
    stacks = [
        stack_of(a.astype(limb.storage)),
        stack_of(b.astype(limb.storage), is_transposed=True),
        stack_of((first := rng.integers(top, size=(1, rows, rows))).astype(limb.sums)),
    ]
    launch = _launch(limb, stacks[0], stacks[1], stacks[2], adds=True)
    (found,), _ = grid.trial(launch.start, launch.words, stacks[2:])
    if (found != first + a @ b.swapaxes(1, 2)).any():
        raise DeviceError(
            f"cuBLAS gets sums of products in {limb.storage} wrong on this GPU; please report "
            "this, and run on the CPU meanwhile"
        )


def stack_of(array: Array, *, is_transposed: bool = False) -> Strided:
    """View a C-contiguous stack of matrices, or their transposes."""
    count, lines, length = array.shape
    shape, order = ((count, length, lines), (0, 2, 1)) if is_transposed else (array.shape, None)
    buffer = Buffer(shape, array.dtype, order)
    buffer.content = array
    return buffer.whole
