"""Runs the examples in the README and the docs, in a folder that holds the demo's files."""

import doctest
import importlib
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import fixtensor as ft
from fixtensor.cli.main import main
from fixtensor.fixedpoint.public import DEFINED_IN
from support import pages
from support.decoder import write_chat_model
from support.shared import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
PYTORCH_TUTORIAL = ROOT / "docs" / "tutorial-pytorch.md"
EXPORTED = ROOT / "tests" / "support" / "tutorial"  # what its script writes, less the notes
MODULES = [
    ".".join(["fixtensor", *path.relative_to(ROOT).with_suffix("").parts])
    .replace(".api", "")
    .removesuffix(".__init__")
    for folder in ("api", "fixedpoint", "tensor", "ops", "runtime", "proofs", "vectors", "receipts")
    for path in sorted((ROOT / folder).rglob("*.py"))
    if "    >>> " in path.read_text()
]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def run_python(block, namespace, page):
    example = doctest.DocTestParser().get_doctest(block, {}, page.name, str(page), 0)
    assert example.examples, f"write this as a doctest:\n{block}"
    example.globs = namespace
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert runner.run(example, clear_globs=False).failed == 0


def run_script(name):
    if "import torch" in Path(name).read_text():
        shutil.copytree(EXPORTED, ".", dirs_exist_ok=True)
    else:
        runpy.run_path(name)


def run_console(block):
    """What a page shows after a command must be what it prints, with ... for what is left out."""
    for command, shown in pages.commands(block):
        program, *arguments = shlex.split(command, comments=True)
        if program == "python":
            run_script(*arguments)
            continue
        assert program == "fixtensor", f"put this in an sh block: {command}"
        result = CliRunner().invoke(main, arguments)
        status = re.search(r"# exits (\d+)$", command)
        assert result.exit_code == (int(status[1]) if status else 0), f"{command}\n{result.output}"
        flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        matches = doctest.OutputChecker().check_output(shown, result.output, flags)
        assert matches or not shown.strip(), f"{command} prints\n{result.output}"


@each_page
def test_examples_run(page, tmp_path, monkeypatch):
    for name in ("model.onnx", "samples.npy"):
        shutil.copy(ROOT / "examples" / "digits" / name, tmp_path)
    write_chat_model(tmp_path / "chat-model")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for language, block in pages.blocks(page):
        if language == "python" and not pages.saved_as_script(block):
            run_python(block, namespace, page)
        elif language == "console":
            run_console(block)


@pytest.mark.skipif(
    not all(map(find_spec, ["torch", "onnxscript"])),
    reason="needs the `export` extra; the rest of the tutorial runs on a stored export",
)
def test_pytorch_exports_what_the_tutorial_goes_on_with(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert any(pages.saved_as_script(text) for _, text in pages.blocks(PYTORCH_TUTORIAL))
    subprocess.run([sys.executable, "export.py"], check=True)
    for folder in (tmp_path, EXPORTED):
        session = ft.Session(folder / "net.onnx", "f20w32")
        (scores,) = session.run(None, {"features": np.load(folder / "features.npy")})
        assert ft.vectors.digest({"scores": scores}) in PYTORCH_TUTORIAL.read_text()


@pytest.mark.parametrize("name", MODULES)
def test_examples_in_docstrings_run(name, tmp_path, monkeypatch):
    for file in ("model.onnx", "samples.npy"):
        shutil.copy(ROOT / "examples" / "digits" / file, tmp_path)
    write_chat_model(tmp_path / "chat-model")
    monkeypatch.chdir(tmp_path)
    module = importlib.import_module(name)
    for value in (value for value, source in DEFINED_IN.items() if source == name):
        monkeypatch.setattr(value, "__module__", name)  # or doctest takes it for an import
    results = doctest.testmod(module, optionflags=doctest.ELLIPSIS)
    assert results.attempted and not results.failed


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@each_page
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)#?([\w-]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_the_readme_lists_every_page():
    links = (f"({page.relative_to(ROOT).as_posix()})" for page in PAGES[1:])
    assert [link for link in links if link not in PAGES[0].read_text()] == []


def test_the_demo_agrees_with_the_float_model(tmp_path):
    demo = [sys.executable, ROOT / "examples" / "digits" / "demo.py", tmp_path / "vectors"]
    output = subprocess.check_output(demo, text=True)
    assert re.search(r"same digit as the float32 model +20 +20 +20\n", output)
    assert "20 cases verify" in output
