"""From a session and a box to the files of a circuit."""

from __future__ import annotations

import math
import os
import warnings
from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from fixtensor.fixedpoint.errors import (
    FileError,
    FixtensorError,
    FixtensorWarning,
    InvalidValueError,
    LimitError,
    RangeError,
    UnsupportedError,
)
from fixtensor.fixedpoint.files import file_errors, staged
from fixtensor.fixedpoint.limits import current_limits
from fixtensor.fixedpoint.program import steps
from fixtensor.fixedpoint.program.steps import Program, Step, Variable, needed_steps
from fixtensor.fixedpoint.public import public
from fixtensor.fixedpoint.scalar import format_of
from fixtensor.proofs.bounds.boxes import Ranges, Shapes, input_boxes
from fixtensor.proofs.bounds.model_program import model_program
from fixtensor.proofs.bounds.proof import DANGERS, in_format, prove_bounds
from fixtensor.proofs.circuits.languages import find_language
from fixtensor.proofs.circuits.simplification import simplified
from fixtensor.proofs.circuits.statements import Netlist
from fixtensor.proofs.circuits.tables import TERMS_A_CONSTRAINT, FunctionTable, TableTooLargeError
from fixtensor.proofs.circuits.to_netlist import (
    INPUTS,
    lowered,
    needed_findings,
)
from fixtensor.proofs.fields import Field, prime_field
from fixtensor.proofs.ranges.analysis import Finding, analysed
from fixtensor.runtime.sessions import Session


@public("fixtensor.vectors")
@dataclass(frozen=True)
class Circuit:
    """What `write_circuit` has written.

    Attributes:
        files: Their paths.
        constraints: For the inputs' range checks and for each node, the most R1CS constraints that
            are left once the linear ones are eliminated, as `circom --O2` does.

    >>> import fixtensor as ft
    >>> circuit = ft.vectors.write_circuit(ft.Session("model.onnx"), (0, 1), "digits")
    >>> circuit.files[0].name, circuit.constraints["node 'flatten' (Flatten)"]
    ('circuit.circom', 0)
    """

    files: tuple[Path, ...]
    constraints: Mapping[str, int]


def write_circuit(
    session: Session,
    ranges: Ranges,
    folder: str | os.PathLike[str],
    *,
    target: str = "circom",
    field: Field | str | int = "bn254",
    shapes: Shapes | None = None,
    public: Collection[str] = (),
    force: bool = False,
) -> Circuit:
    """Write a circuit that gives the session's outputs for inputs in a box, and admits no others.

    Args:
        session: The model, with its format and arithmetic.
        ranges: The box, as for `prove_bounds`.
        folder: Where `circuit.circom` goes, or Noir's package. Other files there stay.
        target: "circom" or "noir".
        field: The field that it will be compiled for.
        shapes: As for `prove_bounds`.
        public: The inputs that a verifier sees. Outputs are always public.
        force: Whether to replace files that differ.

    >>> import fixtensor as ft
    >>> session = ft.Session("model.onnx", arithmetic="floor")
    >>> circuit = ft.vectors.write_circuit(session, (0, 1), "package", target="noir")
    >>> [file.name for file in circuit.files]
    ['Nargo.toml', 'main.nr']
    """
    language, chosen = find_language(target), prime_field(field)
    if chosen.name not in language.fields:
        raise InvalidValueError(
            f"{target} has no field {chosen.name}; choose {' or '.join(language.fields)}"
        )
    public, names = [public] if isinstance(public, str) else public, session.get_inputs()
    for name in set(public) - {info.name for info in names}:
        raise InvalidValueError(
            f"the model has no input {name!r}; it has {[x.name for x in names]}"
        )
    netlist, constraints = synthesised(session, ranges, shapes, chosen)
    texts = language(netlist, session, chosen, public).files()
    files = {Path(folder, name): text.encode() for name, text in texts.items()}
    with file_errors(f"write {folder}"):
        for path, content in files.items():
            if path.exists() and not force and path.read_bytes() != content:
                raise FileError(f"{path} exists and differs; replace it with --force (force=True)")
    for path, content in files.items():
        with staged(path) as stage:
            stage.write_bytes(content)
    return Circuit(tuple(files), constraints)


