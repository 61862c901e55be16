"""The units of work on a GPU's tape."""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, TypeAlias

from fixtensor.engine.tape.buffers import Strided
from fixtensor.fixedpoint.formulas.cpu.jit import Kernel
from fixtensor.fixedpoint.shapes import Array
from fixtensor.fixedpoint.sizes.expressions import Extent


class Report:
    """Stands for the address of a word that the launch sets, if it meets values that it forbids."""


Word: TypeAlias = Extent | Strided | Report
"""A view stands for its address."""


class Launch(NamedTuple):
    start: Callable[[Array, int], None]
    """Takes the values of the words, and the address of the first."""

    words: Sequence[Word]
    label: Hashable = None
    """Names it, if it reports a fault."""

    kernel: Kernel | None = None
    is_on_cpu: bool = False
    """If so, it must not be given what a faulty launch has left."""

    @property
    def views(self) -> list[Strided]:
        return [word for word in self.words if isinstance(word, Strided)]
