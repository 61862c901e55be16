"""ezkl: an input.json of felts, which it takes as they are, and the witness that it should make."""

from collections.abc import Iterable

from fixtensor.proofs.signals import Signal
from fixtensor.vectors.targets.ezkl_settings import run_arguments
from fixtensor.vectors.targets.tools import Assignment, Files, Setting, Target, json_line

_NO_LOOKUPS = {"max_lookup_inputs": 0, "min_lookup_inputs": 0, "max_range_size": 0}


def _files(cases: Iterable[Assignment], setting: Setting) -> Files:
    yield "run_args.json", json_line(run_arguments(setting.frac_bits))
    yield from _case_files(cases, setting)


def _case_files(cases: Iterable[Assignment], setting: Setting) -> Files:
    for case in cases:
        inputs = _felts(case.inputs.values(), setting)
        yield f"{case.name}/input.json", json_line({"input_data": inputs})
        if case.outputs:
            witness = {"inputs": inputs, "outputs": _felts(case.outputs.values(), setting)}
            yield f"{case.name}/witness.json", json_line(witness | _NO_LOOKUPS)


def _felts(signals: Iterable[Signal], setting: Setting) -> list[list[str]]:
    return [
        [residue.to_bytes(32, "little").hex() for residue in setting.residues(signal)]
        for signal in signals
    ]


TARGET = Target(_files, "bn254", "ezkl", has_one_format=True, earlier_files=(_case_files,))
