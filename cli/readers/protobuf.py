"""The .pb files of ONNX's test data: a serialised tensor, sequence, map or optional."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from fixtensor.fixedpoint.errors import FOREIGN_ERRORS, FixtensorError, InvalidValueError
from fixtensor.fixedpoint.files import file_errors
from fixtensor.fixedpoint.limits import check_size
from fixtensor.runtime.graph import ValueInfo, outermost

_KINDS: dict[str, tuple[Any, Callable[[Any], Any]]] = {
    "tensor": (onnx.TensorProto, numpy_helper.to_array),
    "seq": (onnx.SequenceProto, numpy_helper.to_list),
    "map": (onnx.MapProto, numpy_helper.to_dict),
    "optional": (onnx.OptionalProto, numpy_helper.to_optional),
}


def stored_name(path: Path) -> str:
    """The name within a tensor's file, if it has one."""
    with file_errors(f"read {path}"):
        try:
            return str(onnx.TensorProto.FromString(path.read_bytes()).name)
        except DecodeError:
            return ""


def _check_tensors(message: Any) -> None:
    if isinstance(message, onnx.TensorProto):
        if message.data_location == onnx.TensorProto.EXTERNAL:
            raise InvalidValueError("it points to data in another file; save the data inside it")
        if min(message.dims, default=0) < 0:
            raise ValueError(f"its shape is {list(message.dims)}")
        check_size(message.dims)
        return
    for field, content in message.ListFields():
        if field.message_type is not None:
            for part in [content] if hasattr(content, "ListFields") else content:
                _check_tensors(part)


def read_protobuf(path: Path, info: ValueInfo) -> Any:
    proto, convert = _KINDS.get(outermost(info.type)[0], _KINDS["tensor"])
    with file_errors(f"read {path}"):
        data = path.read_bytes()
    try:
        message = proto.FromString(data)
        _check_tensors(message)
        return convert(message)
    except FixtensorError:
        raise
    except (DecodeError, KeyError, *FOREIGN_ERRORS) as error:
        raise InvalidValueError(
            f"it is damaged or not an ONNX {proto.__name__} ({error})"
        ) from None
