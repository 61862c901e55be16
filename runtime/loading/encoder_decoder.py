"""Joins an encoder and its decoder into one model, which one session and one hash then cover."""

import onnx
import onnx.compose
from onnx.helper import make_node

from fixtensor.fixedpoint.errors import UnsupportedError

_PREFIX = "encoder_"
_STATES, _SWITCH = "encoder_hidden_states", "use_cache_branch"
_SHARED_NAMES = ("input_ids", "attention_mask")


def join(encoder: onnx.ModelProto, decoder: onnx.ModelProto) -> None:
    """Put the encoder's nodes before the decoder's. Its ids and mask get the prefix `encoder_`."""
    graph = decoder.graph
    if _STATES not in (info.name for info in graph.input):
        raise UnsupportedError(f"the decoder has no input {_STATES!r}; export it with Optimum")
    _merge_opsets(encoder, decoder)
    onnx.compose.add_prefix(encoder, _PREFIX, inplace=True)
    entrances, weights = [], {tensor.name for tensor in encoder.graph.initializer}
    own_inputs = [info for info in encoder.graph.input if info.name not in weights]
    for info in own_inputs:
        if (name := info.name.removeprefix(_PREFIX)) not in _SHARED_NAMES:
            entrances.append(make_node("Identity", [name], [info.name], info.name))
            info.name = name
    states = make_node("Identity", [encoder.graph.output[0].name], [_STATES], _STATES)

    first_step = _first_step(graph)
    nodes = [*entrances, *encoder.graph.node, states, *first_step.node]
    first_step.ClearField("node")
    first_step.node.extend(nodes)
    first_step.initializer.extend(encoder.graph.initializer)
    first_step.sparse_initializer.extend(encoder.graph.sparse_initializer)
    first_step.value_info.extend(encoder.graph.value_info)
    decoder.functions.extend(encoder.functions)

    supplied = {_STATES, *(info.name for info in own_inputs)}
    inputs = [*own_inputs, *(info for info in graph.input if info.name not in supplied)]
    graph.ClearField("input")
    graph.input.extend(inputs)
    for info in graph.input:  # these are empty at first, and so not as long as the encoder's input
        for size in info.type.tensor_type.shape.dim[1:] if ".encoder." in info.name else ():
            if size.dim_param:
                size.dim_param = f"past_{size.dim_param}"


def _first_step(graph: onnx.GraphProto) -> onnx.GraphProto:
    """Find what runs before there is a cache. Later steps of a merged decoder need no encoder."""
    for node in graph.node:
        for attribute in node.attribute if node.input == [_SWITCH] else ():
            if attribute.name == "else_branch":
                return attribute.g
    return graph


def _merge_opsets(encoder: onnx.ModelProto, decoder: onnx.ModelProto) -> None:
    versions = {opset.domain: opset.version for opset in decoder.opset_import}
    for opset in encoder.opset_import:
        if opset.domain not in versions:
            decoder.opset_import.append(opset)
        elif opset.version != versions[opset.domain]:
            raise UnsupportedError(
                f"the encoder has opset {opset.version} and the decoder {versions[opset.domain]}; "
                "export them together"
            )
