"""The SHA-256 that stands for a run's outputs, however they were cut into batches."""

import hashlib
from collections.abc import Mapping

import numpy as np

from fixtensor.fixedpoint.errors import InvalidValueError, located
from fixtensor.runtime.binding.bound_node import Value
from fixtensor.runtime.hashing.json_values import Json, compact, decimal_pieces, encode_value
from fixtensor.tensor.tensor import Tensor

Text = list[bytes | memoryview]


class OutputDigest:
    """One output, taken in as encoded pieces that follow each other along the first axis."""

    def __init__(self, first: Json) -> None:
        self.key = next((key for key in ("raw", "sequence") if key in (first or ())), None)
        self.head: Json = first if self.key is None else {**first, self.key: None}
        """The whole output as JSON, but for its array of elements, which belongs under `key`."""
        self._elements, self._count = hashlib.sha256(b"["), 0

    @property
    def length(self) -> int:
        """The size of a tensor's first axis, or the number of items of a sequence."""
        return next(iter(self.head["shape"]), 1) if self.key == "raw" else self._count

    def extend_shape(self, piece: Json) -> None:
        shape, more = self.head.get("shape"), piece.get("shape")
        if shape is None and more is None:
            return
        if not shape or not more or shape[1:] != more[1:]:
            raise InvalidValueError(
                f"batches give the shapes {shape} and {more}, which cannot be joined; "
                "run them one by one, or export them as vectors"
            )
        self.head["shape"] = [shape[0] + more[0], *shape[1:]]

    def add_elements(self, piece: Json) -> Text:
        """Return the text that the piece adds between the array's brackets."""
        items = piece[self.key] if self.key else []
        text: Text
        if isinstance(items, np.ndarray):
            count, text = items.size, list(decimal_pieces(items))
        else:
            count, text = len(items), [compact(items)[1:-1].encode()]
        text = [b",", *text] if self._count and count else text
        for part in text:
            self._elements.update(part)
        self._count += count
        return text

    def summary(self) -> Json:
        elements = self._elements.copy()
        elements.update(b"]")
        return self.head if self.key is None else {**self.head, self.key: elements.hexdigest()}


class RunDigest:
    def __init__(self) -> None:
        self.outputs: dict[str, OutputDigest] = {}

    def add(self, piece: Mapping[str, Value]) -> dict[str, Text]:
        """Take a batch's outputs, and return the text that each adds to its array of elements."""
        texts = {}
        for name, value in piece.items():
            encoded = encode_value(value, streamed=isinstance(value, Tensor))
            if name in self.outputs:
                with located(f"output {name!r}"):
                    self.outputs[name].extend_shape(encoded)
            else:
                self.outputs[name] = OutputDigest(encoded)
            texts[name] = self.outputs[name].add_elements(encoded)
        return texts

    def hexdigest(self) -> str:
        summaries = {name: output.summary() for name, output in self.outputs.items()}
        return hashlib.sha256(compact(summaries).encode()).hexdigest()


def digest(outputs: Mapping[str, Value]) -> str:
    """The SHA-256 that `fixtensor run` prints for these outputs, and that a receipt holds.

    Args:
        outputs: A run's outputs by name, in the model's order.

    Example:
        >>> import fixtensor as ft
        >>> ft.vectors.digest({"y": ft.Tensor([1.5, -2], ft.FP16x16)})
        '40447b3e451e05d3...'
    """
    whole = RunDigest()
    whole.add(outputs)
    return whole.hexdigest()
