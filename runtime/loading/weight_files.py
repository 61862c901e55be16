"""Finds and reads the weights that a model keeps in files beside it: ONNX's external data."""

import math
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import NamedTuple

import onnx

from fixtensor.fixedpoint.errors import FileError

CHUNK = 2**20

_PACKED_BITS = re.compile(r"(?:INT|FLOAT)([246])(?!\d)")
_SHARED_STORE_MARKER = ".huggingface-shared-blobs"


class Range(NamedTuple):
    path: Path
    offset: int
    length: int


def is_external(tensor: onnx.TensorProto) -> bool:
    return tensor.data_location == onnx.TensorProto.EXTERNAL


def drop_unused_weights(graph: onnx.GraphProto) -> set[str]:
    """Remove external initializers that nothing reads, so that their files are never opened.

    Returns the names that the graph and those within it read.
    """
    reads = {output.name for output in graph.output}
    for node in graph.node:
        reads.update(node.input)
        for attribute in node.attribute:
            if attribute.HasField("g"):
                reads |= drop_unused_weights(attribute.g)
    unused = {tensor.name for tensor in graph.initializer if is_external(tensor)} - reads
    for entries in (graph.initializer, graph.input):  # older files list initializers as inputs too
        for position in reversed(range(len(entries))):
            if entries[position].name in unused:
                del entries[position]
    return reads


def ranges_of(tensors: list[onnx.TensorProto], model_path: Path | None) -> list[Range]:
    if not tensors:
        return []
    if model_path is None:
        raise FileError(
            f"cannot find {_weights_named(tensors[0])}; "
            "give the model's path, so that they can be found"
        )
    with _reading(tensors[0]):
        folders = list(_own_folders(model_path))
    return [_range_of(tensor, model_path.parent, folders) for tensor in tensors]


def range_chunks(ranges: Mapping[Range, onnx.TensorProto]) -> Iterator[bytes]:
    for (path, offset, left), tensor in ranges.items():
        with _reading(tensor), path.open("rb") as file:
            file.seek(offset)
            while left:
                if not (chunk := file.read(min(left, CHUNK))):
                    raise ValueError("the file shrank while it was read")
                left -= len(chunk)
                yield chunk


def _external_fields(tensor: onnx.TensorProto) -> dict[str, str]:
    return {"location": ""} | {entry.key: entry.value for entry in tensor.external_data}


def _weights_named(tensor: onnx.TensorProto) -> str:
    return f"the weights {tensor.name!r} in {_external_fields(tensor)['location']!r}"


@contextmanager
def _reading(tensor: onnx.TensorProto) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, RuntimeError) as error:  # the last is for links in a circle
        raise FileError(f"cannot read {_weights_named(tensor)}: {error}") from error


def _range_of(tensor: onnx.TensorProto, folder: Path, own_folders: list[Path]) -> Range:
    fields = _external_fields(tensor)
    with _reading(tensor):
        path = _weight_file(str(fields["location"]), folder, own_folders)
        size, offset = path.stat().st_size, int(fields.get("offset", 0))
        length = int(fields.get("length", 0)) or _raw_size(tensor)  # as ONNX Runtime reads a 0
        if not 0 <= offset <= offset + length <= size:
            raise ValueError(
                f"they take {length} bytes from offset {offset}, but the file has {size}"
            )
    return Range(path, offset, length)


def _raw_size(tensor: onnx.TensorProto) -> int:
    """The bytes that a tensor's type and shape call for."""
    if tensor.data_type not in onnx.helper.get_all_tensor_dtypes():
        raise ValueError(f"{tensor.data_type} is not the code of an ONNX element type")
    packed = _PACKED_BITS.search(onnx.TensorProto.DataType.Name(tensor.data_type))
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
    return (math.prod(tensor.dims) * (int(packed[1]) if packed else 8 * dtype.itemsize) + 7) // 8


def _weight_file(location: str, folder: Path, own_folders: list[Path]) -> Path:
    """A model may read only beside itself, lest it copy some private file into its outputs."""
    path = (folder / location).resolve()
    is_plain = not PurePath(location).anchor and os.pardir not in PurePath(location).parts
    if not (is_plain and any(map(path.is_relative_to, own_folders))):
        raise PermissionError(
            "that leads outside the model's folder; put the file beside the model"
        )
    if not path.is_file():
        raise FileNotFoundError("there is no such file; copy it along with the model")
    return path


def _own_folders(model_path: Path) -> Iterator[Path]:
    """The model's folder, and each that its own links lead through.

    The Hugging Face cache links a file to `CACHE/REPOSITORY/blobs`, and some of those on to a store
    that all repositories share, `CACHE/blobs`. A model and its weights may end in either.
    """
    yield (folder := model_path.parent.resolve())
    while model_path.is_symlink():  # it has been read, so its links end
        model_path = folder / model_path.readlink()
        yield (folder := model_path.parent.resolve())
        store = folder.parent.parent / "blobs"  # not resolved: a link by that name admits nothing
        if folder.name == "blobs" and (store / _SHARED_STORE_MARKER).is_file():
            yield store
