"""The powers of tau: checks a ceremony's file against a circuit, or makes one to throw away."""

import hashlib
import secrets
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.files import file_errors
from fixtensor.proofs.proving.tools import SNARKJS

_HEADER, _POWERS_IN_G1, _CONTRIBUTIONS, _LAST_PREPARED = 1, 2, 7, 15


class Curve(NamedTuple):
    name: str
    """As snarkjs has it."""
    coordinate_bytes: int


CURVES = {"bn254": Curve("bn128", 32), "bls12-381": Curve("bls12381", 48)}


def power_for(r1cs: Path) -> int:
    """The least power of tau for a compiled circuit: each public signal takes a row, as does 1."""
    with _opened(r1cs, "r1cs") as (file, starts):
        file.seek(starts[_HEADER])
        (prime_bytes,) = _read(file, "<I")
        _, outputs, public_inputs, _, _, constraints = _read(file, f"<{prime_bytes}x4IQI")
    return (constraints + outputs + public_inputs).bit_length()


def check_ceremony(path: Path, curve: Curve, power: int) -> int:
    """Refuse a file that cannot serve, and count the contributions that it lists.

    Only its hash can show that it is that of a public ceremony.
    """
    with _opened(path, "ptau") as (file, starts):
        file.seek(starts[_HEADER])
        (coordinate_bytes,) = _read(file, "<I")
        (held,) = _read(file, f"<{coordinate_bytes}xI")
        file.seek(starts[_POWERS_IN_G1])
        generator, times_tau = (file.read(2 * coordinate_bytes) for _ in range(2))
        file.seek(starts[_CONTRIBUTIONS])
        (contributions,) = _read(file, "<I")
    if coordinate_bytes != curve.coordinate_bytes:
        raise InvalidValueError(f"{path} is not for the curve {curve.name}; take one that is")
    if generator == times_tau:
        raise InvalidValueError(
            f"nobody has contributed to {path}, so anyone could forge proofs; take the file of a "
            "public ceremony"
        )
    if held < power:
        raise InvalidValueError(
            f"{path} has the power {held}, and this circuit needs {power} or more; take a larger "
            "file"
        )
    if _LAST_PREPARED not in starts:
        raise InvalidValueError(
            f"{path} is not prepared for phase 2; run `snarkjs powersoftau prepare phase2` on it"
        )
    return contributions


def ceremony_hash(path: Path) -> str:
    with file_errors(f"read {path}"), path.open("rb") as file:
        return hashlib.file_digest(file, "blake2b").hexdigest()


def throwaway_ceremony(folder: Path, curve: Curve, power: int) -> Path:
    new, mixed, prepared = (folder / f"{name}.ptau" for name in ("new", "mixed", "prepared"))
    SNARKJS.make(new, "powersoftau", "new", curve.name, power, new.name)
    SNARKJS.make(mixed, "powersoftau", "contribute", new.name, mixed.name, typed=entropy())
    SNARKJS.make(prepared, "powersoftau", "prepare", "phase2", mixed.name, prepared.name)
    return prepared


def entropy() -> str:
    """The answer to snarkjs's question. It adds the system's randomness of its own."""
    return f"{secrets.token_hex(32)}\n"


@contextmanager
def _opened(path: Path, kind: str) -> Iterator[tuple[BinaryIO, dict[int, int]]]:
    """A file of numbered sections, and where each starts."""
    with file_errors(f"read {path}"), path.open("rb") as file:
        try:
            magic, _, count = struct.unpack("<4sII", file.read(12))
            if magic != kind.encode():
                raise InvalidValueError(f"{path} is not a .{kind} file")
            starts, end = {}, path.stat().st_size
            for _ in range(count):
                number, size = _read(file, "<IQ")
                starts[number] = file.tell()
                if size > end - file.tell():
                    raise EOFError
                file.seek(size, 1)
            yield file, starts
        except (struct.error, KeyError, EOFError):
            raise InvalidValueError(f"{path} is cut short or damaged; fetch it again") from None


def _read(file: BinaryIO, layout: str) -> tuple[int, ...]:
    return struct.unpack(layout, file.read(struct.calcsize(layout)))
