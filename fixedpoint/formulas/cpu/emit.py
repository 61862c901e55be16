"""Turns a formula into LLVM loops over arrays.

LLVM has integers of every width, so one emitter serves 32-bit mantissas, which it vectorises, and
512-bit intermediates alike.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from llvmlite import ir

from fixtensor.fixedpoint.formulas.cpu.layouts import Access
from fixtensor.fixedpoint.formulas.cpu.stages import BLOCK, Staging
from fixtensor.fixedpoint.formulas.formula import Formula
from fixtensor.fixedpoint.formulas.llvm import POINTER, WORD, Builder, Value
from fixtensor.fixedpoint.shapes import DType

SHORT_ROW_LANES = 16
_ATTEMPTS = 4  # after so many blocks in a row are in doubt, a call gives up its filter
_TRUTH = ir.IntType(1)

_Block = tuple[Value, Value]  # where it begins, and its size
_Magnitudes = list[tuple[int, Value]]  # each watched step, and the running OR of its magnitudes


def emit(
    name: str,
    formula: Formula,
    accesses: Sequence[Access],
    stagings: Sequence[Staging],
    is_tiled: bool,
) -> str:
    """Return the LLVM assembly of a kernel, to be called as launch.py describes.

    One for tiles is made for short rows, and reports only its fault.
    """
    count = len(accesses)
    code = Builder.for_kernel(name, count + len(formula.tables))
    if is_tiled:
        code.allow_wide_vectors()
    row = _Row(code.module, formula, accesses, stagings, is_tiled).function
    report, tables = code.function.args[1], code.arrays(count + len(formula.tables))[count:]
    attempts = code.variable(WORD(_ATTEMPTS))
    with each_row(code, count) as (length, strides, starts):
        code.call(row, [length, *strides, report, attempts, *starts, *tables])
    code.ret_void()
    return str(code.module)


@contextmanager
def each_row(
    code: Builder, count: int, skipped: int = 0
) -> Iterator[tuple[Value, list[Value], list[Value]]]:
    """Walk the layout that follows some other words.

    Yields a row's length, which is at least 1, and each operand's stride and first address in it.
    """
    head = code.fields(skipped + 3 + 3 * count)[skipped:]
    (outer_count, rows, length), strides = head[:3], head[3 : 3 + count]
    row_strides, offsets = head[3 + count : 3 + 2 * count], head[3 + 2 * count :]
    outer = code.offset(code.function.args[0], WORD(8 * (skipped + len(head))))

    @contextmanager
    def each_outer_axis() -> Iterator[list[Value]]:
        with code.steps(WORD(0), outer_count) as axis:
            words = code.element(outer, axis, 8 * (1 + count))
            yield [code.word(words, position) for position in range(1 + count)]

    planes, data = (
        code.variable(code.zext(code.is_nonzero(code.mul(rows, length)), WORD)),
        code.arrays(count),
    )
    with each_outer_axis() as (size, *_):
        code.store(code.mul(code.load(planes), size), planes)
    with code.steps(WORD(0), code.load(planes)) as plane:
        rest, firsts = code.variable(plane), list(map(code.variable, offsets))
        with each_outer_axis() as (size, *steps):
            index = code.urem(so_far := code.load(rest), size)
            code.store(code.udiv(so_far, size), rest)
            for first, step in zip(firsts, steps, strict=True):
                code.store(code.add(code.load(first), code.mul(index, step)), first)
        with code.loop(rows) as row:
            starts = [
                code.offset(start, code.add(code.load(first), code.mul(row, stride)))
                for start, first, stride in zip(data, firsts, row_strides, strict=True)
            ]
            yield length, strides, starts


class _Row:
    """The innermost loops, in a function of their own so that its pointers can be `noalias`."""

    def __init__(
        self,
        module: Value,
        formula: Formula,
        accesses: Sequence[Access],
        stagings: Sequence[Staging],
        is_tiled: bool,
    ) -> None:
        self._formula, self._accesses, self._is_tiled = formula, accesses, is_tiled
        count = len(accesses)
        parameters = [WORD] * (1 + count) + [POINTER] * (2 + count + len(formula.tables))
        self.function = ir.Function(module, ir.FunctionType(ir.VoidType(), parameters), "row")
        self.function.linkage = "internal"
        self.function.attributes.add("alwaysinline" if is_tiled else "noinline")
        length, *self._strides = self.function.args[: 1 + count]
        report, self._attempts, *self._pointers = self.function.args[1 + count :]
        for pointer in (report, self._attempts, *self._pointers):
            pointer.add_attribute("noalias")
        code = self._code = Builder(self.function.append_basic_block())

        exact, *filters = stagings
        self._values: dict[int, Value] = {}
        self._compute(sorted({x for each in stagings for x in each.once}), self._values, WORD(0))
        self._is_cut = len(exact.stages) > 1 or bool(filters)
        magnitudes = self._new_magnitudes(exact)
        with self._blocks(length) as block:
            is_open = self._try_filter(filters[0], block, magnitudes) if filters else _TRUTH(1)
            with code.if_then(is_open, likely=not filters):
                self._walk(exact, block, magnitudes)
        for number, (_, magnitude) in enumerate(magnitudes):
            slot, seen = code.element(report, WORD(number), 8), code.load(magnitude)
            bits = code.zext(seen, WORD) if is_tiled else code.resize(code.bit_length(seen), 64)
            code.store(code.extreme(">", bits, code.load(slot, typ=WORD)), slot)
        code.ret_void()

    def _new_magnitudes(self, staging: Staging) -> _Magnitudes:
        watched = staging.results[len(self._formula.outputs) * self._is_tiled :]
        kinds = (_TRUTH if self._is_tiled else ir.IntType(self._width(x)) for x in watched)
        return [(x, self._code.variable(kind(0))) for x, kind in zip(watched, kinds, strict=True)]

    def _try_filter(self, quick: Staging, block: _Block, magnitudes: _Magnitudes) -> Value:
        """Return whether the block is yet to be done."""
        code, is_open = self._code, self._code.variable(_TRUTH(1))
        attempts = code.load(self._attempts, typ=WORD)
        with code.if_then(code.is_nonzero(attempts), likely=True):
            self._walk(quick, block, own := self._new_magnitudes(quick))
            *seen, doubt = (code.load(cell) for _, cell in own)
            code.store(code.sub(attempts, WORD(1)), self._attempts)
            with code.if_then(code.not_(code.is_nonzero(doubt)), likely=True):
                for value, (_, cell) in zip(seen, magnitudes, strict=True):
                    so_far = code.load(cell)
                    code.store(code.or_(so_far, code.resize(value, so_far.type.width)), cell)
                code.store(WORD(_ATTEMPTS), self._attempts)
                code.store(_TRUTH(0), is_open)
        return code.load(is_open)

    def _walk(self, staging: Staging, block: _Block, magnitudes: _Magnitudes) -> None:
        code, (first, size), values = self._code, block, dict(self._values)
        handed_on: dict[int, Value] = {}

        def spot(position: int, place: Value) -> Value:
            return code.element(handed_on[position], place, self._width(position) // 8)

        for stage in staging.stages:
            is_short = self._is_tiled or self._is_cut
            lanes = (SHORT_ROW_LANES if is_short else None) if stage.is_vectorized else 1
            with code.loop(size, lanes) as place:
                for position in handed_on:
                    values[position] = code.load(spot(position, place), typ=values[position].type)
                self._compute(stage.steps, values, index := code.add(first, place))
                for position in stage.kept:
                    handed_on[position] = code.local_memory(self._width(position) // 8 * BLOCK)
                    code.store(values[position], spot(position, place))
                done = {
                    x: values[x] for x in stage.steps + staging.once * (stage is staging.stages[-1])
                }
                self._deliver(staging.results, done, index, magnitudes)

    @contextmanager
    def _blocks(self, length: Value) -> Iterator[_Block]:
        if not self._is_cut:
            yield WORD(0), length
            return
        with self._code.steps(WORD(0), length, BLOCK) as first:
            yield first, self._code.extreme("<", self._code.sub(length, first), WORD(BLOCK))

    def _compute(self, positions: Sequence[int], values: dict[int, Value], index: Value) -> None:
        code, tables = self._code, self._pointers[len(self._accesses) :]
        for position in positions:
            step = self._formula.instructions[position]
            args = [values[arg] for arg in step.args]
            if step.op == "input":
                operand, storage, is_small = step.detail
                address = self._address(operand, storage, index)
                value = code.read(address, storage, step.width, is_small)
            elif step.op == "word":
                operand, storage, number = step.detail
                value = code.word(self._address(operand, storage, index), number)
            elif step.op in ("lookup", "argument"):
                table, storage, number = step.detail
                row = code.zext(args[0], WORD) if args else WORD(number)
                entry = code.element(tables[table], row, storage.itemsize)
                value = code.read(entry, storage, step.width, is_small=False)
            else:
                value = code.compute(step, args)
            values[position] = code.resize(value, step.width)

    def _deliver(
        self, results: Sequence[int], done: dict[int, Value], index: Value, magnitudes: _Magnitudes
    ) -> None:
        """Write the outputs among these steps, and note what the report tells of them."""
        code, outputs = self._code, self._formula.outputs
        for number, (_, storage) in enumerate(outputs):
            if results[number] in done:
                operand = len(self._accesses) - len(outputs) + number
                code.write(done[results[number]], self._address(operand, storage, index), storage)
        for position, magnitude in magnitudes:
            if position in done:
                value = done[position]
                seen = code.is_nonzero(value) if self._is_tiled else code.magnitude(value)
                code.store(code.or_(code.load(magnitude), seen), magnitude)

    def _address(self, operand: int, storage: DType, index: Value) -> Value:
        known = {"dense": WORD(storage.itemsize), "repeated": WORD(0)}
        stride = known.get(self._accesses[operand], self._strides[operand])
        return self._code.offset(self._pointers[operand], self._code.mul(index, stride))

    def _width(self, position: int) -> int:
        return self._formula.instructions[position].width
