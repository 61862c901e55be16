"""Compiles a circuit, and makes its Groth16 keys."""

import hashlib
import json
import os
import warnings
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from fixtensor.fixedpoint.errors import (
    FileError,
    FixtensorWarning,
    InvalidValueError,
    UnsupportedError,
)
from fixtensor.fixedpoint.files import file_errors, staged
from fixtensor.proofs.circuits.description import Description, read_document
from fixtensor.proofs.circuits.languages.circom import PRIMES
from fixtensor.proofs.proving import ceremony
from fixtensor.proofs.proving.solidity import contract
from fixtensor.proofs.proving.tools import CIRCOM, SNARKJS

FOLDER, CONTRACT = "keys", "Verifier.sol"
GENERATOR, PROVING_KEY, VERIFICATION_KEY = "circuit.wasm", "circuit.zkey", "verification_key.json"
INSECURE = "the keys were made with --insecure, so whoever made them could forge proofs"
_SOURCE, _R1CS = "circuit.circom", "circuit.r1cs"
_FORMAT, _VERSION = "fixtensor-key", 1


class Keys(NamedTuple):
    folder: Path
    is_insecure: bool
    digest: str
    """Of the verification key, by which a proof names it."""

    @classmethod
    def load(cls, circuit: str | os.PathLike[str], description: Description) -> "Keys":
        folder = Path(circuit, FOLDER).absolute()
        if not (folder / VERIFICATION_KEY).exists():
            raise InvalidValueError(f"{circuit} has no keys; `fixtensor setup` makes them")
        key = read_document(folder / VERIFICATION_KEY, _FORMAT, _VERSION)
        if key.get("circuit") != description.digest:
            raise InvalidValueError(
                f"the keys in {circuit} are those of another circuit; run `fixtensor setup --force`"
            )
        digest = hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()
        return cls(folder, key.get("insecure") is not False, digest)


def set_up(
    circuit: str | os.PathLike[str],
    ptau: str | os.PathLike[str] | None = None,
    *,
    insecure: bool = False,
    solidity: bool = False,
    force: bool = False,
    progress: Callable[[str], None] = lambda news: None,
) -> Path:
    """Compile a Circom circuit, make Groth16 keys with fresh randomness, and return their folder.

    It needs circom and snarkjs on the PATH.

    Args:
        circuit: The folder that `write_circuit` has written. The keys go into `keys` within it.
        ptau: The powers of tau of a public ceremony, prepared for phase 2.
        insecure: Whether to mark the keys and their proofs as fit only for tests. They then need
            no `ptau`.
        solidity: Whether to write a verifier contract too. With no `ptau` and not `insecure`, it
            is written for the keys that are there.
        force: Whether to replace keys. Their proofs and contracts do not fit the new ones.
        progress: Is told of each stage.

    >>> import fixtensor as ft
    >>> circuit = ft.vectors.write_circuit(ft.Session("model.onnx", ft.FP16x16), (0, 1), "digits")
    >>> ft.vectors.set_up("digits", "ceremony.ptau").name  # doctest: +SKIP
    'keys'
    """
    description, final = Description.load(circuit), Path(circuit, FOLDER)
    curve = _curve_of(description, solidity)
    if ptau is None and not insecure:
        if not (solidity and final.exists()):
            raise InvalidValueError(
                "give the powers of tau of a public ceremony with --ptau FILE; or, for tests, "
                "--insecure"
            )
        _write_contract(Keys.load(circuit, description), description)
        return final
    if final.exists() and not force:
        raise FileError(
            f"{final} exists, and its proofs would not fit new keys; replace it with --force "
            "(force=True)"
        )
    if final.exists() and not (final / VERIFICATION_KEY).exists():
        raise FileError(f"{final} holds no keys of a circuit; move it away")
    for tool in CIRCOM, SNARKJS:
        tool.located()
    if ptau is not None and ceremony.check_ceremony(Path(ptau), curve, 0) < 2 and not insecure:
        doubt = f"{ptau} lists at most one contribution, whose maker could forge proofs"
        warnings.warn(doubt, FixtensorWarning, stacklevel=2)
    with staged(final) as stage, TemporaryDirectory(dir=stage.parent) as scratch:
        work = Path(scratch)
        progress("compiling the circuit")
        _compile(Path(circuit, _SOURCE), description, work)
        power = ceremony.power_for(work / _R1CS)
        if ptau is None:
            progress(f"making powers of tau for 2^{power} constraints, to throw away")
            powers = ceremony.throwaway_ceremony(work, curve, power)
        else:
            ceremony.check_ceremony(Path(ptau), curve, power)
            powers = Path(ptau).absolute()
        ptau_hash = ceremony.ceremony_hash(powers)
        progress(
            f"making the keys{f', from powers of tau with BLAKE2b {ptau_hash}' if ptau else ''}"
        )
        _make_keys(work, powers, insecure)
        marks = {"circuit": description.digest, "insecure": insecure, "ptau_blake2b": ptau_hash}
        key = json.loads((work / VERIFICATION_KEY).read_bytes())
        stage.mkdir()
        text = json.dumps({"format": _FORMAT, "version": _VERSION, **marks, **key}, indent=1)
        (stage / VERIFICATION_KEY).write_bytes(f"{text}\n".encode())
        for made in _R1CS, PROVING_KEY, f"circuit_js/{GENERATOR}":
            (work / made).rename(stage / Path(made).name)
        if solidity:
            _write_contract(Keys(stage, insecure, ""), description)
    return final


