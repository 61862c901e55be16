"""Noir: a Prover.toml of residues for `Field` parameters, or of signed values for `i64`."""

import json
from collections.abc import Iterable

from fixtensor.fixedpoint.errors import RangeError
from fixtensor.proofs.keywords import NOIR_KEYWORDS
from fixtensor.vectors.targets.tools import Assignment, Files, Setting, Target

_SIGNED_BITS = 63


def _files(cases: Iterable[Assignment], setting: Setting) -> Files:
    for case in cases:
        lines = []
        for name, signal in case.inputs.items():
            if setting.signed and signal.magnitude >> _SIGNED_BITS:
                raise RangeError(
                    f"{signal.source!r} does not fit an i64, Noir's widest signed type; "
                    "export residues, and take them as Fields"
                )
            # Nested arrays of strings are spelled alike in JSON and TOML.
            lines.append(f"{name} = {json.dumps(setting.decimals(signal))}\n")
        yield f"{case.name}/Prover.toml", "".join(lines)


TARGET = Target(
    _files,
    "bn254",
    takes_any_field=True,
    takes_signed=True,
    signed_bits=_SIGNED_BITS,
    keywords=NOIR_KEYWORDS,
)
