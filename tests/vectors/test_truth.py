"""Change any one member of any file that we write: it is refused, unless it still tells the truth.

Checksums and roots are renewed, so only recomputing can notice. Each table of harmless changes says
why those leave the truth intact. A change reads `FILE/MEMBER/... HOW [VALUE]`.
"""

import json
import os
import random
import re
from fractions import Fraction

import onnx
import pytest

import fixtensor as ft
from fixtensor import receipts, vectors
from support.cli import fixtensor
from support.forging import changes_by_member, document_text, read_document, renew_checksums
from support.graphs import parsed, stump
from support.receipts import resealed

pytestmark = pytest.mark.filterwarnings("ignore::fixtensor.FixtensorWarning")

IS_THOROUGH = os.environ.get("HYPOTHESIS_PROFILE") == "thorough"
GONE = r"(removed|renamed|replaced null)"  # a key that we do not know says nothing
EMPTIED = rf"({GONE}|replaced (\[\]|\{{\}}))"


def drawn(document, seed, is_exhaustive=False):
    """For every member a likely change and any other; under the thorough profile, all of them."""
    rng = random.Random(seed)
    for changes in changes_by_member(document):
        likely = [change for change in changes if change.how == "altered"] or changes[:2]
        some = [rng.choice(likely), rng.choice([each for each in changes if each not in likely])]
        yield from changes if IS_THOROUGH or is_exhaustive else some


def is_accepted(check, *arguments, **options):
    try:
        check(*arguments, **options)
    except ft.FixtensorError as error:
        assert "a bug in fixtensor" not in str(error)
        return False
    return True


def assert_explained(accepted, harmless):
    others = [text for text in accepted if not any(re.fullmatch(x, text) for x in harmless)]
    assert not others, "\n".join(others)


# Vector folders

# It has hints of both sorts, unrounded parameters and a pattern to fuse.
LAYERS = parsed("""g (float[N,2] x) => (float[N,2] y)
    <float[2,2] w = {3.3, -2.1, 1.7, 4.9}, float[2] one = {1, 1}, float[2] mean = {0.3, 0.1},
     float unit = {1}> {
    [dense] p = MatMul(x, w)  [norm] n = BatchNormalization(p, one, mean, mean, one)
    a = Neg(n)  b = Exp(a)  c = Add(b, unit)  [gate] s = Div(unit, c)  [soft] y = Softmax(s) }""")
DENSE = parsed("g (float[N,1] x) => (float[N,1] y) <float[1,1] w = {3.3}> { y = MatMul(x, w) }")
TREE = parsed(f"g (double[N,1] x) => (float[N,1] y) {{ [tree] {stump('x', 0.5)} }}")
KINDS = parsed("""g (float[1,2] x, string[1] word) => (seq(float[1,2]) s, z, string[1] same) {
    s = SequenceConstruct(x)  same = Identity(word)
    z = ai.onnx.ml.ZipMap<classlabels_int64s = [4, 7]>(x) }""")
SCALED = parsed("""g (float[N,2] x) => (float[N,2] y)
    <float[2,2] w = {3.3, -0.21, 1.7, 0.049}, float gain = {0.7}> {
    [dense] p = MatMul(x, w)  [scale] s = Mul(p, gain)  [shift] y = Add(s, gain) }""")
SEVERAL = ft.Formats(
    "f16w32",
    nodes={"dense": "f30w40", "shift": "f8w16"},
    inputs={"x": "f12w20"},
    exact_factors=True,
    weight_bits={"dense": 8},
    as_floats=["dense"],
)
ROWS = {"x": ft.Tensor([[0.7], [-1.1]], ft.FP16x16)}
# The model, the cases and the options of each folder.
FOLDERS = {
    "trace": (LAYERS, {"x": ft.Tensor([[0.3, -0.4]], ft.FP16x16)}, {"trace": True, "comment": "a"}),
    "kinds": (KINDS, [{"x": [[0.5, 2]], "word": ["a"]}], {}),
    "circom": (DENSE, ROWS, {"target": "circom", "signals": ["x", "MatMul_0.remainder"]}),
    "noir": (DENSE, ROWS, {"target": "noir", "signed": True, "weights_as_text": False}),
    "ezkl": (DENSE, ROWS, {"target": "ezkl"}),
    "cairo": (DENSE, ROWS, {"target": "cairo"}),
    "proved": (DENSE, ROWS, {"field": "goldilocks", "ranges": (-3, 3)}),
    "node": (TREE, ROWS, {}),
    "formats": (SCALED, {"x": [[300.3 / 7, -0.4]]}, {"trace": True}),
}


