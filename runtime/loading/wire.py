"""Swaps the raw data of tensors within a serialised model, without parsing the rest of it.

Protobuf would copy every weight, and holds at most 2 GiB. Its wire format has no such limit: a
message is a run of fields, and a field that holds bytes or a message starts with its length.
"""

import mmap
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError

_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 3: 0, 4: 0, 5: 4}  # by wire type; 3 and 4 open and close a group
_LONGEST_VARINT = 10
_RAW_DATA = onnx.TensorProto.DESCRIPTOR.fields_by_name["raw_data"]


class _MalformedError(Exception):
    pass


def with_raw_data_swapped(
    model: memoryview,
    is_of_interest: Callable[[int, int], bool],
    swap: Callable[[memoryview], memoryview],
) -> list[memoryview]:
    """The new model, in chunks. Only fields whose start and end are of interest are looked into."""

    def message(start: int, end: int, descriptor: Any) -> list[memoryview]:
        chunks, copied = [], start
        try:
            for number, length_at, first, last in _delimited_fields(model, start, end):
                field = descriptor.fields_by_number.get(number)
                if field is None or not is_of_interest(first, last):
                    continue
                if field == _RAW_DATA:
                    content = [swap(model[first:last])]
                elif field.message_type:
                    content = message(first, last, field.message_type)
                else:
                    continue
                chunks += [model[copied:length_at], _varint(sum(map(len, content))), *content]
                copied = last
        except _MalformedError:
            pass  # the rest stays as it is, for protobuf to refuse
        return [*chunks, model[copied:end]]

    return message(0, len(model), onnx.ModelProto.DESCRIPTOR)


def metadata_in(path: Path) -> list[onnx.StringStringEntryProto]:
    """Read a model's metadata alone. A file that is no model has none, and loading it says why."""
    entries = []
    with (
        suppress(OSError, ValueError, DecodeError, _MalformedError),
        path.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped,
        memoryview(mapped) as model,
    ):
        for number, _, first, last in _delimited_fields(model, 0, len(model)):
            if number == onnx.ModelProto.METADATA_PROPS_FIELD_NUMBER:
                entries.append(onnx.StringStringEntryProto.FromString(mapped[first:last]))
    return entries


def _delimited_fields(data: memoryview, at: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """Each one's number, and where its length starts, its content starts and its content ends."""
    while at < end:
        tag, after_tag = _read_varint(data, at, end)
        number, wire_type = divmod(tag, 8)
        if number == 0:
            raise _MalformedError
        if wire_type == _DELIMITED:
            length, first = _read_varint(data, after_tag, end)
            if (at := first + length) <= end:
                yield number, after_tag, first, at
        elif wire_type == _VARINT:
            _, at = _read_varint(data, after_tag, end)
        elif wire_type in _FIXED_SIZES:
            at = after_tag + _FIXED_SIZES[wire_type]
        else:
            raise _MalformedError


def _read_varint(data: memoryview, start: int, end: int) -> tuple[int, int]:
    """The number, and the position after it."""
    value = 0
    for at in range(start, min(start + _LONGEST_VARINT, end)):
        value |= (data[at] & 0x7F) << 7 * (at - start)
        if data[at] < 0x80:
            return value, at + 1
    raise _MalformedError


def _varint(value: int) -> memoryview:
    *low, top = [value >> shift & 0x7F for shift in range(0, max(value.bit_length(), 1), 7)]
    return memoryview(bytes([*(digit | 0x80 for digit in low), top]))
