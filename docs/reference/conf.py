"""Sphinx's settings for the API reference. `make reference` fails on any warning."""

import importlib.metadata
import inspect
import re

from sphinx.util import logging

import fixtensor.results  # noqa: F401 (it loads the classes that have such docstrings)
from fixtensor.fixedpoint.public import DEFINED_IN

# Sphinx looks for the docstrings of a class's attributes in the source of its `__module__`.
for value, source in DEFINED_IN.items():
    value.__module__ = source

project = "fixtensor"
release = importlib.metadata.version(project)
extensions = ["sphinx.ext.autodoc", "sphinx.ext.napoleon"]
default_role = "literal"
autodoc_default_options = {"members": True, "undoc-members": True}
autodoc_typehints = "none"
napoleon_use_ivar = True
html_show_copyright = False


def gaps(kind, name, value, text):
    """What a docstring lacks. Users never build the classes that calls return, as `Trace`."""
    if not text.strip():
        yield "a docstring"
    if kind == "property" or (kind == "class" and not is_exported(name)):
        return
    if ">>> " not in text:
        yield "an example"
    described = re.findall(r"^:(?:param|ivar) [\\*]*(\w+):", text, re.MULTILINE)
    for parameter in () if kind == "exception" else inspect.signature(value).parameters:
        if parameter not in ("self", *described) and not parameter.startswith("_"):
            yield f"the argument {parameter!r}"


def is_exported(name):
    module, _, member = name.rpartition(".")
    is_offered = module.count(".") < 2 and module != "fixtensor.results"
    return is_offered and member in importlib.import_module(module).__all__


def check(app, kind, name, value, options, lines):
    if kind not in ("attribute", "module") and not name.startswith("fixtensor.ops."):
        for gap in gaps(kind, name, value, "\n".join(lines)):
            logging.getLogger(__name__).warning("%s lacks %s", name, gap)


def setup(app):
    app.connect("autodoc-process-docstring", check, priority=600)  # after napoleon has run
