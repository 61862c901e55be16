"""A value's summary: a short JSON text with its type, its shape and the hash of its elements."""

import hashlib
import json
from collections.abc import Iterable, Mapping

import numpy as np

from fixtensor.fixedpoint.formulas.storage import storage_for
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.shapes import Array, Shape
from fixtensor.runtime.binding.bound_node import Partial, Value
from fixtensor.runtime.binding.discards import undefined
from fixtensor.runtime.hashing.json_values import Json
from fixtensor.tensor.elements.fixed import FixedElement
from fixtensor.tensor.operands import element, integers
from fixtensor.tensor.tensor import Tensor

# RFC 8785, as long as keys are ASCII and numbers are integers below 2^53.
canonical = json.JSONEncoder(ensure_ascii=False, sort_keys=True, separators=(",", ":")).encode


def utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def text_hash(text: str) -> str:
    return hashlib.sha256(utf8(text)).hexdigest()


def json_hash(document: Json) -> str:
    return text_hash(canonical(document))


def listed(texts: Iterable[str]) -> str:
    """The JSON array of these JSON texts."""
    return f"[{','.join(texts)}]"


def summary(value: Value) -> str:
    if value is None:
        return "null"
    if isinstance(value, list | tuple):
        return listed(map(summary, value))
    if isinstance(value, Mapping):
        entries = (listed([canonical(str(key)), summary(item)]) for key, item in value.items())
        return f'{{"map":{listed(entries)}}}'
    tensor = value if isinstance(value, Tensor) else Tensor(value)  # a map's may be scalars
    kind = element(tensor)
    if isinstance(kind, FixedElement):
        return _tensor(kind.name, tensor.shape, _words(integers(tensor)))
    raw = tensor.raw
    if raw.shape != tensor.shape:  # the two mantissas of each complex number
        return _tensor(kind.name, tensor.shape, _words(Integers.of(raw)))
    return array_summary(raw, kind.name)


def marks_summary(tensor: Partial) -> str:
    """0 for an element with a value, 1 for one that holds what floats would, and else 2."""
    marks = np.where(undefined(tensor), np.where(tensor.causes["is_known"], 1, 2), 0)
    return array_summary(marks.astype(np.uint8))


def array_summary(array: Array, name: str | None = None) -> str:
    """For strings, truth values, integers, and the floats of weights or of index arithmetic."""
    if array.dtype.kind in "OU":
        return _tensor("string", array.shape, utf8(canonical(array.ravel().tolist())))
    name = name or array.dtype.name
    if name in ("int2", "int4", "uint2", "uint4"):
        array = array.astype(np.int8)
    return _tensor(name, array.shape, np.ascontiguousarray(array).reshape(-1).view(np.uint8))


def _words(mantissas: Integers) -> Array:
    """Each in as few 32-bit words as all of them fit, however they are stored.

    Hashing nodes takes most of their run's time, and a format's full width would double it.
    """
    if mantissas.bits < 32:
        return np.ascontiguousarray(mantissas.stored_as(np.dtype("<i4")))
    storage = storage_for(mantissas.bits)
    flat = np.ascontiguousarray(mantissas.stored_as(storage)).reshape(-1)
    words = flat.view("<i4").reshape(len(flat), storage.itemsize // 4)
    while words.shape[1] > 1 and np.array_equal(words[:, -1], words[:, -2] >> 31):
        words = words[:, :-1]
    return np.ascontiguousarray(words)


def _tensor(dtype: str, shape: Shape, elements: Array | bytes) -> str:
    digest = hashlib.sha256(elements).hexdigest()  # type: ignore[arg-type]
    return f'{{"dtype":"{dtype}","sha256":"{digest}","shape":{listed(map(str, shape))}}}'
