"""What a dishonest prover can do with the R1CS that circom makes of our circuits."""

import json
import re
from importlib.resources import files

import numpy as np
import pytest

import fixtensor as ft
from fixtensor.proofs.circuits.languages.circom import primitives
from fixtensor.proofs.circuits.poseidon import FIELD, permutation, poseidon
from support.circuits import needs_node, outcomes, run
from support.graphs import parsed

pytestmark = [pytest.mark.circuits, needs_node]

MODEL = """g (float[n, 2] x) => (float[n, 2] scaled, float[n, 2] third, bool[n, 2] sign, float top)
<float factor = {0.75}, float three = {3}, float zero = {0}> {
    scaled = Mul(x, factor) third = Div(x, three) sign = Less(x, zero)
    top = ReduceMax<keepdims = 0>(x) }"""
X = np.array([[0, 0.4375]])

# A template, and what the forger makes of the first hint in it.
FORGERIES = {
    "q + 1, r - 2^S": ("RescaleFloor", "{} + 1"),
    "q - 1, r + d": ("DivideFloor", "{} - 1"),
    "a negative zero": ("NonNegative", "x == 0 ? 0 : {}"),
    "a wrong maximum": ("NonNegative", "x == -7 ? 1 : {}"),
}


def compiled(folder, source, *outputs):
    """With no simplification, so that edits to constraints leave the witness's layout alone."""
    folder.mkdir()
    (folder / "c.circom").write_text(source)
    run("circom2", "c.circom", "--O0", *outputs, cwd=folder)
    return folder


def without(pattern, source):
    edited, count = re.subn(rf"(?m)^.*{pattern}.*;$", "", source)
    assert count
    return edited


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    """The circuit, the same with no range checks, and a case."""
    folder, session = tmp_path_factory.mktemp("bench"), ft.Session(parsed(MODEL), "f4w12", "floor")
    source = ft.vectors.write_circuit(session, (-1, 1), folder).files[0].read_text()
    compiled(folder / "sound", source, "--r1cs")
    compiled(folder / "unsound", without(r"\(lowest - 1\) === 0", source), "--r1cs")
    ft.vectors.export(session, [{"x": X}], folder / "inside", target="circom")
    outside = [{"x": np.array([[end, 0]])} for end in (-1.0625, 1.0625)]
    ft.vectors.export(session, outside, folder / "outside", target="circom")
    return folder, without("===", source)


def verdicts(folder, generator, cases):
    """Of the sound circuit, and of the unsound one, which shows that the forgery is well made."""
    wasm = generator / "c_js/c.wasm"
    commands = (
        ["circom/check.mjs", folder / name / "c.r1cs", wasm] for name in ("sound", "unsound")
    )
    return [set(outcomes(command, folder / cases, "circom").values()) for command in commands]


@pytest.mark.parametrize(("template", "forged"), FORGERIES.values(), ids=FORGERIES)
def test_a_forged_hint_is_rejected(bench, tmp_path, template, forged):
    folder, source = bench
    hint = re.compile(r"<-- (.*);").search(source, source.index(f"template {template}"))
    source = source[: hint.start(1)] + forged.format(hint[1]) + source[hint.end(1) :]
    found = verdicts(folder, compiled(tmp_path / "forger", source, "--wasm"), "inside")
    assert found == [{"reject (a constraint fails)"}, {"reject (other outputs)"}]


def test_an_input_outside_the_box_is_rejected(bench, tmp_path):
    folder, source = bench
    source = source.replace("t <-- quotient(x, 2 ** B)", "t <-- x > 0")
    generator = compiled(tmp_path / "forger", source, "--wasm")
    assert verdicts(folder, generator, "inside") == [{"accept"}, {"accept"}]
    assert verdicts(folder, generator, "outside") == [{"reject (a constraint fails)"}, {"accept"}]


