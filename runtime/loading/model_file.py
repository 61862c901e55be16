"""Reads an ONNX file, and the weight files beside it."""

import copy
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import TypeAlias

import onnx
from google.protobuf.message import DecodeError

from fixtensor.fixedpoint.errors import (
    FileError,
    InvalidTypeError,
    InvalidValueError,
    LimitError,
    located,
)
from fixtensor.fixedpoint.float_modes import in_default_float_mode
from fixtensor.fixedpoint.mapped_files import private_copy, release_pages
from fixtensor.runtime.loading.encoder_decoder import join
from fixtensor.runtime.loading.folders import model_files
from fixtensor.runtime.loading.hub import local_path
from fixtensor.runtime.loading.stored_model import StoredModel, Tickets, tensors_of
from fixtensor.runtime.loading.weight_files import (
    CHUNK,
    drop_unused_weights,
    is_external,
    range_chunks,
    ranges_of,
)
from fixtensor.runtime.loading.wire import with_raw_data_swapped

ModelSource: TypeAlias = str | os.PathLike[str] | bytes | onnx.ModelProto | StoredModel

_NOT_A_MODEL = "is not an ONNX model, or it is cut short"
_FEWEST_TICKETED_BYTES = 2**12


@in_default_float_mode
def read_model(source: ModelSource) -> StoredModel:
    if isinstance(source, StoredModel):
        return source
    tickets = Tickets()
    if not isinstance(source, str | os.PathLike):
        return StoredModel(_outline(source, tickets), tickets)
    path = local_path(source)
    *encoders, outline = (_outline(file, tickets) for file in model_files(path))
    for encoder in encoders:
        with located(str(path)):
            join(encoder, outline)
    return StoredModel(outline, tickets, path.absolute())


def _outline(source: Path | bytes | onnx.ModelProto, tickets: Tickets) -> onnx.ModelProto:
    path = source if isinstance(source, Path) else None
    subject = "this" if path is None else str(path)
    try:
        if isinstance(source, onnx.ModelProto):
            outline = _outline_of_message(source, tickets)
        else:
            outline = _outline_of_bytes(_content(source), tickets)
    except (DecodeError, UnicodeDecodeError, RecursionError) as error:
        if "MaxDepth" in str(error) or isinstance(error, RecursionError):
            raise LimitError(f"{subject} nests deeper than protobuf can read") from error
        raise InvalidValueError(f"{subject} {_NOT_A_MODEL}") from error
    if not outline.graph.output:
        raise InvalidValueError(f"{subject} {_NOT_A_MODEL}: it has no graph with outputs")
    if not outline.opset_import:  # it follows the graph, so a file can end cleanly before it
        raise InvalidValueError(f"{subject} {_NOT_A_MODEL}: it names no opset")
    if any(map(is_external, tensors_of(outline))):
        drop_unused_weights(outline.graph)
        _bring_inside(list(filter(is_external, tensors_of(outline))), path, tickets)
    return outline


def _content(source: object) -> memoryview:
    if isinstance(source, bytes):
        return private_copy(len(source), lambda: [source])
    if not isinstance(source, Path):
        kind = type(source).__name__
        raise InvalidTypeError(f"a model is a path, bytes or a ModelProto, not {kind}")
    try:
        return private_copy(source.stat().st_size, partial(_file_chunks, source))
    except (OSError, ValueError) as error:
        raise FileError(f"cannot read the model: {error}") from error


def _file_chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(partial(file.read, CHUNK), b"")


def _outline_of_bytes(content: memoryview, tickets: Tickets) -> onnx.ModelProto:
    def ticket_for(data: memoryview) -> memoryview:
        release_pages(content)
        return memoryview(tickets.issue(data))

    chunks = with_raw_data_swapped(
        content, lambda start, end: end - start >= _FEWEST_TICKETED_BYTES, ticket_for
    )
    outline = bytearray()
    for chunk in chunks:
        outline += chunk
        release_pages(content)
    return onnx.ModelProto.FromString(bytes(outline))


def _outline_of_message(model: onnx.ModelProto, tickets: Tickets) -> onnx.ModelProto:
    """Outline a model tensor by tensor, since it may be too large to serialise."""
    outline = copy.deepcopy(model)
    sized = [(tensor, len(tensor.raw_data)) for tensor in tensors_of(outline)]
    large = [(tensor, size) for tensor, size in sized if size >= _FEWEST_TICKETED_BYTES]
    if not large:
        return outline
    parts = _copies([size for _, size in large], lambda: (tensor.raw_data for tensor, _ in large))
    for (tensor, _), data in zip(large, parts, strict=True):
        tensor.raw_data = tickets.issue(data)
    return copy.deepcopy(outline)  # a message never frees what it once held


def _copies(sizes: list[int], chunks: Callable[[], Iterable[bytes]]) -> list[memoryview]:
    """A private copy of the chunks, cut into parts of these sizes."""
    whole, ends = private_copy(sum(sizes), chunks), itertools.accumulate(sizes)
    return [whole[end - size : end] for size, end in zip(sizes, ends, strict=True)]


def _bring_inside(
    tensors: list[onnx.TensorProto], model_path: Path | None, tickets: Tickets
) -> None:
    ranges = ranges_of(tensors, model_path)
    distinct = dict(zip(ranges, tensors, strict=True))  # tied weights may share a range
    parts = _copies([where.length for where in distinct], partial(range_chunks, distinct))
    copied = dict(zip(distinct, parts, strict=True))
    for tensor, where in zip(tensors, ranges, strict=True):
        data = copied[where]
        is_large = len(data) >= _FEWEST_TICKETED_BYTES
        tensor.raw_data = tickets.issue(data) if is_large else bytes(data)
        release_pages(data)
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")
