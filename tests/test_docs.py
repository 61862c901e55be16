"""Runs the examples in the README and the docs, in a folder that holds the demo's files."""

import doctest
import importlib
import re
import shlex
import shutil
import subprocess
import sys

import pytest
from click.testing import CliRunner

from fixtensor.cli.main import main
from support.shared import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
MODULES = [
    ".".join(["fixtensor", *path.relative_to(ROOT).with_suffix("").parts])
    .replace(".api", "")
    .removesuffix(".__init__")
    for folder in ("api", "fixedpoint", "tensor", "ops", "runtime", "vectors")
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


def run_console(block):
    """What a page shows after a command must be what it prints, with ... for what is left out."""
    for command, shown in re.findall(
        r"^\$ (.*)\n((?:[^$].*\n|\n)*)", block.replace("\\\n", ""), re.M
    ):
        program, *arguments = shlex.split(command, comments=True)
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
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for language, block in re.findall(
        r"^```(python|console)\n(.*?)^```", page.read_text(), re.M | re.S
    ):
        if language == "python":
            run_python(block, namespace, page)
        else:
            run_console(block)


@pytest.mark.parametrize("name", MODULES)
def test_examples_in_docstrings_run(name, tmp_path, monkeypatch):
    for file in ("model.onnx", "samples.npy"):
        shutil.copy(ROOT / "examples" / "digits" / file, tmp_path)
    monkeypatch.chdir(tmp_path)
    results = doctest.testmod(importlib.import_module(name), optionflags=doctest.ELLIPSIS)
    assert results.attempted and not results.failed


@each_page
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:)([\w./-]+)(?:#[\w-]*)?\)", page.read_text()):
        assert (page.parent / target).exists(), target


def test_the_readme_lists_every_page():
    assert [
        page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()
    ] == []


def test_the_demo_agrees_with_the_float_model(tmp_path):
    demo = [sys.executable, ROOT / "examples" / "digits" / "demo.py", tmp_path / "vectors"]
    output = subprocess.check_output(demo, text=True)
    assert re.search(r"same digit as the float32 model +20 +20 +20\n", output)
    assert "20 cases verify" in output
