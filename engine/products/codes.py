"""Weights that stay codes of 8 or 4 bits, and the micro-kernels that widen those in registers.

Their own arrays are the codes and the scales. A run lies within one block, and has a word of scales
for each column: the multiplier in its low half, and the zero point in its high one. A word of codes
holds those of one lane in both vectors of a panel.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from llvmlite import ir

from fixtensor.engine.products.dense import DenseEmitter, NextWeights
from fixtensor.engine.products.instruction_sets import VECTORS, InstructionSet
from fixtensor.engine.products.kernels import FEW_ROWS, HALF, LANE, Layout
from fixtensor.engine.products.slabs import lasting_array
from fixtensor.engine.products.weights import WHOLE_LIMB, Run, panels_of, runs_between
from fixtensor.fixedpoint.formulas.cpu.jit import PlainSource
from fixtensor.fixedpoint.formulas.cpu.layouts import encoded
from fixtensor.fixedpoint.formulas.llvm import WORD, Builder, Value
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.recipes.block_codes import BlockCodes
from fixtensor.fixedpoint.shapes import Array


class PackedCodes(NamedTuple):
    codes: Array
    """Of shape (panels, steps, words)."""
    scales: Array
    """int32, of shape (panels, runs, columns of a panel)."""
    runs: tuple[Run, ...]


def packed_codes(given: BlockCodes, int32_terms: int, isa: InstructionSet) -> PackedCodes:
    """Codes of 2 bits are kept as the high halves of 4."""
    bits, terms = max(given.bits, 4), given.terms
    runs = runs_between(1, terms, [int32_terms, given.block_size], isa)
    panels, steps = -(-len(given.zeros) // isa.width), -(-terms // isa.depth)
    word = np.dtype(f"u{VECTORS * bits // 8}")
    words = lasting_array((panels, steps, isa.width), word)
    for channels, codes in given.pieces(isa.width):
        rows = codes.reshape(len(codes), -1)[:, : steps * isa.depth] << bits - given.bits
        rows[:, terms:] = given.zeros[channels, -1:] << bits - given.bits  # whose weight is 0
        vectors = panels_of(rows.T[None], isa).astype(word)
        vectors = vectors.reshape(-1, steps, VECTORS, isa.width)
        first = channels.start // isa.width
        words[first : first + len(vectors)] = vectors[:, :, 0] | vectors[:, :, 1] << bits

    halves = given.zeros.astype(np.int32) << 31 - given.bits | given.multipliers.view(np.uint16)
    by_run = halves[:, [run.first_step * isa.depth // given.block_size for run in runs]]
    scales = lasting_array((panels, len(runs), isa.width), np.dtype(np.int32))
    by_run = np.pad(by_run, [(0, -len(by_run) % isa.width), (0, 0)])
    scales[:] = by_run.reshape(panels, isa.width, -1).transpose(0, 2, 1)
    return PackedCodes(words, scales, runs)


class CodesEmitter(DenseEmitter):
    """Multiplies a few rows, whose time goes to reading the weights."""

    own_arrays = 2

    def __init__(self, code: Builder, isa: InstructionSet, bits: int) -> None:
        super().__init__(code, isa, limbs=1)
        self._bits, self._halves = bits, ir.VectorType(HALF, 2 * isa.lanes)

    def row_counts(self) -> list[int]:
        return list(range(FEW_ROWS - 1, 0, -1))

    def start_run(self, cursors: list[Value], steps: Value) -> NextWeights:
        code, bits, count = self.code, self._bits, self._halves.count
        scales = self.weights_at(self.stream(cursors[1], WORD(1), 4 * self.isa.width)())
        scales = [code.bitcast(words, self._halves) for words in scales]
        multipliers, zeros = (
            [code.picked(x, x, [i & ~1 | half for i in range(count)]) for x in scales]
            for half in range(2)
        )
        words = ir.VectorType(ir.IntType(VECTORS * bits), count)
        stream = self.stream(cursors[0], steps, count * VECTORS * bits // 8)

        def next_weights() -> list[Value]:
            both, found = code.zext(code.load(stream(), typ=words, align=1), self._halves), []
            for vector in range(VECTORS):
                # Codes end just below the sign, so that a difference of two fits.
                shift = 15 - (vector + 1) * bits
                moved = (code.shl if shift > 0 else code.lshr)(both, self._all(abs(shift)))
                codes = code.and_(moved, self._all((1 << 15) - (1 << 15 - bits)))
                weights = self._high_product(code.sub(codes, zeros[vector]), multipliers[vector])
                found.append(code.bitcast(weights, self.vector))
            return found

        return next_weights

    def _all(self, number: int) -> Value:
        return self._halves([number] * self._halves.count)

    def _high_product(self, a: Value, b: Value) -> Value:
        code, wide = self.code, ir.VectorType(LANE, self._halves.count)
        if self.isa.rounded_high_product:
            return code.intrinsic(self.isa.rounded_high_product, self._halves, a, b)
        product = code.mul(code.sext(a, wide), code.sext(b, wide))
        half, shift = (wide([number] * wide.count) for number in (1 << 14, 15))
        return code.trunc(code.ashr(code.add(product, half), shift), self._halves)


class WideningEmitter(CodesEmitter):
    """Writes a tile's panels to a third array, once for the many rows that a dense kernel takes."""

    own_arrays = 3

    def emit(self) -> None:
        code, cursors = self.code, [self.code.variable(array) for array in self.plane]
        with (
            code.steps(WORD(0), self.layout.columns, self.isa.width),
            self.each_run() as (_, steps),
        ):
            next_weights = self.start_run(cursors, steps)
            with code.loop(steps):
                for vector in next_weights():
                    code.store(vector, target := code.load(cursors[2]), align=4)
                    code.store(code.offset(target, WORD(4 * self.lanes)), cursors[2])


