"""The suffix with which a source asks for its elements in another order."""

import math
import re
from dataclasses import dataclass

from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.shapes import Array, Shape

# The axes of ONNX's images and filters.
_LETTERS = ("NCW", "NCHW", "NCDHW", "OIW", "OIHW", "OIDHW")
_SUFFIX = re.compile(r"(?:\.([0-9]{1,9}(?:x[0-9]{1,9})+))?\.(T[0-9]*|[NCOIDHW]{3,5})\Z")


@dataclass(frozen=True)
class ElementOrder:
    shape: Shape | None
    """The shape in which the elements are read first, if not their own."""
    order: str
    """T, which reverses the axes; T and their numbers; or their letters."""

    def applied(self, values: Array) -> Array:
        shape = self.shape or values.shape
        if math.prod(shape) != values.size:
            raise InvalidValueError(f"shape {list(values.shape)} cannot be read as {list(shape)}")
        axes = self._axes(len(shape))
        if sorted(axes) != list(range(len(shape))):
            raise InvalidValueError(
                f"{self.order} does not order the {len(shape)} axes of shape {list(shape)}; name "
                "each once, by number as in T0231, or by the letters of NCHW or OIHW"
            )
        return values.reshape(shape).transpose(axes)

    def _axes(self, rank: int) -> list[int]:
        if self.order.startswith("T"):
            return [int(digit) for digit in self.order[1:]] or list(reversed(range(rank)))
        usual = next((x for x in _LETTERS if sorted(x) == sorted(self.order)), "")
        return [usual.find(letter) for letter in self.order]


def split_layout(source: str) -> tuple[str, ElementOrder | None]:
    """The name before any suffix, and what that suffix says."""
    if not (found := _SUFFIX.search(source)):
        return source, None
    shape = tuple(map(int, found[1].split("x"))) if found[1] else None
    return source[: found.start()], ElementOrder(shape, found[2])
