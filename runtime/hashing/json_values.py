"""Values as JSON, in the one spelling that digests, receipts and vector folders share."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fixtensor.fixedpoint.errors import UnsupportedError
from fixtensor.fixedpoint.shapes import Array
from fixtensor.runtime.binding.bound_node import Value
from fixtensor.tensor.operands import element
from fixtensor.tensor.tensor import AnyTensor, Tensor

Json = Any

_PIECE_ELEMENTS = 2**13
_WORTH_A_TABLE = 512
_ENCODER = json.JSONEncoder(separators=(",", ":"))


def as_tensor(value: Value) -> AnyTensor:
    """A map's values may be scalars."""
    return value if isinstance(value, Tensor) else Tensor(value)


def encode_value(value: Value, *, streamed: bool = False) -> Json:
    """What is `streamed` keeps its integers in arrays, for a writer or the digest to spell."""
    if value is None:
        return None
    if isinstance(value, list | tuple):
        items = (encode_value(item, streamed=streamed) for item in value)
        return {"sequence": items if streamed else list(items)}
    if isinstance(value, Mapping):
        key_type = "string" if any(isinstance(key, str) for key in value) else "int64"
        entries = {str(key): encode_value(item, streamed=streamed) for key, item in value.items()}
        return {"key_type": key_type, "map": entries}
    tensor = as_tensor(value)
    raw, name = tensor.raw, element(tensor).name
    if raw.shape != tensor.shape or name.lower().startswith("complex"):
        raise UnsupportedError(f"vectors cannot hold {name}; store the two parts as real tensors")
    elements = raw if streamed and name != "string" else decimal_strings(raw)
    return {"dtype": name, "shape": list(tensor.shape), "raw": elements}


def compact(document: Json) -> str:
    """The one way in which values are spelled: ASCII, with no spaces."""
    return _ENCODER.encode(document)


def decimal_strings(integers: Array) -> list[str]:
    flat = integers.ravel()
    return list(map(str, (flat.astype(np.int8) if flat.dtype == bool else flat).tolist()))


def decimal_pieces(integers: Array) -> Iterator[str]:
    """The text between the brackets of `compact(decimal_strings(integers))`, a piece at a time."""
    for start in range(0, integers.size, _PIECE_ELEMENTS):
        piece = integers.flat[start : start + _PIECE_ELEMENTS]
        if len(piece) >= _WORTH_A_TABLE and -(2**32) < piece.min() <= piece.max() < 2**32:
            text = _spelled_at_once(piece.astype(np.int64))
        else:
            text = ',"' + '","'.join(decimal_strings(piece)) + '"'
        yield text if start else text[1:]


def _spelled_at_once(integers: Array) -> str:
    """`,"-12"` for each: a table with a row for each integer, less the cells that stay zero."""
    rest = np.abs(integers).astype(np.uint32)
    digits = len(str(rest.max()))
    cells = np.empty((len(integers), digits + 4), np.uint8)
    cells[:, 0], cells[:, 1], cells[:, -1] = ord(","), ord('"'), ord('"')
    cells[:, 2] = (integers < 0) * ord("-")
    for place in range(digits):
        higher = rest // 10
        cells[:, -2 - place] = (rest - 10 * higher + ord("0")) * (rest > 0 if place else 1)
        rest = higher
    return cells.tobytes().translate(None, b"\0").decode()