def export(kind, folder, **choices):
    model, cases, options = FOLDERS[kind]
    dtype = SEVERAL if kind == "formats" else ft.FP16x16
    session = ft.Session(model, dtype, arithmetic=ft.Arithmetic(**choices), fuse=kind == "trace")
    if kind == "node":
        session, cases = receipts.cut_node(session, cases, "tree")
    vectors.export(session, cases, folder, force=True, **options)
    return folder


def is_an_honest_export(kind, folder):
    """Whether the arithmetic that the manifest now names really gives these files."""
    choices = read_document(folder / "manifest.json")["arithmetic"]
    honest = export(kind, folder.with_name("honest"), **choices)
    sums = (set((each / "SHA256SUMS").read_text().splitlines()) for each in (folder, honest))
    return not set.symmetric_difference(*sums)


HARMLESS = [
    # Notes for people, which nothing could confirm and which decide no check.
    r"manifest.json/(release|comment) .*",
    # A choice that is left out is that of `nearest`, as here.
    r"manifest.json/arithmetic(/\w+ removed| replaced \{\})",
    # A field that is not named is not claimed, and it may go by any name but another's.
    rf"manifest.json/field {GONE}",
    r'manifest.json/field/name replaced "x"',
    # Two folders agree if one only lacks what an export can do without, and `verify` asks for more.
    rf"diff: (manifest.json/field {GONE}|(widths.json|parameters.jsonl) deleted)",
    # What is true once is true twice.
    r"(manifest.json/patterns|parameters.jsonl|cases.jsonl/0/trace)/\d repeated",
    # A trace may leave out anything whole, and what is left is checked.
    rf"cases.jsonl/0/trace {EMPTIED}",
    r"cases.jsonl/0/trace/\d(/inputs/\w+|/(inner_)?hints/\w+(/values/\w+)?)? removed",
    r"cases.jsonl/0/trace/\d/(inputs|hints|inner_hints) replaced (\[\]|\{\})",
    r"cases.jsonl/0/trace/\d/inner_hints (removed|renamed)",
]
ANY_ID = r'cases.jsonl/\d/id (altered "(-1|1|2)"|replaced "x")'  # where no target's file has it
NO_PATTERN = r"manifest.json/fuse altered true"  # the model has none to fuse
# Nothing overflows, so saturating only adds inner hints, which a trace may leave out.
NO_OVERFLOW = 'manifest.json/arithmetic/overflow altered "saturate"'
# Over these two rows the product only grows with x, so their widths are those of their box.
IN_ANY_TARGET = [NO_PATTERN, r'widths.json/0/kind (altered "proved"|removed|renamed)']
ALSO_HARMLESS = {
    "trace": [ANY_ID, NO_OVERFLOW],
    "kinds": [ANY_ID, NO_PATTERN],
    "circom": IN_ANY_TARGET,
    "noir": IN_ANY_TARGET,
    "ezkl": [
        *IN_ANY_TARGET,
        r"ezkl/signals.json/inputs/x renamed",  # ezkl's files hold no names
        r"ezkl/run_args.json deleted",  # as in the first release; it states no value
    ],
    "cairo": [*IN_ANY_TARGET, r"cairo/signals.json/inputs/x renamed"],
    "proved": [
        NO_PATTERN,
        ANY_ID,
        # 3.3 times 3 needs 20 bits, and 36 before it is rescaled. So does 3.3 times 4.
        r'manifest.json/ranges/x/(low altered "-[24]"|high altered "[24]")',
        # A bound stays one if it is raised, or if it is claimed for the cases' own box.
        r"widths.json/0/(value_bits altered 21|accumulator_bits altered 37)",
        rf"manifest.json/ranges {GONE}",
    ],
    "formats": [ANY_ID, NO_PATTERN, NO_OVERFLOW, "manifest.json/formats/as_floats/0 repeated"],
    "node": [ANY_ID, NO_PATTERN, rf"manifest.json/node {GONE}"],  # an ordinary folder remains
}