def synthesised(
    session: Session, ranges: Ranges, shapes: Shapes | None, field: Field
) -> tuple[Netlist, dict[str, int]]:
    """The circuit, and the constraints of each of its places."""
    model = _Model(session, ranges, shapes)
    try:
        netlist = lowered(model.inputs, model.findings, model.outputs, model.known, field)
    except TableTooLargeError as error:
        raise LimitError(f"{error}; {_coarser_format(session, ranges, shapes)}") from None
    constraints = Counter(dict.fromkeys([INPUTS, *model.places], 0))
    for block in netlist.blocks:
        if count := block.constraints:
            constraints[block.place] += count
    _check_size(constraints.total(), "constraints", constraints)
    for step, _, danger in model.findings:
        if danger:
            warnings.warn(
                f"{step.output.node}: {DANGERS[danger]}; the circuit checks that it does not, so "
                "such an input has no proof",
                FixtensorWarning,
                stacklevel=3,
            )
            break
    return netlist, dict(constraints)


class _Model:
    """A model's simplified program, with the range of each variable."""

    def __init__(self, session: Session, ranges: Ranges, shapes: Shapes | None) -> None:
        boxes = input_boxes(session, ranges, shapes)
        for name in (name for name, box in boxes.items() if box.overflows):
            raise RangeError(
                f"input {name!r}: its range overflows {format_of(session.dtype).name}; "
                "narrow it, or choose a wider format"
            )
        whole = model_program(session, boxes)
        if whole.obstacle:
            raise UnsupportedError(f"{whole.obstacle}: no circuit is known for this operator")
        self.places = list(map(str, whole.nodes))
        self.inputs = {name: whole.values[name] for name in boxes}
        self.outputs = {}
        for info in session.get_outputs():
            variable = whole.values.get(info.name)
            if variable is None or not math.prod(variable.shape):
                raise UnsupportedError(f"output {info.name!r} holds no real numbers for a circuit")
            self.outputs[info.name] = variable

        ends = tuple(self.outputs.values())
        needed = needed_steps(whole.program.steps, ends, with_checks=True)
        program = Program(whole.program.inputs, needed, ends)
        terms = Counter[str]()
        for step in needed:
            terms[step.output.node] += _terms(step)
        _check_size(terms.total() // TERMS_A_CONSTRAINT, "constraints' worth of sums", terms)
        self.known = {x: boxes[name].interval.spread(x.shape) for name, x in self.inputs.items()}
        findings = self._analysed(program)
        for step, _, danger in findings:
            if danger == "unbounded":
                raise UnsupportedError(f"{step.output.node}: no circuit is known for this operator")
        self.findings = self._analysed(simplified(program, findings, self.known))

    def _analysed(self, program: Program) -> list[Finding]:
        findings = list(analysed(program, self.known))
        self.known.update((step.output, interval) for step, interval, _ in findings)
        return findings

    def check_tables(self) -> None:
        for step, _, _ in needed_findings(self.findings, set(self.outputs.values())):
            match step:
                case Step(steps.Function() as function, (Variable() as x,)):
                    FunctionTable.of(function, *self.known[x].ends()).check_size(math.prod(x.shape))


def _terms(step: Step) -> int:
    match step:
        case Step(steps.Contract(window), (Variable() as a, Variable() as b), output):
            return math.prod(output.shape) * (math.prod(b.shape[1:]) if window else a.shape[-1])
    return math.prod(step.output.shape)


def _check_size(size: int, what: str, by_place: Counter[str]) -> None:
    if size > (limit := current_limits().constraints):
        ((largest, _),) = by_place.most_common(1)
        raise LimitError(
            f"the circuit would have {size:,} {what}, most of all in {largest}, above the limit of "
            f"{limit:,}; use a smaller model or format, or raise it with --limit constraints=N"
        )


def _coarser_format(session: Session, ranges: Ranges, shapes: Shapes | None) -> str:
    """The most fraction bits with which every table is small enough, as advice.

    Exact parameters, such as the leaves of trees, can make an argument finer than any format.
    """
    fmt = format_of(session.dtype)

    def advice(parameters: str, dropped: int) -> str | None:
        bits = fmt.frac_bits - dropped, fmt.magnitude_bits - dropped
        try:
            coarser = in_format(session, *bits, parameters=parameters)
            _Model(coarser, ranges, shapes).check_tables()
        except FixtensorError:
            return None
        dtype = prove_bounds(coarser, ranges, shapes=shapes).narrowest_format or coarser.dtype
        is_changed = parameters != session.arithmetic.parameters
        return f"--dtype {format_of(dtype).name}{f' --parameters {parameters}' * is_changed}"

    for parameters in dict.fromkeys([session.arithmetic.parameters, "converted"]):
        # Tables shrink as bits are dropped, so bisection finds the fewest to drop.
        options = range(min(fmt.frac_bits, fmt.magnitude_bits - 2) + 1)
        fewest = bisect_left(options, True, key=lambda n: bool(advice(parameters, n)))
        if fewest in options:
            return f"{advice(parameters, fewest)} would do"
    return "no coarser format would do, so narrow the range of its argument"
