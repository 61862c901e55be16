"""JSON and JSON Lines: nested lists, an object by input name, or ezkl's `input_data`."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from fixtensor.cli.readers.shapes import holds_text, shape_of_list, shape_of_table
from fixtensor.fixedpoint.errors import FixtensorError, InvalidValueError, at_index
from fixtensor.fixedpoint.rationals.outside_values import exact_number
from fixtensor.fixedpoint.scalar import Fixed
from fixtensor.fixedpoint.shapes import Array, Shape
from fixtensor.runtime.graph import ValueInfo, outermost
from fixtensor.tensor.tensor import Tensor

EZKL_KEY = "input_data"
_NOT_SPACE = re.compile(r"\S")
_FELT = re.compile("[0-9a-fA-F]{64}")  # little-endian


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        key = next(key for key, count in Counter(key for key, _ in pairs).items() if count > 1)
        raise InvalidValueError(f"it has the key {key!r} twice; keep one")
    return members


def json_documents(text: str) -> list[Any]:
    """The one document of a JSON file, or each of JSON Lines."""
    decoder = json.JSONDecoder(parse_float=Decimal, object_pairs_hook=_without_repeats)
    documents, end = [], 0
    try:
        while start := _NOT_SPACE.search(text, end):
            document, end = decoder.raw_decode(text, start.start())
            documents.append(document)
    except json.JSONDecodeError as error:
        place = f"row {error.lineno}, column {error.colno}"
        raise InvalidValueError(f"{place}: it is not valid JSON ({error.msg})") from None
    except FixtensorError:
        raise
    except (ValueError, ArithmeticError, RecursionError):
        raise InvalidValueError("it has a number too long, or lists too deep, to be read") from None
    if not documents:
        raise InvalidValueError("it is empty")
    return documents


def _array(document: Any, is_text: bool) -> Array:
    """Go down level by level, so that a fault can be given its index."""
    shape: Shape = ()
    level = [document]

    def place(position: int) -> str:
        return at_index(tuple(map(int, np.unravel_index(position, shape))))

    while level and isinstance(level[0], list) and len(shape) < 32:
        length = len(level[0])
        for position, item in enumerate(level):
            if not isinstance(item, list) or len(item) != length:
                found = f"{len(item)} values" if isinstance(item, list) else "no list"
                raise InvalidValueError(
                    f"it has {found}{place(position)}, but {length}{place(0)}; "
                    "give rows of equal length"
                )
        shape, level = (*shape, length), [item for row in level for item in row]
    kinds = set(map(type, level))
    if shape and type(None) in kinds:  # pandas writes a missing value as null
        level = [("" if is_text else "nan") if item is None else item for item in level]
    are_sound = kinds <= ({str} if is_text else {int, float, Decimal})
    for position, item in enumerate(() if are_sound else level):
        if not (isinstance(item, str) if is_text else _is_number(item)):
            shown = json.dumps(item, default=float)[:40]
            wanted = "a string" if is_text else "a number"
            raise InvalidValueError(f"{shown}{place(position)} is not {wanted}")
    return np.fromiter(level, object, len(level)).reshape(shape)


def _is_number(item: Any) -> bool:
    if not isinstance(item, str):
        return isinstance(item, int | float | Decimal)
    try:
        exact_number(item)
    except InvalidValueError:
        return False
    return "/" not in item  # more likely a date than a fraction


def json_value(document: Any, info: ValueInfo) -> Any:
    """One input. A flat list, or a list of flat samples, takes the shape that the model wants."""
    if not info.type.startswith("tensor"):
        return _structure(document, info.type)
    array = _array(document, holds_text(info))
    if info.shape is None or array.ndim >= min(len(info.shape), 3):
        return array
    if array.ndim == 2:
        return array.reshape(shape_of_table(array.shape[0], array.shape[1], info))
    return array.reshape(shape_of_list(array.size, info))


def _structure(document: Any, type_name: str) -> Any:
    kind, inner = outermost(type_name)
    if kind == "tensor":
        return _array(document, inner == "string")
    if kind == "optional":
        return None if document is None else _structure(document, inner)
    if kind == "seq" and isinstance(document, list):
        return [_structure(item, inner) for item in document]
    key_type, _, value_type = inner.partition(",")
    if kind == "map" and isinstance(document, dict):
        if key_type == "string":
            return {key: _structure(item, value_type) for key, item in document.items()}
        if all(re.fullmatch("-?[0-9]{1,19}", key) for key in document):
            return {int(key): _structure(item, value_type) for key, item in document.items()}
    raise InvalidValueError(f"it does not hold a {type_name}")


def ezkl_values(lists: Any, wanted: Sequence[ValueInfo], fixed: type[Fixed]) -> dict[str, Any]:
    """One flat list for each input, of numbers or of field elements, which are mantissas."""
    if not isinstance(lists, list) or len(lists) != len(wanted):
        names = [info.name for info in wanted]
        raise InvalidValueError(f"{EZKL_KEY} must hold one list for each of the inputs {names}")
    return {info.name: _ezkl_value(x, info, fixed) for info, x in zip(wanted, lists, strict=True)}


def _ezkl_value(items: Any, info: ValueInfo, fixed: type[Fixed]) -> Any:
    felts = (
        [x for x in items if isinstance(x, str) and _FELT.fullmatch(x)]
        if isinstance(items, list)
        else []
    )
    if not felts:
        return json_value(items, info)
    from fixtensor.proofs.fields import FIELDS  # imports mpmath

    residues = [int.from_bytes(bytes.fromhex(felt), "little") for felt in felts]
    field = FIELDS["bn254"]
    if len(felts) != len(items) or max(residues) >= field.prime:
        raise InvalidValueError(f"the values of {info.name!r} are not all BN254 field elements")
    raw = np.array([field.decode(residue) for residue in residues], dtype=object)
    raw = raw.reshape(shape_of_list(raw.size, info))
    is_real = any(word in info.type for word in ("float", "double"))
    return Tensor.from_raw(raw, fixed) if is_real else raw
