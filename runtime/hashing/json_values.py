"""Values as JSON, in the one spelling that digests, receipts and vector folders share."""

import json
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np

from fixtensor.fixedpoint.errors import UnsupportedError
from fixtensor.fixedpoint.formulas.settings import current_engine
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.shapes import Array
from fixtensor.runtime.binding.bound_node import Value
from fixtensor.tensor.operands import data, element
from fixtensor.tensor.tensor import AnyTensor, Tensor

Json = Any

_PIECE_ELEMENTS = 2**14
_FEWEST_FOR_A_KERNEL, _PLAIN_BUDGET = 256, 2**18
_KERNEL_STORAGES = {
    np.dtype(x): np.dtype("i8" if x in ("u4", "i8") else "i4")
    for x in ("i1", "u1", "i2", "u2", "i4", "u4", "i8")
}
_elements_seen = 0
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
    held, name = data(tensor), element(tensor).name
    if isinstance(held, Integers) and held.storage.kind == "i":
        raw = held.whole().array  # `Tensor.raw` would widen them
    elif (raw := tensor.raw).shape != tensor.shape or name.lower().startswith("complex"):
        raise UnsupportedError(f"vectors cannot hold {name}; store the two parts as real tensors")
    elements = raw if streamed and name != "string" else decimal_strings(raw)
    return {"dtype": name, "shape": list(raw.shape), "raw": elements}


def compact(document: Json) -> str:
    """The one way in which values are spelled: ASCII, with no spaces."""
    return _ENCODER.encode(document)


def decimal_strings(integers: Array) -> list[str]:
    flat = integers.ravel()
    return list(map(str, (flat.astype(np.int8) if flat.dtype == bool else flat).tolist()))


def decimal_pieces(integers: Array) -> Iterator[memoryview]:
    """The ASCII between the brackets of `compact(decimal_strings(integers))`, a piece at a time."""
    flat = integers.reshape(-1) if integers.flags.c_contiguous else integers.flat
    for start in range(0, integers.size, _PIECE_ELEMENTS):
        piece = flat[start : start + _PIECE_ELEMENTS]
        text = _by_kernel(piece)
        text = text or memoryview((',"' + '","'.join(decimal_strings(piece)) + '"').encode())
        yield text if start else text[1:]


def _by_kernel(integers: Array) -> memoryview | None:
    """`,"-12"` for each, once Python has spent as long on such work as loading a kernel takes."""
    global _elements_seen
    if len(integers) < _FEWEST_FOR_A_KERNEL or integers.dtype not in _KERNEL_STORAGES:
        return None
    _elements_seen += len(integers)
    engine = current_engine()
    if not (_elements_seen > _PLAIN_BUDGET if engine == "automatic" else engine == "compiled"):
        return None
    text = _kernel_speller()(integers.astype(_KERNEL_STORAGES[integers.dtype], copy=False))
    return None if text is None else text.data


@cache
def _kernel_speller() -> Callable[[Array], Array | None]:
    from fixtensor.runtime.hashing.decimal_kernel import spelled  # loads LLVM

    return spelled
