"""Circom: an input.json that holds the chosen signals, and no more, as snarkjs demands."""

from collections.abc import Iterable

from fixtensor.proofs.keywords import CIRCOM_KEYWORDS
from fixtensor.vectors.targets.tools import Assignment, Files, Setting, Target, json_line


def _files(cases: Iterable[Assignment], setting: Setting) -> Files:
    for case in cases:
        inputs = {name: setting.decimals(signal) for name, signal in case.inputs.items()}
        yield f"{case.name}/input.json", json_line(inputs)


TARGET = Target(_files, "bn254", takes_any_field=True, takes_signed=True, keywords=CIRCOM_KEYWORDS)
