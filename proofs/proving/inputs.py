"""Rounds a prover's inputs as a run would, and commits to them."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from onnx import TensorProto, helper

from fixtensor.fixedpoint.arithmetic import Arithmetic
from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.proofs.circuits.description import Description, Signal
from fixtensor.proofs.circuits.openings import (
    Values,
    check_in_box,
    read_opening,
    salted,
    write_opening,
)
from fixtensor.proofs.signals import integers_of
from fixtensor.runtime.batching.splitting import converted
from fixtensor.runtime.formats import Formats
from fixtensor.runtime.graph import outermost
from fixtensor.runtime.sessions import Session

_OPSET, _IR_VERSION = 21, 10


def committed_inputs(description: Description) -> list[Signal]:
    if not (commitments := description.commitments_to("input")):
        raise InvalidValueError("the circuit commits to no input; write it with --commit INPUT")
    return [description.covered_by(each)[0] for each in commitments]


def input_session(description: Description, signals: Sequence[Signal]) -> Session:
    """A model that takes these inputs as the circuit's model does, and only gives them back."""
    conversion, names = description.conversion, {signal.name for signal in signals}
    infos = [
        helper.make_tensor_value_info(name, getattr(TensorProto, outermost(kind)[1].upper()), shape)
        for name, kind, shape in conversion["inputs"]
        if name in names
    ]
    graph = helper.make_graph([], "inputs", infos, infos)
    opsets = [helper.make_opsetid("", _OPSET)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
    helper.set_model_props(model, conversion["metadata"])
    whole = Formats(**conversion["formats"])
    formats = Formats(
        whole.base,
        inputs={name: fixed for name, fixed in whole.inputs.items() if name in names},
        as_floats=tuple(names.intersection(whole.as_floats)),
    )
    return Session(model, formats, Arithmetic(**conversion["arithmetic"]))


def mantissas_of(
    feed: Mapping[str, Any], signals: Sequence[Signal], description: Description
) -> Values:
    tensors, values = converted(input_session(description, signals), feed), {}
    for signal in signals:
        tensor = tensors[signal.name]
        if list(tensor.shape) != signal.shape:
            raise InvalidValueError(
                f"the circuit takes {signal.name!r} in the shape {signal.shape}, but got "
                f"{list(tensor.shape)}; give one sample"
            )
        values[signal.signal] = integers_of(signal.name, tensor).astype(object)
        check_in_box(values[signal.signal], signal)
    return values


def commit(
    circuit: str | os.PathLike[str],
    input_feed: Mapping[str, Any] | None,
    opening: str | os.PathLike[str],
    *,
    force: bool = False,
) -> dict[str, int]:
    """Commit to a circuit's private inputs, and return the hashes that its proofs will give.

    Args:
        circuit: The folder that `write_circuit` has written, or a circuit's `description`.
        input_feed: The inputs that it commits to, as for `Session.run`. With None, the hashes
            are those of what `opening` holds, which may be the file of the weights.
        opening: The secret file for their mantissas and fresh salts: JSON, or TOML if its name ends
            so. If it holds these inputs already, their salts stay.
        force: Whether to replace an opening of other inputs.

    >>> import numpy as np, fixtensor as ft
    >>> session, image = ft.Session("model.onnx", ft.FP16x16), np.load("samples.npy")[:1]
    >>> circuit = ft.vectors.write_circuit(session, (0, 1), "private", commit=["image"])
    >>> hashes = ft.vectors.commit("private", {"image": image}, "opening.json")
    >>> list(hashes), hashes == ft.vectors.commit("private", None, "opening.json")
    (['image'], True)
    """
    description, path = Description.load(circuit), Path(opening)
    if input_feed is None:
        return hashes_of(read_opening(path, description), description)
    values = mantissas_of(input_feed, committed_inputs(description), description)
    values = salted(description, description.commitments_to("input"), values, path, force)
    write_opening(path, values, description)
    return hashes_of(values, description)


def hashes_of(values: Values, description: Description) -> dict[str, int]:
    """The commitments whose salts are among the values."""
    return {
        each.name: description.hash_of(each, values)
        for each in description.with_role("commitment")
        if description.covered_by(each)[-1].signal in values
    }
