"""What a proof makes public, as `prove` and `verify` print it."""

from collections.abc import Iterator, Mapping
from typing import Any

from fixtensor.cli.output.terminal import aligned, printable
from fixtensor.tensor.tensor import Tensor


def public_lines(values: Mapping[str, Any]) -> Iterator[str]:
    """Every element, with a line for each along all axes but the last."""
    for name, value in values.items():
        if isinstance(value, int):
            yield printable(f"{name}  {value}")
            continue
        kind = f"{value.dtype.__name__} " if isinstance(value, Tensor) else ""
        yield printable(f"{name}  {kind}{list(value.shape)}")
        rows = value.reshape(-1, value.shape[-1] if value.ndim else 1).tolist()
        yield from (f"  {line}" for line in aligned([[*map(str, row)] for row in rows]))
