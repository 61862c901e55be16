"""The units of work on a tape."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

from fixtensor.engine.tape.buffers import Buffer, Strided
from fixtensor.engine.tape.exits import NoKernelError
from fixtensor.fixedpoint.formulas.cpu.jit import Kernel, Source, checked_kernel
from fixtensor.fixedpoint.shapes import Array
from fixtensor.fixedpoint.sizes.expressions import Extent, Extents


class Call(NamedTuple):
    """A kernel's work on a tile. Operands are given for the first, and move by their strides."""

    kernel: Kernel
    layout: Sequence[Extent]
    operands: Sequence[Strided]


class Tile(NamedTuple):
    sizes: Extents
    """Where the last tile may be shorter than the others, a variable that the driver sets."""
    largest: Extents
    private: Mapping[Buffer, Strided]
    """The stand-ins of the buffers that no other tile needs."""

    def placed(self, view: Strided) -> Strided:
        return self.private.get(view.buffer, view)


class Task(NamedTuple):
    """Work on every element of a shape, which can be done a tile at a time.

    What it reads and writes has that rank, and a tile needs only its own part of each.
    """

    shape: Extents
    reads: Sequence[Strided]
    writes: Sequence[Strided]
    calls: Callable[[Tile], list[Call]]
    work: Extent
    """An estimate, in 32-bit steps and bytes moved. A core does about a hundred a nanosecond."""
    lookups: Sequence[Strided] = ()
    """What any tile may read anywhere."""
    whole_axes: frozenset[int] = frozenset()
    """Those that no tile may cut."""
    tile: Extents | None = None
    """The sizes that it insists on."""
    rows_together: int = 0
    """If set, a tile must be whole rows of one matrix, and had best be a multiple of so many."""
    matrices_together: int = 1
    """Or else of just so many neighbouring matrices."""
    label: Hashable = None
    """Names it, if one of its kernels reports a fault."""


class Callback(NamedTuple):
    """Work for which there is no kernel. The function returns a C-contiguous array."""

    function: Callable[..., Array]
    reads: Sequence[Strided]
    write: Strided

    @property
    def views(self) -> list[Strided]:
        return [*self.reads, self.write]


def required_kernel(source: Source, *, is_tuned_only: bool = False) -> Kernel:
    if (kernel := checked_kernel(source, is_tuned_only=is_tuned_only)) is None:
        raise NoKernelError
    return kernel