def forgeries(folder, name):
    """Yield a description and the new text of the file, or None to delete it."""
    path = folder / name
    yield f"{name} deleted", None
    if path.suffix in (".json", ".jsonl"):
        document = read_document(path)
        for change in drawn(document, name, is_exhaustive=name == "widths.json"):
            yield f"{name}/{change}", document_text(path, change.applied(document))
    elif path.suffix != ".onnx":
        text = path.read_text()
        for number in re.finditer("[0-9]+", text):
            changed = f"{text[: number.start()]}{int(number[0]) + 1}{text[number.end() :]}"
            yield f"{name} at {number.start()}", changed


def forged_in_turn(folder):
    """Each forgery is in place while its description is yielded."""
    assert vectors.verify(folder)
    names = sorted(p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file())
    for name in (name for name in names if name != "SHA256SUMS"):
        path, original = folder / name, (folder / name).read_bytes()
        for description, text in forgeries(folder, name):
            path.unlink() if text is None else path.write_text(text)
            renew_checksums(folder)
            yield description
            path.write_bytes(original)


def agree(first, second):
    try:
        return not receipts.diff(first, second)
    except ft.FixtensorError:
        return False


@pytest.mark.parametrize("kind", FOLDERS)
def test_a_folder(kind, tmp_path):
    """`verify` passes it, or `diff` finds that it agrees with the original, only if it is true."""
    original, folder = export(kind, tmp_path / "original"), export(kind, tmp_path / "v")
    accepted = []
    for text in forged_in_turn(folder):
        if is_accepted(vectors.verify, folder, fast=True):
            is_choice = re.match(r"manifest.json/arithmetic/\w+ altered", text)
            accepted += [] if is_choice and is_an_honest_export(kind, folder) else [text]
        elif agree(original, folder):
            accepted.append(f"diff: {text}")
    assert_explained(accepted, HARMLESS + ALSO_HARMLESS[kind])


def test_a_weight_of_the_model_whose_hash_is_renewed_too(tmp_path):
    honest = export("trace", tmp_path / "v")
    for position in range(len(LAYERS.graph.initializer)):
        model = onnx.load_from_string(LAYERS.SerializeToString())
        model.graph.initializer[position].float_data[0] += 0.25
        vectors.export(ft.Session(model, ft.FP16x16), [], other := tmp_path / str(position))
        (honest / "model.onnx").write_bytes((other / "model.onnx").read_bytes())
        manifest = read_document(honest / "manifest.json")
        manifest["model"] = read_document(other / "manifest.json")["model"]
        (honest / "manifest.json").write_text(json.dumps(manifest))
        renew_checksums(honest)
        with pytest.raises(vectors.MismatchError, match=r"parameter|pattern"):
            vectors.verify(honest)


# Cases that a circuit must reject. Most changes leave them wrong, so plain integers judge those.


def deserves_its_verdict(case):
    a, b = (int(case["inputs"][name]["raw"][0]) for name in "ab")
    quotient = round(Fraction(a << 16, b)) if b else None
    error = "domain" if quotient is None else "overflow" if abs(quotient) >= 2**32 - 1 else None
    if error or case["reason"] in ("domain", "overflow"):
        return case["reason"] == error
    nodes = case.get("trace") or []
    if case["reason"] == "output":
        true = {"a": a, "b": b, "y": quotient}
        sides = [case["outputs"], *(node[side] for node in nodes for side in ("inputs", "outputs"))]
        return any(
            value != {"dtype": "FP16x16", "shape": [1], "raw": [str(true[name])]}
            for side in sides
            for name, value in side.items()
            if name in true
        )
    true = {"numerator": a << 16, "divisor": b, "quotient": quotient}
    true["remainder"] = true["numerator"] - quotient * b
    hints = [hint for node in nodes for hint in node["hints"] if hint["kind"] == "division"]
    parts = [part for hint in hints for part in hint["values"].items() if part[0] in true]
    return any(part != [str(true[name])] for name, part in parts)


