"""How a tool's table says for which operators, and in which forms, we promise its bits."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol, TypeAlias

from fixtensor.fixedpoint.formats import WIDEST
from fixtensor.ops.registry import Key, key_of
from fixtensor.tensor.tensor import AnyTensor


class Use(Protocol):
    """A node within its model. Inputs go by position."""

    @property
    def attributes(self) -> Mapping[str, Any]: ...

    @property
    def has_further_outputs(self) -> bool: ...

    @property
    def has_constant_input(self) -> bool: ...

    def numbers(self) -> list[AnyTensor | None]:
        """For each input, the fixed-point constant that it is or was rearranged from."""

    def integers(self, attribute: str, position: int) -> list[int]:
        """An attribute, or the constant input that stands for it; empty if there is neither."""

    def ranks(self) -> list[int | None]:
        """Known for the model's constants and declared inputs."""

    def follows(self, operator: Callable[..., Any], inputs: int | None = None) -> bool:
        """Whether one of the leading inputs comes from that operator, perhaps rearranged."""


# Words the forms of a use in which the tool may give other bits, as they follow an operator's name.
Doubt: TypeAlias = Callable[[Use], Iterator[str]]


class Promises:
    """An operator is given by its function, which here stands for all of its opsets."""

    def __init__(self) -> None:
        self.largest_scales: dict[Key, int] = {}
        self.doubts: dict[tuple[Key, bool], list[Doubt]] = defaultdict(list)
        """By operator, and by whether all of the node's inputs are constant."""

    def add(self, *operators: Callable[..., Any], largest_scale: int = WIDEST) -> None:
        self.largest_scales.update(dict.fromkeys(map(key_of, operators), largest_scale))

    def unless(
        self, *operators: Callable[..., Any], of_constants: bool = False
    ) -> Callable[[Doubt], Doubt]:
        def register(doubt: Doubt) -> Doubt:
            for key in map(key_of, operators):
                self.doubts[key, of_constants].append(doubt)
            return doubt

        return register
