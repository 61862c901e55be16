"""An elementwise formula as a launch."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from llvmlite import ir

from fixtensor.engine.gpu import grid
from fixtensor.engine.gpu.grid import GpuInstructions, Thread, Walk
from fixtensor.engine.gpu.launches import Launch, Word
from fixtensor.engine.tape.buffers import Strided
from fixtensor.engine.tape.exits import NoKernelError
from fixtensor.fixedpoint.formulas.cpu.formula_source import FormulaSource
from fixtensor.fixedpoint.formulas.cpu.layouts import Access, accesses_along, merged_axes
from fixtensor.fixedpoint.formulas.formula import Formula
from fixtensor.fixedpoint.formulas.llvm import POINTER, WORD, Value
from fixtensor.fixedpoint.formulas.samples import Samples, by_group, draw_samples
from fixtensor.fixedpoint.formulas.storage import to_objects, to_storage
from fixtensor.fixedpoint.formulas.traced import TracedFormula
from fixtensor.fixedpoint.shapes import Array

_TRIAL_LANES, _TRIAL_SPAN, _TRIAL_ROW = 8, 24, 59  # a row of two spans and a part of one


def formula_launch(
    trace: TracedFormula, reads: Sequence[Strided], writes: Sequence[Strided], label: Hashable
) -> Launch:
    shape, order, kernels = writes[0].shape, writes[0].order, trace.for_tiles
    if not kernels.can_be_compiled:
        raise NoKernelError
    operands = [view.with_rank(len(shape)) for view in (*reads, *writes)]
    strides = [[view.strides[axis] for axis in order] for view in operands]
    walk = Walk.elementwise(merged_axes([shape[axis] for axis in order], strides))
    accesses = accesses_along(walk.axes[-1], [view.storage.itemsize for view in operands])
    source = GridFormula(kernels.plain, kernels.lowered, accesses, rank=walk.rank)
    return grid.launch(source, walk.words(operands, source.other_words(may_filter=True)), label)


@dataclass(frozen=True)
class GridFormula(FormulaSource):
    """Each element takes the filter, if there is one, and the exact steps if it is in doubt."""

    rank: int = 1

    @property
    def description(self) -> object:
        return super().description, self.rank

    @property
    def _gathers(self) -> bool:
        return False

    def other_words(self, *, may_filter: bool) -> list[Word]:
        """A check turns the filter off, since few samples would reach the exact steps."""
        return [int(may_filter), *(Strided.of_constant(x.array) for x in self.lowered.tables)]

    def assembly(self, name: str) -> str:
        formula, count = self.lowered, len(self.accesses)
        thread = Thread(name, self.rank, count, 1 + len(formula.tables))
        code, (may_filter, *tables) = thread.code, thread.others
        sizes = [storage.itemsize for storage in self._storages()]
        for operand, access in enumerate(self.accesses):
            known = {"dense": WORD(sizes[operand]), "repeated": WORD(0)}
            thread.strides[operand] = known.get(access, thread.strides[operand])
        with thread.each_index() as index:
            addresses = [thread.address(operand, index) for operand in range(count)]
            pointers = [thread.report, *addresses, *map(thread.pointer, tables)]
            element = _Element(code, formula, count, pointers)
            if len(self.stagings) == 1:
                element.deliver(element.computed(formula.results))
            else:
                *results, doubt = element.computed(formula.filter)
                is_sure = code.and_(code.is_nonzero(may_filter), code.not_(code.is_nonzero(doubt)))
                with code.if_else(is_sure, likely=True) as (sure, in_doubt):
                    with sure:
                        element.deliver(results)
                    with in_doubt:
                        code.call(_exact_steps(code.module, formula, count), pointers)
        return thread.finished()

    def _storages(self) -> list[np.dtype[np.generic]]:
        """Of each operand. One that is not read may have any."""
        formula, unread = self.plain, np.dtype(np.int32)
        reads = range(len(self.accesses) - len(formula.outputs))
        inputs = (formula.inputs[i].storage if i in formula.inputs else unread for i in reads)
        return [*inputs, *(storage for _, storage in formula.outputs)]

    def difference(self, call: Callable[..., None]) -> str | None:
        reads = self.accesses[: len(self.accesses) - len(self.plain.outputs)]
        samples = draw_samples(self.plain, [access == "repeated" for access in reads])
        if not samples.is_allowed.any():
            return None
        ways = (True, False)[: len(self.stagings)]
        checks = (_Check(self, samples, call, may_filter) for may_filter in ways)
        return next((difference for check in checks for difference in check.differences()), "")


class _Element:
    """The steps for one element, given the report, each operand's address and the tables."""

    def __init__(
        self, code: GpuInstructions, formula: Formula, count: int, pointers: Sequence[Value]
    ) -> None:
        self._code, self._formula, self._report = code, formula, pointers[0]
        self._addresses, self._tables = pointers[1 : 1 + count], pointers[1 + count :]

    def computed(self, results: Sequence[int]) -> list[Value]:
        values: dict[int, Value] = {}
        for position in self._formula.needed_for(results):
            step = self._formula.instructions[position]
            args = [values[arg] for arg in step.args]
            values[position] = self._code.evaluate(
                step, args, lambda operand, _: self._addresses[operand], self._tables
            )
        return [values[position] for position in results]

    def deliver(self, results: Sequence[Value]) -> None:
        code, outputs = self._code, self._formula.outputs
        targets = self._addresses[-len(outputs) :]
        for value, address, (_, storage) in zip(results, targets, outputs, strict=False):
            code.write(value, address, storage)
        if self._formula.fault is not None:
            with code.if_then(code.is_nonzero(results[-1]), likely=False):
                code.store(WORD(1), self._report)