def test_cases_to_reject(tmp_path):
    session = ft.Session(
        parsed("g (float[1] a, float[1] b) => (float[1] y) { y = Div(a, b) }"), ft.FP16x16
    )
    run, unit = session.trace({"a": [1], "b": [3]}), ft.FP16x16.from_raw(1)
    run.nodes[0].hints[0].values["remainder"][0] += 1
    cases = [
        vectors.Case({"a": [1], "b": [0]}, reject="domain"),
        vectors.Case({"a": [1], "b": [2.0**-16]}, reject="overflow"),
        vectors.Case(run.inputs, {"y": run.outputs["y"] + unit}, reject="output"),
        vectors.Case(run.inputs, run.outputs, reject="hint", trace=run.nodes),
    ]
    vectors.export(session, cases, folder := tmp_path / "v")
    path, accepted = folder / "cases.jsonl", 0
    for change in drawn(honest := read_document(path), 0, is_exhaustive=True):
        path.write_text(document_text(path, forged := change.applied(honest)))
        renew_checksums(folder)
        if is_accepted(vectors.verify, folder, fast=True):
            assert len(forged) == 4 and all(map(deserves_its_verdict, forged)), str(change)
            accepted += 1
    assert accepted


# Receipts

BIGRAMS = parsed("""g (int64[1,N] input_ids) => (float[1,N,2] logits)
    <float[2,2] next = {0, 1, 2, 0}> { logits = Gather(next, input_ids) }""")


def receipt_of_run(settings=None):
    session = ft.Session(TREE, ft.FP16x16, arithmetic=settings and settings.arithmetic)
    return receipts.run(session, ROWS, nodes=True)[1]


def receipt_in_formats(settings=None):
    session = ft.Session(
        SCALED, *(settings.formats, settings.arithmetic) if settings else [SEVERAL]
    )
    return receipts.run(session, FOLDERS["formats"][1])[1]


def receipt_of_generation(settings=None):
    session = ft.Session(BIGRAMS, ft.FP16x16, arithmetic=settings and settings.arithmetic)
    prompt, sampling = [0], {"temperature": 2, "top_p": 0.9, "top_k": 2, "seed": 5}
    if settings:
        prompt, sampling = settings.generated.prompt, vars(settings.generated.sampling)
    limit, ends, _ = settings.generated.ending if settings else (3, [7], None)
    list(generation := ft.generate(session, prompt, max_tokens=limit, end_tokens=ends, **sampling))
    return receipts.of_generation(generation)


@pytest.mark.parametrize(
    ("issue", "given"),
    [
        (receipt_of_run, (TREE, ROWS)),
        (receipt_in_formats, FOLDERS["formats"][:2]),
        (receipt_of_generation, (BIGRAMS,)),
    ],
)
def test_a_receipt(issue, given):
    """But for its `release` and having `nodes`, one that verifies is an honest run's very own."""
    receipt, accepted = issue(), 0
    for change in drawn(receipt.document, 0, is_exhaustive=True):
        document = change.applied(receipt.document)
        assert not is_accepted(receipts.Receipt, document), str(change)
        if change.path != ("root",) and is_accepted(receipts.Receipt, resealed(document)):
            forged, is_note = receipts.Receipt(resealed(document)), change.path == ("release",)
            is_note |= str(change) == "nodes removed"
            assert bool(receipts.diff(receipt, forged)) != is_note, str(change)
            if is_accepted(receipts.verify, forged, *given) and not is_note:
                assert issue(forged).root == forged.root, str(change)
                accepted += 1
    assert accepted


# `diff`


def test_json_outputs_agree_with_no_other(tmp_path):
    onnx.save(KINDS, tmp_path / "model.onnx")
    (tmp_path / "x.json").write_text(json.dumps({"x": [[0.5, 2]], "word": ["a"]}))
    honest, forged = tmp_path / "honest.json", tmp_path / "forged.json"
    fixtensor("run", tmp_path / "model.onnx", tmp_path / "x.json", "-o", honest)
    assert receipts.diff(honest, honest) == []
    for change in drawn(document := read_document(honest), 0, is_exhaustive=True):
        forged.write_text(json.dumps(change.applied(document)))
        for other in (honest, forged):
            assert fixtensor("diff", other, forged, status=None).exit_code, str(change)
