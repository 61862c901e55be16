"""Circom: an input.json that holds the chosen signals, and no more, as snarkjs demands."""

from collections.abc import Iterable

from fixtensor.vectors.circuits.targets import Assignment, Files, Setting, Target, json_line

_KEYWORDS = """assert bus circom component custom else extern_c for function if include input log
main output parallel pragma public return signal template var while"""


def _files(cases: Iterable[Assignment], setting: Setting) -> Files:
    for case in cases:
        inputs = {name: setting.decimals(signal) for name, signal in case.inputs.items()}
        yield f"{case.name}/input.json", json_line(inputs)


TARGET = Target(
    _files, "bn254", takes_any_field=True, takes_signed=True, keywords=frozenset(_KEYWORDS.split())
)
