"""The micro-kernels as sources, and the check that each must pass."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from fixtensor.engine.products.dense import DenseEmitter
from fixtensor.engine.products.instruction_sets import InstructionSet, largest_sum
from fixtensor.engine.products.kernels import Emitter, Layout
from fixtensor.engine.products.weights import Dense, Matrix, Sparse, largest_joined_sum, packed
from fixtensor.engine.tape.allocation import LINE
from fixtensor.fixedpoint.formulas.cpu.jit import PlainSource
from fixtensor.fixedpoint.formulas.cpu.layouts import encoded
from fixtensor.fixedpoint.formulas.llvm import Builder
from fixtensor.fixedpoint.shapes import Array

_ROWS, _SEGMENTS, _TERMS, _COLUMNS = 39, 2, 151, 75  # none fills its last tile, step or panel
_GAP = 160  # elements from one segment of a row to the next


@dataclass(frozen=True)
class ProductSource(PlainSource):
    emitter: type[Emitter]
    isa: InstructionSet
    limbs: int

    @property
    def array_count(self) -> int:
        return self.emitter.array_count(self.limbs)

    def assembly(self, name: str) -> str:
        code = Builder.for_kernel(name, self.array_count)
        self.emitter(code, self.isa, self.limbs).emit()
        code.ret_void()
        return str(code.module)

    def difference(self, call: Callable[..., None]) -> str:
        """NumPy multiplies integer matrices in a plain loop, which shares nothing with ours."""
        rng = np.random.default_rng(0)
        matrix, plane = self._weights(rng)
        for name, limbs in self._limbs(rng):
            values = sum(
                limb.astype(np.int64) << i * self.isa.limb_bits for i, limb in enumerate(limbs)
            )
            products = np.einsum("rst,stc->rc", np.asarray(values)[..., :_TERMS], matrix)
            is_first = name == "random"
            found = rng.integers(-(1 << 50), 1 << 50, (_ROWS + 1, 128))
            wanted = found[:, :_COLUMNS].copy()
            wanted[:_ROWS] = wanted[:_ROWS] * (not is_first) + (products[::-1] << 3)
            self._run(call, limbs, plane, found, is_first)
            if len(wrong := np.argwhere(found[:, :_COLUMNS] != wanted)):
                return f"a product of {name} limbs is wrong at row and column {wrong[0].tolist()}"
        return ""

    def _weights(self, rng: np.random.Generator) -> tuple[Array, Dense | Sparse]:
        """Some columns are as large as a sum allows."""
        shape = _SEGMENTS, _TERMS, _COLUMNS
        if issubclass(self.emitter, DenseEmitter):
            half = 1 << self.isa.element_bits - 1
            matrix = rng.integers(-half, half, shape)
            matrix[..., 5], matrix[..., 40] = -half, half - 1
            planes, _ = packed(Matrix.of(matrix, self.isa.element_bits - 1), self.isa)
            return matrix, planes[0].weights
        limit = (largest_sum if self.limbs == 1 else largest_joined_sum)(self.isa.limb_bits)
        matrix = rng.integers(-limit >> 8, limit >> 8, shape) * (rng.random(shape) < 0.05)
        matrix[..., 16:32], matrix[..., 5] = 0, limit // (_SEGMENTS * _TERMS)
        return matrix, packed(Matrix.of(matrix << 16, 30), self.isa).planes[-1].weights

    def _limbs(self, rng: np.random.Generator) -> Iterator[tuple[str, Array]]:
        shape, half = (self.limbs, _ROWS, _SEGMENTS, _GAP), 1 << (self.isa.limb_bits - 1)
        ends = -half, min(half, np.iinfo(self.isa.element).max)
        yield "random", rng.integers(*ends, shape, endpoint=True)
        yield "the largest", np.broadcast_to(rng.choice(ends, (_ROWS, 1, 1)), shape)
        for row in range(_ROWS):
            for place in (rng.integers((self.limbs, _SEGMENTS, _TERMS)), (-1, -1, _TERMS - 1)):
                lone = np.zeros(shape, np.int64)
                lone[:, row][tuple(place)] = -1
                yield "nearly zero", lone

    def _run(
        self,
        call: Callable[..., None],
        limbs: Array,
        plane: Dense | Sparse,
        sums: Array,
        is_first: bool,
    ) -> None:
        isa, gap = self.isa, _GAP * self.isa.element.itemsize
        left = np.concatenate([limbs.ravel(), np.zeros(LINE)], dtype=isa.element, casting="unsafe")
        steps, offsets = -(-_TERMS // isa.depth), _SEGMENTS * gap * np.arange(_ROWS)[::-1].copy()
        if isinstance(plane, Dense):
            runs = [(gap * segment + isa.step_bytes * first, n) for segment, first, n in plane.runs]
            arrays = [plane.panels]
        else:
            runs = [(gap * segment, steps) for segment in range(_SEGMENTS)]
            terms = _SEGMENTS * steps * isa.depth
            size = self.emitter.private_bytes(isa.lanes, terms, len(plane.entries))
            arrays = [*plane, np.empty(size, np.uint8)]
        length = (_SEGMENTS - 1) * gap + _TERMS * isa.element.itemsize
        layout = Layout(
            _ROWS, _COLUMNS, sums.strides[0], isa.limb_bits, 3, is_first, len(runs), length
        )
        planes = [left[i * limbs[0].size :] for i in range(self.limbs)]
        call(encoded(layout), None, *planes, offsets, np.array(runs, np.int64), sums, *arrays)
