"""A model as its file gave it, with the weights kept out of protobuf and out of memory."""

import copy
import io
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import onnx
from onnx.external_data_helper import set_external_data

from fixtensor.fixedpoint.mapped_files import release_pages
from fixtensor.fixedpoint.shapes import Array
from fixtensor.runtime.graph import check_nesting
from fixtensor.runtime.loading.wire import with_raw_data_swapped

# Protobuf holds 2 GiB; weights that come near to that go in a file of their own.
_INLINE_WEIGHT_BYTES = 2**31 - 2**28
_CHUNK = 2**22


class Tickets(dict[bytes, memoryview]):
    """Raw data that has been taken out of tensors, by the ticket that each holds in its place."""

    def __init__(self) -> None:
        self.prefix = os.urandom(16)  # so that no file's own data is taken for a ticket

    def issue(self, data: memoryview) -> bytes:
        self[ticket := self.prefix + len(self).to_bytes(8)] = data
        return ticket


class StoredModel:
    """A model that never changes, whatever becomes of its source, so sessions can share it.

    `outline` is the model with tickets for its larger tensors' data. All else that it gives is the
    model with every weight inside, just as protobuf would serialise that. `path` is the file or
    folder that it came from, beside which a language model has its tokenizer.
    """

    def __init__(
        self, outline: onnx.ModelProto, tickets: Tickets, path: Path | None = None
    ) -> None:
        self.outline, self._tickets, self.path = outline, tickets, path

    def data_of(self, tensor: onnx.TensorProto) -> memoryview | None:
        """The raw data of one of the outline's tensors, if it holds a ticket."""
        return self._tickets.get(tensor.raw_data)

    def chunks(self) -> Iterator[memoryview]:
        """The serialised model. It may pass 2 GiB, and then only `read_model` can parse it."""
        outline = self.outline.SerializeToString(deterministic=True)
        for part in with_raw_data_swapped(
            memoryview(outline),
            lambda start, end: outline.find(self._tickets.prefix, start, end) >= 0,
            lambda ticket: self._tickets[bytes(ticket)],
        ):
            for start in range(0, len(part), _CHUNK):
                yield part[start : start + _CHUNK]
                release_pages(part)

    def serialised(self) -> bytes:
        joined = io.BytesIO()  # unlike `join`, this needs only one chunk in memory at a time
        joined.writelines(self.chunks())
        return joined.getvalue()

    @property
    def fits_protobuf(self) -> bool:
        return sum(map(len, self._tickets.values())) <= _INLINE_WEIGHT_BYTES

    def save(self, path: Path, weights: Path) -> None:
        """Write a file that any tool can read, and `weights` beside it if one file is too small."""
        if self.fits_protobuf:
            with path.open("wb") as file:
                file.writelines(self.chunks())
            return
        outline = copy.deepcopy(self.outline)
        with weights.open("wb") as file:
            for tensor in tensors_of(outline):
                if (data := self.data_of(tensor)) is not None:
                    set_external_data(tensor, weights.name, file.tell(), len(data))
                    tensor.ClearField("raw_data")
                    file.write(data)
                    release_pages(data)
        path.write_bytes(self.with_outline(outline).serialised())

    def with_outline(self, outline: onnx.ModelProto) -> "StoredModel":
        """The same weights under an edited copy of the outline."""
        return StoredModel(outline, self._tickets)

    def with_constants(self, arrays: Mapping[str, Array]) -> "StoredModel":
        """The model with other values for some of its main graph's dense constants."""
        outline, tickets = copy.deepcopy(self.outline), copy.copy(self._tickets)

        def tensor(name: str) -> onnx.TensorProto:
            result = onnx.numpy_helper.from_array(arrays[name], name)
            result.raw_data = tickets.issue(memoryview(result.raw_data))
            return result

        for initializer in outline.graph.initializer:
            if initializer.name in arrays:
                initializer.CopyFrom(tensor(initializer.name))
        for node in outline.graph.node:
            if node.op_type == "Constant" and (name := node.output[0]) in arrays:
                node.attribute[0].CopyFrom(onnx.helper.make_attribute("value", tensor(name)))
        return StoredModel(outline, tickets)


def tensors_of(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    yield from _graph_tensors(model.graph, 0)
    for function in model.functions:
        yield from _attribute_tensors(function.attribute_proto, 1)
        for node in function.node:
            yield from _attribute_tensors(node.attribute, 1)


def _graph_tensors(graph: onnx.GraphProto, depth: int) -> Iterator[onnx.TensorProto]:
    check_nesting(depth)
    yield from graph.initializer
    for sparse in graph.sparse_initializer:
        yield from (sparse.values, sparse.indices)
    for node in graph.node:
        yield from _attribute_tensors(node.attribute, depth)


def _attribute_tensors(
    attributes: Iterable[onnx.AttributeProto], depth: int
) -> Iterator[onnx.TensorProto]:
    for attribute in attributes:
        if attribute.HasField("t"):
            yield attribute.t
        if attribute.HasField("sparse_tensor"):
            yield from (attribute.sparse_tensor.values, attribute.sparse_tensor.indices)
        if attribute.HasField("g"):
            yield from _graph_tensors(attribute.g, depth + 1)