def _exact_steps(module: Value, formula: Formula, count: int) -> Value:
    """A function of their own, or LLVM would take some of them ahead of the loop."""
    parameters = [POINTER] * (1 + count + len(formula.tables))
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), parameters), "exact")
    function.linkage = "internal"
    function.attributes.add("noinline")
    code = GpuInstructions(function.append_basic_block())
    element = _Element(code, formula, count, function.args)
    element.deliver(element.computed(formula.results))
    code.ret_void()
    return function


class _Check:
    """Runs a kernel on rows of samples, which are given by their flat positions."""

    def __init__(
        self, source: GridFormula, samples: Samples, call: Callable[..., None], may_filter: bool
    ) -> None:
        self._source, self._samples, self._call = source, samples, call
        self._others = source.other_words(may_filter=may_filter)

    def differences(self) -> Iterator[str]:
        samples, groups = self._samples, by_group(self._samples.is_allowed)
        rows = np.array([np.resize(group, _TRIAL_ROW) for group in groups if len(group)])
        picks = rows[grid.trial_rows(len(rows), self._source.rank)]
        outputs, has_faulted = self._run(picks)
        for number, (found, all_wanted) in enumerate(zip(outputs, samples.outputs, strict=True)):
            wanted = to_storage(np.where(samples.is_allowed, all_wanted, 0), found.dtype)
            if (is_wrong := found != wanted.ravel()[picks]).any():
                value, sample = to_objects(found[is_wrong])[0], picks[is_wrong][0]
                shown = self._shown(sample)
                yield f"output {number} is {value} and not {all_wanted.flat[sample]} for {shown}"
        if has_faulted:
            yield "it reports a fault where there is none"
        for bad in [group[0] for group in by_group(samples.is_forbidden) if len(group)][:3]:
            if not self._run(np.full((1,) * (self._source.rank + 1), bad))[1]:
                yield f"it lets pass the forbidden {self._shown(bad)}"

    def _run(self, picks: Array) -> tuple[list[Array], bool]:
        source, inputs = self._source, self._samples.inputs
        arrays = [x.ravel()[picks] for x in inputs]
        arrays += [grid.unwritten(picks.shape, storage) for _, storage in source.lowered.outputs]
        arrays = list(map(_spaced, arrays, source.accesses))
        walk = Walk(grid.trial_axes(arrays), _TRIAL_LANES, _TRIAL_SPAN)
        operands = list(map(Strided.of_constant, arrays))
        return grid.trial(self._call, walk.words(operands, self._others), operands[len(inputs) :])

    def _shown(self, sample: int) -> str:
        return f"inputs {[to_objects(values).flat[sample] for values in self._samples.inputs]}"


def _spaced(array: Array, access: Access) -> Array:
    if access == "repeated":
        return np.broadcast_to(array[..., :1], array.shape)
    return array if access == "dense" else array.repeat(2, axis=-1)[..., ::2]
