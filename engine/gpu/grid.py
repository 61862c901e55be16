"""How a grid of threads walks strided arrays, and how its kernel is built and tried.

Arrays are rows of elements. A row is cut into spans, and each span has some lanes of threads, which
take its elements in turn. So neighbouring threads read neighbouring bytes, and each finds its row
only once. A kernel's one parameter is the words that `launch` lists.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from llvmlite import ir

from fixtensor.engine.gpu.driver import THREADS_A_BLOCK, the_gpu
from fixtensor.engine.gpu.launches import Launch, Report, Word
from fixtensor.engine.gpu.resident import GpuArray
from fixtensor.engine.tape.buffers import Strided
from fixtensor.engine.tape.exits import NoKernelError
from fixtensor.fixedpoint.formulas.cpu.jit import Source, first_to_pass, llvm_version
from fixtensor.fixedpoint.formulas.cpu.layouts import Axis
from fixtensor.fixedpoint.formulas.cpu.targets import Target, optimized
from fixtensor.fixedpoint.formulas.llvm import POINTER, WORD, Builder, Value
from fixtensor.fixedpoint.shapes import Array
from fixtensor.fixedpoint.sizes.expressions import Extent, ceil_div, ends, greatest, least, product

# The driver assembles this for any later card. From PTX 8.1 on, a parameter may exceed 4 KiB.
PTX = Target("nvptx64-nvidia-cuda", "sm_75", "+ptx81", vectorizes=False)
FULL_GRID = 1 << 18  # threads, which keep the largest cards busy
SECTOR_LANES, _WARP = 8, 32  # the first read one sector of memory, if they read int32
_MOST_A_THREAD = 8
_HEAD = 7  # words
_GLOBAL = ir.PointerType(addrspace=1)


@dataclass(frozen=True)
class GpuBuild:
    card: str
    is_optimized: bool

    @property
    def toolchain(self) -> str:
        return f"{llvm_version()} and CUDA {the_gpu().cuda_version} for {self.card}"

    def compiled(self, assembly: str) -> bytes:
        return the_gpu().assembled(ptx_of(assembly), is_optimized=self.is_optimized)

    def loaded(self, name: str, code: bytes, array_count: int) -> tuple[Callable[..., None], int]:
        launch = the_gpu().loaded(name, code)

        def start(words: Array, address: int) -> None:
            if blocks := words.item(0):
                launch(blocks, address)

        return start, 0


def ptx_of(assembly: str) -> str:
    return str(PTX.machine().emit_assembly(optimized(assembly, PTX)))


class Walk(NamedTuple):
    axes: Sequence[Axis]
    """The outer ones, of which there is at least one, and then the row."""

    lanes: Extent
    span: Extent

    @classmethod
    def elementwise(cls, axes: Sequence[Axis]) -> Walk:
        """A thread takes several elements only where there are enough for all."""
        longest, total = ends(axes[-1][0])[1], product(size for size, _ in axes)
        lanes = min(max(1 << longest.bit_length() >> 4, SECTOR_LANES), _WARP)
        lanes = min(lanes, 1 << (longest - 1).bit_length())
        return cls(axes, lanes, lanes * greatest(least(total // FULL_GRID, _MOST_A_THREAD), 1))

    @property
    def rank(self) -> int:
        return len(self.axes) - 1

    def words(self, operands: Sequence[Strided], others: Sequence[Word]) -> list[Word]:
        *sizes, length = (size for size, _ in self.axes)
        spans = ceil_div(length, self.span)
        threads = product(sizes) * spans * self.lanes
        words: list[Word] = [ceil_div(threads, THREADS_A_BLOCK), Report(), threads, self.lanes]
        words += self.span, spans, length, *sizes
        for number, view in enumerate(operands):
            words += view, *(strides[number] for _, strides in self.axes)
        return [*words, *others]


def launch(source: Source, words: Sequence[Word], label: Hashable = None) -> Launch:
    """NVIDIA's assembler has been seen to err, but only when it optimises."""
    builds = [GpuBuild(the_gpu().name, is_optimized) for is_optimized in (True, False)]
    if (kernel := first_to_pass(source, builds)) is None:
        raise NoKernelError
    return Launch(kernel.call, words, label, kernel)


def trial(
    start: Callable[[Array, int], None], words: Sequence[Word], results: Sequence[Strided]
) -> tuple[list[Array], bool]:
    """Launch on views of constants. Return what some of them then hold, and whether it faulted."""
    report, copies = GpuArray.of(np.zeros(1, np.int64)), dict[Hashable, GpuArray]()

    def value_of(word: Word) -> Extent:
        if not isinstance(word, Strided):
            return report.address if isinstance(word, Report) else word
        assert isinstance(word.buffer.content, np.ndarray)
        copies[word.buffer] = GpuArray.of(word.buffer.content)
        return copies[word.buffer].address

    values = np.array(list(map(value_of, words)), np.int64)
    with the_gpu():
        start(values, values.ctypes.data)
    return [copies[view.buffer].downloaded() for view in results], bool(report.downloaded()[0])


