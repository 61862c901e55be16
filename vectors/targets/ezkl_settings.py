"""The settings of ezkl under which its bits are ours, and a session that follows a user's."""

import json
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fixtensor.fixedpoint.errors import InvalidValueError, UnsupportedError, located
from fixtensor.fixedpoint.files import file_errors
from fixtensor.fixedpoint.scalar import Fixed, fixed_format
from fixtensor.runtime.analysis.compatibility import unpromised
from fixtensor.runtime.binding.feeds import declared_element
from fixtensor.runtime.graph import ValueInfo
from fixtensor.runtime.loading.model_file import ModelSource
from fixtensor.runtime.sessions import Session, bound_graph_of
from fixtensor.vectors.folder.encoding import member

# ezkl divides in float64. A result and a bias below 2^w make a sum below 2^(w + scale + 1), so
# with w + scale at most this, any sum that ezkl would round is an overflow here.
_EXACT_BITS = 52
_LARGEST_SCALE = 23  # that has been checked against ezkl


def run_arguments(scale: int) -> dict[str, Any]:
    """Give ezkl's run arguments that decide bits, as the `ezkl` arithmetic assumes them."""
    return {
        "input_scale": scale,
        "param_scale": scale,
        "scale_rebase_multiplier": 1,
        "rebase_frac_zero_constants": False,
        "bounded_log_lookup": False,
    }


def ezkl_session(model: ModelSource, settings: str | os.PathLike[str]) -> Session:
    """A session that gives the bits of an ezkl circuit, or an error that says why none does.

    Args:
        model: The circuit's ONNX model, as for `Session`.
        settings: The settings.json that ezkl's `gen_settings` or `calibrate_settings` wrote.

    >>> import json, pathlib, onnx.parser
    >>> import fixtensor as ft
    >>> model = onnx.parser.parse_model('''<ir_version: 10, opset_import: ["": 17]>
    ...     g (float[2] x) => (float[2] y) { y = Mul(x, x) }''')
    >>> settings = {"run_args": {"input_scale": 13, "param_scale": 13}}
    >>> _ = pathlib.Path("settings.json").write_text(json.dumps(settings))
    >>> ft.vectors.ezkl_session(model, "settings.json").dtype
    fixed_format(13, 39)
    """
    with located(str(settings)):
        document = _read(Path(settings))
        scale = _scale(member(document, "run_args", dict))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "fixtensor does not promise")
        session = Session(model, fixed_format(scale, _EXACT_BITS - scale), "ezkl")
    if doubts := unpromised(bound_graph_of(session), session.arithmetic):
        raise UnsupportedError(
            f"{settings}: fixtensor cannot match ezkl's bits for {', '.join(doubts)}; to come "
            f"close, give --arithmetic ezkl --dtype {session.dtype.__name__} in place of the file"
        )
    with located(str(settings)):
        _check_scales(document, "model_input_scales", session.get_inputs(), session.dtype)
        _check_scales(document, "model_output_scales", session.get_outputs(), session.dtype)
    return session


def _read(path: Path) -> Any:
    with file_errors(f"read {path}"):
        content = path.read_bytes()
    try:
        return json.loads(content)
    except (ValueError, RecursionError):
        raise InvalidValueError("it is not JSON; give the settings.json that ezkl wrote") from None


def _scale(given: Mapping[str, Any]) -> int:
    scale = min(max(member(given, "input_scale", int), 0), _LARGEST_SCALE)
    member(given, "param_scale", int)
    needed = run_arguments(scale) | {"rebase_scale": scale}
    faults = [
        f"{name} is {json.dumps(given[name])}, not {json.dumps(value)}"
        for name, value in needed.items()
        if given.get(name) not in (None, value)
    ]
    if faults:
        raise UnsupportedError(
            f"fixtensor cannot match these settings: {'; '.join(faults)}. Run gen_settings with "
            f"ezkl's default run arguments, then calibrate_settings with scales=[{scale}] and "
            "scale_rebase_multiplier=[1]"
        )
    return scale


def _check_scales(document: Any, key: str, infos: list[ValueInfo], fixed: type[Fixed]) -> None:
    """ezkl states the scale that it arrived at for each input and output. Integers have 0."""
    kinds = [declared_element(info.type, fixed) for info in infos]
    ours = [fixed.frac_bits if kind is None or kind.dtype is fixed else 0 for kind in kinds]
    theirs = member(document, key, list) if key in document else ours
    for place, kind in enumerate(kinds):
        if kind is None and theirs[place : place + 1] == [0]:  # the model leaves its type open
            ours[place] = 0
    if theirs != ours:
        raise UnsupportedError(
            f"{key} is {theirs}, but fixtensor's are {ours}; make the settings from this model"
        )
