"""A contract that checks a proof with snarkjs's verifier, and gives its public values a type."""

import warnings
from collections.abc import Iterator

from fixtensor.fixedpoint.errors import FixtensorWarning
from fixtensor.proofs.circuits.description import Description, Signal
from fixtensor.proofs.circuits.languages.spelling import braced, comment, indented, unit_of
from fixtensor.runtime.formats import fixed_named

# snarkjs's verifier has code for each, and Ethereum deploys no more than 24,576 bytes.
_MOST_SIGNALS = 230

_VERIFY = """// Reverts unless the proof holds. `signals` are its publicSignals.
function verify(
    uint256[2] calldata a,
    uint256[2][2] calldata b,
    uint256[2] calldata c,
    uint256[{count}] calldata signals
) external view returns (Values memory values)"""

_SIGNED = """// The upper half of the field stands for negative numbers.
function signed(uint256 residue) private pure returns (int256) {
    return residue > PRIME / 2 ? -int256(PRIME - residue) : int256(residue);
}"""


def contract(description: Description, warning: str) -> str:
    """The text that follows snarkjs's `Groth16Verifier`. A `warning` marks it as insecure."""
    public = [signal for signal in description.signals if signal.public]
    if (count := sum(signal.size for signal in public)) > _MOST_SIGNALS:
        warnings.warn(
            f"with {count:,} public signals, the contract may be too large for Ethereum; have the "
            "circuit --commit to its inputs, or keep fewer outputs",
            FixtensorWarning,
            stacklevel=4,
        )
    checks = ['require(groth16.verifyProof(a, b, c, signals), "invalid proof");']
    checks += _decoding(public)
    state = [
        *comment(f"For tests only: {warning}." if warning else ""),
        f"bool public constant INSECURE = {'true' if warning else 'false'};",
        f"uint256 private constant PRIME = {description.prime_field.prime};",
        "Groth16Verifier private immutable groth16 = new Groth16Verifier();",
    ]
    for commitment in description.commitments_to("weights"):
        state += ["uint256 public immutable weightsCommitment;", ""]
        state += comment("The keys admit any weights, so the contract is told which it stands for.")
        state += braced("constructor(uint256 commitment)", ["weightsCommitment = commitment;"])
        checks.append(
            f'require(values.{_member(commitment)} == weightsCommitment, "other weights");'
        )
    members = (line for signal in public for line in _declaration(signal))
    body = [
        *braced("struct Values", members),
        "",
        *state,
        "",
        *f"{_VERIFY.format(count=count)} {{".splitlines(),
        *indented(checks),
        "}",
        "",
        *_SIGNED.splitlines(),
    ]
    return "\n".join(
        ["", "pragma solidity ^0.8.0;", "", *braced("contract ModelVerifier", body), ""]
    )


def _member(signal: Signal) -> str:
    """No keyword of Solidity ends so."""
    return f"{signal.signal}_"


def _declaration(signal: Signal) -> list[str]:
    if signal.role == "commitment":
        return [f"uint256 {_member(signal)};"]
    unit = unit_of(fixed_named(signal.format) if signal.format else None)
    unit = "positions among the labels" if signal.labels else unit
    note = comment(f"Of shape {signal.shape}, in row-major order: {unit}.")
    return [*note, f"int256[{signal.size}] {_member(signal)};"]


def _decoding(public: list[Signal]) -> Iterator[str]:
    start = 0
    for signal in public:
        member = f"values.{_member(signal)}"
        if signal.role == "commitment":
            yield f"{member} = signals[{start}];"
        else:
            loop = f"for (uint256 i = 0; i < {signal.size}; i++)"
            yield from braced(loop, [f"{member}[i] = signed(signals[{start} + i]);"])
        start += signal.size