def trial_axes(arrays: Sequence[Array]) -> list[Axis]:
    """Those of arrays of one shape, none of which is merged."""
    return list(zip(arrays[0].shape, zip(*(x.strides for x in arrays), strict=True), strict=True))


def trial_rows(rows: int, rank: int) -> Array:
    """Spread the numbers of some rows over so many axes, so that a step along any finds another."""
    shape = (rows, *(2 + axis % 2 if axis < 4 else 1 for axis in range(rank - 1)))
    weighted = (index * (axis + 1) for axis, index in enumerate(np.indices(shape)))
    return np.asarray(sum(weighted) % rows)


def unwritten(shape: tuple[int, ...], storage: np.dtype[np.generic]) -> Array:
    """Filled, so that what an earlier check left in memory cannot pass for a result."""
    return np.full((*shape[:-1], shape[-1] * storage.itemsize), 0x55, np.uint8).view(storage)


class GpuInstructions(Builder):
    """Memory on the GPU is aligned, and a load that does not say so is taken byte by byte."""

    def load_element(self, address: Value, kind: Value) -> Value:
        value = self.load(address, typ=kind, align=_alignment(kind))
        value.set_metadata("invariant.load", self.module.add_metadata([]))
        return value

    def store_element(self, value: Value, address: Value) -> None:
        self.store(value, address, align=_alignment(value.type))


class Thread:
    """Begins a kernel, and finds the thread's part of a row."""

    def __init__(self, name: str, rank: int, operand_count: int, other_count: int = 0) -> None:
        count = _HEAD + rank + operand_count * (rank + 2) + other_count
        signature = ir.FunctionType(ir.VoidType(), [ir.ArrayType(WORD, count)])
        kernel = ir.Function(ir.Module(), signature, name)
        kernel.calling_convention = "ptx_kernel"
        self.code = code = GpuInstructions(kernel.append_basic_block())
        words = (code.extract_value(kernel.args[0], position) for position in range(count))
        _, report, threads, self._lanes, span, spans, length = (next(words) for _ in range(_HEAD))
        self.report, sizes = self.pointer(report), [next(words) for _ in range(rank)]

        block, place = (self._register(f"{part}.x") for part in ("ctaid", "tid"))
        number = code.add(code.mul(block, WORD(THREADS_A_BLOCK)), place)
        with code.if_then(code.icmp_unsigned(">=", number, threads)):
            code.ret_void()
        *indices, own_span, self.lane = self._digits(number, [*sizes, spans, self._lanes])
        first = code.mul(own_span, span)
        self._first = code.add(first, self.lane)
        self._stop = code.extreme("<", code.add(first, span), length)

        self.starts, self.strides = list[Value](), list[Value]()
        for _ in range(operand_count):
            start = self.pointer(next(words))
            for index in indices:
                start = code.offset(start, code.mul(index, next(words)))
            self.starts.append(start)
            self.strides.append(next(words))
        self.others = list(words)

    def pointer(self, word: Value) -> Value:
        return self.code.addrspacecast(self.code.inttoptr(word, _GLOBAL), POINTER)

    def address(self, operand: int, index: Value) -> Value:
        return self.code.offset(self.starts[operand], self.code.mul(index, self.strides[operand]))

    @contextmanager
    def each_index(self) -> Iterator[Value]:
        code = self.code
        index = code.variable(self._first)
        with code.loop_while(lambda: code.icmp_signed("<", code.load(index), self._stop)):
            yield (current := code.load(index))
            code.store(code.add(current, self._lanes, flags=["nsw"]), index)

    def finished(self) -> str:
        self.code.ret_void()
        return str(self.code.module)

    def _register(self, name: str) -> Value:
        value = self.code.intrinsic(f"llvm.nvvm.read.ptx.sreg.{name}", ir.IntType(32))
        return self.code.zext(value, WORD)

    def _digits(self, number: Value, bases: Sequence[Value]) -> list[Value]:
        digits = []
        for base in reversed(bases[1:]):
            rest = self.code.udiv(number, base)
            digits.append(self.code.sub(number, self.code.mul(rest, base)))
            number = rest
        return [number, *reversed(digits)]


def _alignment(kind: Value) -> int:
    return min(int(getattr(kind, "width", 64)) // 8, 8)