def _curve_of(description: Description, has_contract: bool) -> ceremony.Curve:
    if description.target != "circom" or description.library:
        raise UnsupportedError(
            "only a Circom circuit with a main can be set up; write it without --target noir and "
            "--library, or use that language's own tools"
        )
    fields = ["bn254"] if has_contract else list(ceremony.CURVES)
    if description.field_name not in fields:
        user = "the EVM" if has_contract else "snarkjs"
        raise UnsupportedError(
            f"{user} has no curve for {description.field_name}; write the circuit for "
            f"{' or '.join(fields)}"
        )
    return ceremony.CURVES[description.field_name]


def _compile(source: Path, description: Description, work: Path) -> None:
    with file_errors(f"read {source}"):
        text = source.read_bytes()
    if hashlib.sha256(text).hexdigest() != description.source_sha256:
        raise InvalidValueError(
            f"{source} was edited, so its description may be false; write it again, or build on it "
            "with --library"
        )
    (work / _SOURCE).write_bytes(text)
    prime = f"--prime={PRIMES[description.field_name]}"
    CIRCOM.make(work / _R1CS, _SOURCE, "--r1cs", "--wasm", "--O2", prime)


def _make_keys(work: Path, powers: Path, is_insecure: bool) -> None:
    """Anyone can forge proofs under the first key. The contribution ends that."""
    first = work / "first.zkey"
    SNARKJS.make(first, "groth16", "setup", _R1CS, powers, first.name)
    name = "--name=INSECURE" if is_insecure else "--name=fixtensor"
    contribution = "zkey", "contribute", first.name, PROVING_KEY, name
    SNARKJS.make(work / PROVING_KEY, *contribution, typed=ceremony.entropy())
    export = "zkey", "export", "verificationkey", PROVING_KEY, VERIFICATION_KEY
    SNARKJS.make(work / VERIFICATION_KEY, *export)


def _write_contract(keys: Keys, description: Description) -> None:
    with staged(keys.folder / CONTRACT) as stage:
        export = "zkey", "export", "solidityverifier", keys.folder / PROVING_KEY, stage.name
        SNARKJS.make(stage, *export)
        warning = INSECURE if keys.is_insecure else ""
        stage.write_bytes(stage.read_bytes() + contract(description, warning).encode())
