"""The int32 sums of a few rows times one panel, which a micro-kernel keeps in registers."""

import functools
from collections.abc import Sequence

from llvmlite import ir

from fixtensor.engine.products.instruction_sets import VECTORS
from fixtensor.engine.products.kernels import Emitter
from fixtensor.fixedpoint.formulas.llvm import Value


class Accumulators:
    """Each limb of each row is a line. An instruction takes `isa.rows` lines at once."""

    def __init__(self, emitter: Emitter, starts: list[list[Value]]) -> None:
        self._emitter, self._code, self._isa = emitter, emitter.code, emitter.isa
        lines, together = [start for limbs in starts for start in limbs], emitter.isa.rows
        lines += lines[-1:] * (-len(lines) % together)
        self._groups = [lines[i : i + together] for i in range(0, len(lines), together)]
        self.cells = [emitter.zeros(VECTORS * together) for _ in self._groups]

    def add_step(self, offset: Value, weights: Sequence[Value]) -> None:
        """The weights come as they are packed: column by column."""
        code, isa = self._code, self._isa
        by_part = [self._part_of(weights, part) for part in range(isa.parts)]
        for starts, cells in zip(self._groups, self.cells, strict=True):
            lines = self._steps([code.offset(start, offset) for start in starts])
            for part, vectors in enumerate(by_part):
                left = lines if isa.rows > 1 else code.picked(lines, lines, [part] * isa.lanes)
                for cell, vector in zip(cells, vectors, strict=True):
                    code.store(self._with_products(code.load(cell), left, vector), cell)

    def totals(self, row: int, vector: int) -> list[Value]:
        """For each of a row's limbs, its sums in one vector's worth of columns."""
        code, together, limbs = self._code, self._isa.rows, self._emitter.limbs
        columns, found = self._isa.lanes // together, []
        for line in range(row * limbs, (row + 1) * limbs):
            cells = self.cells[line // together][vector * together :][:together]
            first = line % together * columns
            places = [
                i * self._isa.lanes + first + j for i in range(together) for j in range(columns)
            ]
            found.append(code.picked(code.load(cells[0]), code.load(cells[-1]), places))
        return found

    def _part_of(self, weights: Sequence[Value], part: int) -> list[Value]:
        parts = self._isa.parts
        places = range(part, parts * self._isa.lanes, parts)
        pairs = zip(weights[::parts], weights[parts - 1 :: parts], strict=True)
        return [self._code.picked(a, b, places) for a, b in pairs]

    def _steps(self, addresses: list[Value]) -> Value:
        """A vector that begins with a step of each line."""
        code, emitter = self._code, self._emitter
        vector = ir.VectorType(emitter.step, emitter.steps_a_vector)(ir.Undefined)
        for place, address in enumerate(addresses):
            step = code.load(address, typ=emitter.step, align=1)
            vector = code.insert_element(vector, step, emitter.step(place))
        if self._isa.parts > 1 and self._isa.intrinsic:
            # SDOT repeats a lane for nothing, but LLVM would load each part and repeat that.
            vector = code.asm(
                ir.FunctionType(vector.type, [vector.type]), "", "=w,0", [vector], False
            )
        return code.bitcast(vector, emitter.vector)

    def _with_products(self, sums: Value, left: Value, right: Value) -> Value:
        code, isa, vector = self._code, self._isa, self._emitter.vector
        elements = ir.VectorType(self._emitter.element, 32 * isa.lanes // isa.element_bits)
        a, b = (code.bitcast(x, elements) for x in (left, right))
        if not isa.intrinsic:
            return functools.reduce(code.add, self._plain_products(a, b), sums)
        if isa.has_bytes:
            return code.intrinsic(
                isa.intrinsic, vector, sums, *((a, b) if isa.rows > 1 else (b, a))
            )
        return code.add(sums, code.intrinsic(isa.intrinsic, vector, a, b))  # VNNI fuses the two

    def _plain_products(self, a: Value, b: Value) -> list[Value]:
        """What the instruction adds up: a vector for each term."""
        code, isa = self._code, self._isa
        depth = isa.depth // isa.parts
        rows, columns = zip(
            *(divmod(lane, isa.lanes // isa.rows) for lane in range(isa.lanes)), strict=True
        )

        def term_of(x: Value, lines: Sequence[int], term: int) -> Value:
            picked = code.picked(x, x, [line * depth + term for line in lines])
            return code.sext(picked, self._emitter.vector)

        return [code.mul(term_of(a, rows, i), term_of(b, columns, i)) for i in range(depth)]