@dataclass(frozen=True)
class CodesSource(PlainSource):
    emitter: type[CodesEmitter]
    isa: InstructionSet
    bits: int

    @property
    def array_count(self) -> int:
        return self.emitter.array_count(1)

    def assembly(self, name: str) -> str:
        code = Builder.for_kernel(name, self.array_count)
        self.emitter(code, self.isa, self.bits).emit()
        code.ret_void()
        return str(code.module)

    def difference(self, call: Callable[..., None]) -> str:
        """No size fills its last panel, block or step, and groups end within blocks."""
        rng, terms, columns, blocks = np.random.default_rng(0), 151, 75, 10
        packed = rng.integers(256, size=(columns, blocks * 2 * self.bits), dtype=np.uint8)
        zeros = rng.integers(1 << self.bits, size=(columns, blocks), dtype=np.uint8)
        multipliers = rng.integers(-32767, 32768, zeros.shape, np.int16)
        packed[5], zeros[5], packed[40], zeros[40] = 255, 0, 0, (1 << self.bits) - 1
        multipliers[[5, 40]] = np.resize([32767, -32767, 1 << self.bits - 1], blocks)
        given = BlockCodes(Integers(packed, 8), zeros, multipliers, self.bits, 16, terms)
        codes, scales, runs = packed_codes(given, 54, self.isa)
        table = np.array(
            [(self.isa.step_bytes * first, steps) for _, first, steps in runs], np.int64
        )
        matrix, panels = given.matrix(), np.zeros((*codes.shape, self.isa.depth), np.int16)
        own = [codes, scales, panels][: self.emitter.own_arrays]
        for rows in range(1, FEW_ROWS):
            left = rng.integers(-1200, 1200, (rows, terms + 1), np.int16)  # 54 products fit int32
            sums = np.full((rows, len(codes) * self.isa.width), 0x55, np.int64)
            layout = Layout(rows, columns, sums.strides[0], WHOLE_LIMB, 0, True, len(runs))
            offsets = left.strides[0] * np.arange(rows, dtype=np.int64)
            call(encoded(layout), None, left, offsets, table, sums, *own)
            if self.emitter is WideningEmitter:
                is_right = (panels == panels_of(matrix[None], self.isa)).all()
            else:
                is_right = (sums[:, :columns] == left[:, :terms] @ matrix.astype(np.int64)).all()
            if not is_right:
                return f"codes of {self.bits} bits are widened wrongly, for {rows} rows"
        return ""
