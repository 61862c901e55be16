"""What a pass needs to know of an operator, the operator declares."""

import ast
from pathlib import Path

import pytest

import fixtensor.ops
from fixtensor.ops.registry import ORION_DOMAIN, all_operators

ROOT = Path(fixtensor.ops.__file__).parents[1]
# Constant is also how a file spells a literal, which readers of files must know.
NAMES = {name for domain, name in all_operators() if domain != ORION_DOMAIN} - {"Constant"}
MAY_NAME = {
    "runtime/loading/encoder_decoder.py",  # these two write Identity nodes
    "runtime/loading/inlining.py",
    "runtime/rewrites/matcher.py",
    "runtime/rewrites/patterns.py",
}


def named_operators(source):
    """Those in strings that hold nothing but operators' names."""
    strings = [node.value for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Constant)]
    lists = [set(text.split()) for text in strings if isinstance(text, str)]
    return {name for words in lists if words <= NAMES for name in words}


def test_names_are_found_alone_and_in_lists_but_not_in_sentences():
    source = 'f(kind == "Relu", "Add Sub".split(), "Conv needs weights")'
    assert named_operators(source) == {"Relu", "Add", "Sub"}


@pytest.mark.parametrize("folder", ["runtime", "proofs", "vectors", "receipts", "cli"])
def test_no_pass_names_an_operator(folder):
    paths = {path.relative_to(ROOT).as_posix(): path for path in (ROOT / folder).rglob("*.py")}
    found = {name: named_operators(path.read_text("utf-8")) for name, path in paths.items()}
    assert found
    assert {name: found[name] for name in found.keys() - MAY_NAME if found[name]} == {}
