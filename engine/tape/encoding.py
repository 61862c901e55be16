"""Writes loop nests down as the driver's records, which serve all sizes."""

from collections.abc import Hashable, Sequence

import numpy as np

from fixtensor.engine.tape.allocation import LINE, Allocation, packed
from fixtensor.engine.tape.buffers import Buffer, Strided
from fixtensor.engine.tape.driver import PRIVATE, Record
from fixtensor.engine.tape.loop_nests import Loop, LoopNest
from fixtensor.engine.tape.tasks import Call
from fixtensor.fixedpoint.formulas.cpu.jit import Kernel
from fixtensor.fixedpoint.shapes import Array
from fixtensor.fixedpoint.sizes.expressions import Atom, Extent, atoms_in, ceil_div, polynomial


class Encoder:
    """Collects what the records of one tape refer to."""

    def __init__(self, allocation: Allocation) -> None:
        self.allocation = allocation
        self.numbers: dict[Extent, int] = {}
        """The position of each in the table of a run."""
        self.labels: list[Hashable] = [None]
        self.kernels: dict[str, Kernel] = {}
        self.constants: list[Array] = []
        """Records hold their addresses."""
        self.private_sizes: dict[Extent, None] = {}

    def position(self, number: Extent) -> int:
        return self.numbers.setdefault(number, len(self.numbers))

    def encoded(self, nest: LoopNest) -> list[int]:
        loops, calls = nest.tiled(self.allocation.private)
        private = [[x.buffer for x in call.operands if x.buffer.is_private] for _, call in calls]
        offsets, size = packed(private)
        body = _Body(self, loops, offsets)
        for task, call in calls:
            self.kernels[call.kernel.name] = call.kernel
            self.labels.append(task.label)
            body.add(call, len(self.labels) - 1)
        record = body.record._replace(work=self.position(sum(task.work for task in nest.tasks)))
        self.private_sizes[ceil_div(8 * len(record.cells), LINE) * LINE + size] = None
        return record.encoded()


class _Body:
    """The record of one nest: its cells, and the steps that bring them up to date for a tile."""

    def __init__(
        self, encoder: Encoder, loops: Sequence[Loop], offsets: dict[Buffer, Extent]
    ) -> None:
        self._encoder, self._offsets = encoder, offsets
        counts = [(encoder.position(x.extent), encoder.position(x.tile)) for x in reversed(loops)]
        self.record = Record(0, counts, [], [], [], [], [])
        self._origins: dict[int, int] = {}
        self._sizes: dict[Atom, int] = {}
        for loop in reversed(loops):
            self._origins[loop.axis] = self._new(0)
            self._sizes[next(atoms_in(loop.size))] = self._new(0)
        self._shared: dict[Hashable, int] = {}

    def add(self, call: Call, label: int) -> None:
        layout, addresses = ([self._new(0) for _ in each] for each in (call.layout, call.operands))
        for cell, word in zip(layout, call.layout, strict=True):
            self._set_word(cell, word)
        for cell, view in zip(addresses, call.operands, strict=True):
            self._set_address(cell, view)
        self.record.calls.append((call.kernel.address, layout[0], addresses[0], label))

    def _new(self, number: Extent) -> int:
        self.record.cells.append(self._encoder.position(number))
        return len(self.record.cells) - 1

    def _holding(self, number: Extent) -> int:
        if number not in self._shared:
            self._shared[number] = self._new(number)
        return self._shared[number]

    def _set_word(self, cell: int, word: Extent) -> None:
        """A word of a layout is a number, times the sizes of the tile along some axes."""
        varying: list[Atom] = []
        if not isinstance(word, int):
            varying = [atom for atom in next(iter(word.terms)) if atom in self._sizes]
            assert all(set(varying) == self._sizes.keys() & atoms for atoms in word.terms)
            word = polynomial(
                (tuple(atom for atom in atoms if atom not in varying), factor)
                for atoms, factor in word.terms.items()
            )
        self.record.cells[cell] = self._encoder.position(word)
        for number, atom in enumerate(varying):
            factor = cell if number else self._holding(word)
            self.record.products.append((cell, self._holding(0), factor, self._sizes[atom]))

    def _set_address(self, cell: int, view: Strided) -> None:
        buffer, encoder = view.buffer, self._encoder
        moves = [
            (self._holding(view.strides[axis]), self._origin(axis, view))
            for axis in (self._origins if view.strides and not buffer.is_private else ())
            if view.strides[axis] != 0
        ]
        first = self._new(0) if moves else cell
        start: Extent
        if isinstance(buffer.content, np.ndarray):
            encoder.constants.append(buffer.content)
            start = buffer.content.ctypes.data
        else:
            is_private = buffer.is_private
            slot, start = (
                (PRIVATE, self._offsets[buffer]) if is_private else encoder.allocation.of(buffer)
            )
            self.record.slots.append((first, slot))
        self.record.cells[first] = encoder.position(start + view.offset)
        for number, (stride, origin) in enumerate(moves):
            self.record.products.append((cell, cell if number else first, stride, origin))

    def _origin(self, axis: int, view: Strided) -> int:
        if view.repeats == 1 or axis != len(view.shape) - 3:
            return self._origins[axis]
        if (key := (axis, view.repeats)) not in self._shared:
            self._shared[key] = cell = self._new(0)
            self.record.quotients.append((cell, self._origins[axis], self._holding(view.repeats)))
        return self._shared[key]
