"""The formats and the arithmetic that a model brings with it, as a recorded function does."""

import json
from collections.abc import Iterable
from dataclasses import asdict
from typing import NamedTuple

import onnx

from fixtensor.fixedpoint.arithmetic import Arithmetic, resolve_arithmetic
from fixtensor.fixedpoint.errors import InvalidValueError, located
from fixtensor.runtime.formats import AUTO, FormatChoice, Formats, formats_from
from fixtensor.runtime.loading.stored_model import StoredModel

_KEY = "fixtensor.settings"


class OwnSettings(NamedTuple):
    formats: Formats
    arithmetic: Arithmetic


def add_own_settings(model: onnx.ModelProto, settings: OwnSettings) -> None:
    document = {"formats": settings.formats.to_dict(), "arithmetic": asdict(settings.arithmetic)}
    model.metadata_props.add(key=_KEY, value=json.dumps(document))


def with_own_settings(
    model: StoredModel, dtype: FormatChoice, arithmetic: str | Arithmetic | None
) -> tuple[FormatChoice, Arithmetic]:
    """Put a model's own settings, if it has any, in the place of those that are left out."""
    if own := own_settings(model.outline.metadata_props):
        arithmetic = own.arithmetic if arithmetic is None else arithmetic
        dtype = own.formats if isinstance(dtype, str) and dtype.lower() == AUTO else dtype
    return dtype, resolve_arithmetic(arithmetic)


def own_settings(metadata: Iterable[onnx.StringStringEntryProto]) -> OwnSettings | None:
    if (text := next((entry.value for entry in metadata if entry.key == _KEY), None)) is None:
        return None
    with located(f"the model's metadata {_KEY!r}"):
        try:
            document = json.loads(text)
        except (ValueError, RecursionError):
            document = None
        match document:
            case {"formats": formats, "arithmetic": dict(choices)}:
                return OwnSettings(formats_from(formats), Arithmetic().amended(**choices))
        raise InvalidValueError("they are no formats and arithmetic; record the function again")
