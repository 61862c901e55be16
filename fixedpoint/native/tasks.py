"""The units of work on a tape."""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from fixtensor.fixedpoint.compiler.cpu.jit import Kernel, Source, checked_kernel
from fixtensor.fixedpoint.native.exits import NoKernelError
from fixtensor.fixedpoint.native.places import Place
from fixtensor.fixedpoint.shapes import Array, Shape


class Call(NamedTuple):
    """A kernel's work on the first tile. Each operand's strides lead to the other tiles."""

    kernel: Kernel
    layout: bytes
    operands: Sequence[Place]


# Where the first tile of a place lies: a value that no other tile needs is moved to private memory.
Placer = Callable[[Place], Place]


class Task(NamedTuple):
    """Work on every element of a shape, which can be done a tile at a time.

    All its places have that rank, and broadcast to that shape.
    """

    shape: Shape
    reads: Sequence[Place]
    writes: Sequence[Place]
    calls: Callable[[Shape, Placer], list[Call]]
    """For a tile of these sizes."""
    work: int
    """An estimate, in 32-bit steps and bytes moved. A core does about a hundred a nanosecond."""
    whole_axes: frozenset[int] = frozenset()
    """Those that no tile may cut."""
    tile: Shape | None = None
    """The sizes that it insists on. Such a task may read anywhere in its inputs."""
    label: Hashable = None
    """Names it, if one of its kernels reports a fault."""


class PythonTask(NamedTuple):
    """Work for which there is no kernel. It returns a C-contiguous array."""

    function: Callable[..., Array]
    reads: Sequence[Place]
    write: Place

    @property
    def places(self) -> list[Place]:
        return [*self.reads, self.write]


def required_kernel(source: Source, *, is_tuned_only: bool = False) -> Kernel:
    if (kernel := checked_kernel(source, is_tuned_only=is_tuned_only)) is None:
        raise NoKernelError
    return kernel