@pytest.fixture(scope="module")
def sigmoid_bench(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sigmoid")
    session = ft.Session(
        parsed("g (float[n, 1] x) => (float[n, 1] y) { y = Sigmoid(x) }"), "FP16x16"
    )
    source = ft.vectors.write_circuit(session, (-4, 4), folder).files[0].read_text()
    compiled(folder / "sound", source, "--r1cs")
    compiled(folder / "unsound", without(r"\(lowest - 1\) === 0", source), "--r1cs")
    ft.vectors.export(session, [{"x": np.array([[3.3]])}], folder / "inside", target="circom")
    source = source.replace("<-- quotient(r, 2 ** S)", "<-- r >= 2 ** S")  # a bit, for any r
    return folder, without("===", source)


@pytest.mark.parametrize(
    ("template", "forged"),
    [("PieceWith", "{} - 10"), ("ClearFloor", "{} + 1")],
    ids=["piece", "floor"],
)
def test_a_functions_forged_hint_is_rejected(sigmoid_bench, tmp_path, template, forged):
    test_a_forged_hint_is_rejected(sigmoid_bench, tmp_path, template, forged)


PRIME, TABLE = 13, [5, 0, 7, 7, 2, 11]
PRIMITIVES = {
    "Fits(3)": {x: {()} if x < 8 else set() for x in range(PRIME)},
    f"Row(2, 3, 1, {TABLE})": {k: {(TABLE[k],)} if k < 6 else set() for k in range(PRIME)},
    f"Row(1, 3, 2, {TABLE})": {
        k: {tuple(TABLE[2 * k : 2 * k + 2])} if k < 3 else set() for k in range(PRIME)
    },
    "One()": {None: {(1,)}},
}


def small_constraints(path):
    """Each is three dicts from signals to their coefficients, which are small integers."""
    bn254 = ft.vectors.prime_field("bn254")
    return [
        [{int(signal): bn254.decode(int(c)) for signal, c in side.items()} for side in constraint]
        for constraint in json.loads(path.read_text())["constraints"]
    ]


def witnesses(constraints, known):
    """Every way to extend the known signals, in the small field."""
    unknown = [set().union(*constraint) - known.keys() for constraint in constraints]
    for constraint, missing in zip(constraints, unknown, strict=True):
        if not missing:
            a, b, c = (sum(known[s] * factor for s, factor in side.items()) for side in constraint)
            if (a * b - c) % PRIME:
                return
    if not any(unknown):
        yield known
        return
    signal = min(min(filter(None, unknown), key=len))
    for value in range(PRIME):
        yield from witnesses(constraints, known | {signal: value})


def is_sound(constraints, expected):
    """The signals are 1, the outputs, any input, and then the rest."""
    outputs = range(1, 1 + max(len(x) for results in expected.values() for x in results))
    for given, results in expected.items():
        found = set()
        for witness in witnesses(
            constraints, {0: 1} | ({} if given is None else {1 + len(outputs): given})
        ):
            found.add(tuple(witness.get(signal) for signal in outputs))
            if not found <= results:
                return False
        if found != results:
            return False
    return True


@pytest.mark.parametrize("main", PRIMITIVES)
def test_a_primitive_has_one_output_and_needs_each_constraint(tmp_path, main):
    source = f"pragma circom 2.1.0;\n{primitives()}\ncomponent main = {main};"
    constraints = small_constraints(
        compiled(tmp_path / "c", source, "--json") / "c_constraints.json"
    )
    assert is_sound(constraints, PRIMITIVES[main])
    for place in range(len(constraints)):
        assert not is_sound(constraints[:place] + constraints[place + 1 :], PRIMITIVES[main])


def forced_signals(constraints, known):
    """Follow what the constraints leave no choice about: each in which one signal is missing, and
    is no factor."""
    known, waiting = dict(known), constraints
    while True:
        count, later = len(known), []
        for a, b, c in waiting:
            if (
                a.keys() - known.keys()
                or b.keys() - known.keys()
                or len(c.keys() - known.keys()) > 1
            ):
                later.append((a, b, c))
                continue
            left, right, rest = (sum(known.get(s, 0) * x[s] for s in x) for x in (a, b, c))
            for signal in c.keys() - known.keys():
                known[signal] = (
                    (left * right - rest) * pow(c[signal], -1, FIELD.prime) % FIELD.prime
                )
        if len(known) == count:
            return known
        waiting = later


def test_poseidon_has_one_output_and_needs_each_constraint(tmp_path):
    width, rounds, *arrays = permutation(2)
    template = (files("fixtensor.proofs.circuits.languages") / "poseidon.circom").read_text()
    main = f"Poseidon({width}, {rounds}, {', '.join(str(list(x)) for x in arrays)})"
    source = f"pragma circom 2.1.0;\n{template}\ncomponent main = {main};"
    constraints = small_constraints(
        compiled(tmp_path / "c", source, "--json") / "c_constraints.json"
    )
    given = {0: 1, 2: 5, 3: FIELD.prime - 7}
    assert forced_signals(constraints, given)[1] == poseidon([5, FIELD.prime - 7])
    for place in range(len(constraints)):
        assert 1 not in forced_signals(constraints[:place] + constraints[place + 1 :], given)
