"""Describes what programs and scripts can rely on, and finds what would break one."""

import dataclasses
import importlib
import inspect
import json
from collections import defaultdict

import click

import fixtensor as ft
from release import pickles
from support.cli import main

_SUBMODULES = ("backend", "ops", "receipts", "testing", "vectors")
MODULES = ["fixtensor", *(f"fixtensor.{name}" for name in _SUBMODULES)]
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
# Defaults that have changed on purpose, with a step in the changelog: a model's format is `auto`.
UPGRADES = defaultdict(
    set, dtype={("FP16x16", "'auto'"), ("FP16x16", "auto")}, fuse={("False", "None")}
)
# Likewise flags that have been given another name.
RENAMED = {"circuit --output": "circuit --folder"}
VARIADIC = ("VAR_POSITIONAL", "VAR_KEYWORD")
_MACHINERY = {"__init__", "__new__", "__init_subclass__", "__post_init__", "__reduce__"}
_MACHINERY |= {"__setattr__", "__delattr__", "__getnewargs__", "__getstate__", "__setstate__"}
# Members that neither the manual nor the API reference shows.
_UNDOCUMENTED = {
    "Generation": "session sampling",
    "NodeWidth": "of joined wrap_in check_fits encode",
    "Range": "magnitude decimals",
    "Receipt": "model dtype arithmetic patterns batch_size inputs outputs digest generated nodes "
    "signature",
    "VectorFolder": "path",
    "fixtensor.Tensor": "__setitem__",
}


def documented_names():
    left_out = {f"{kind}.{x}" for kind, members in _UNDOCUMENTED.items() for x in members.split()}
    return {name: value for name, value in python_names().items() if name not in left_out}


def python_names():
    """Each name with its parameters, or with None if it is not called."""
    names = {}
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            names[path] = parameters_of(value)
            if isinstance(value, type):
                names |= _members(path, value)
    for label, value in _results().items():
        names |= _members(label, type(value))
        fields = getattr(value, "__dict__", ())
        names |= {f"{label}.{name}": None for name in fields if not name.startswith("_")}
    return names


def _results():
    """What public calls return. Users read these objects, and never construct them."""
    session, report, comparison = pickles.session(), pickles.report(), pickles.comparison()
    trace, bounds = session.trace(pickles.FEED), pickles.bounds()
    return {
        "ValueInfo": session.get_inputs()[0],
        "Trace": trace,
        "NodeTrace": trace.nodes[0],
        "Hint": trace.nodes[0].hints[0],
        "Report": report,
        "FormatReport": report.main,
        "NodeReport": report.main.nodes[0],
        "WeightReport": report.main.weights[0],
        "OutputReport": report.main.outputs[0],
        "Suite": ft.vectors.lookup_table("Tanh", 0, 0, dtype=ft.FP16x16),
        "NodeWidth": ft.vectors.node_widths(session, pickles.FEED)[0],
        "Comparison": comparison,
        "Difference": comparison.difference,
        "VectorFolder": pickles.folder(),
        "BackendRep": ft.backend.prepare(pickles.MODEL),
        "ErrorSources": report.sources,
        "Generation": pickles.generation(),
        "Range": bounds.values["x"],
        "Risk": bounds.risks[0],
        "Receipt": pickles.receipt(),
    }


def _members(path, kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("fixtensor")]
    members = {}
    for name in sorted({name for base in ours for name in vars(base)} - _MACHINERY):
        value = getattr(kind, name, None)
        if not name.startswith("_"):
            members[f"{path}.{name}"] = parameters_of(value)
        elif name.endswith("__") and inspect.isfunction(value):
            members[f"{path}.{name}"] = None
    if dataclasses.is_dataclass(kind):
        fields = dataclasses.fields(kind)
        members |= {f"{path}.{field.name}": None for field in fields if field.name[0] != "_"}
    return members


def parameters_of(value):
    if not callable(value) or (isinstance(value, type) and issubclass(value, BaseException)):
        return None
    return [
        [parameter.name, parameter.kind.name, _default(parameter.default)]
        for parameter in inspect.signature(value).parameters.values()
    ]


def _default(value):
    if value is inspect.Parameter.empty:
        return None
    return getattr(value, "__name__", repr(value))


def broken_calls(old, new):
    """Why a call that fitted the parameters `old` may fail, or mean something else, under `new`."""
    if old is None:
        return
    if new is None:
        yield "it cannot be called"
        return
    unmatched = list(new)
    for position, (name, kind, default) in enumerate(old):
        if kind in VARIADIC:
            matches = [now for now in new if now[1] == kind]
        elif kind == "POSITIONAL_ONLY":
            matches = [now for now in new[position : position + 1] if now[1] in POSITIONAL]
        elif kind == "POSITIONAL_OR_KEYWORD":
            matches = [now for now in new[position : position + 1] if now[:2] == [name, kind]]
        else:
            matches = [now for now in new if now[0] == name and now[1] != "POSITIONAL_ONLY"]
        if not matches:
            if not name.startswith("_"):  # a private field, which only our own calls fill
                yield f"{name} is gone, or has moved"
            continue
        unmatched.remove(matches[0])
        if default not in (None, now := matches[0][2]) and (default, now) not in UPGRADES[name]:
            yield f"the default of {name} was {default}"
    had_varargs = any(kind == "VAR_POSITIONAL" for _, kind, _ in old)
    for name, kind, default in unmatched:
        if (default is None and kind not in VARIADIC) or (had_varargs and kind in POSITIONAL):
            yield f"{name} is new, and old calls do not allow for it"


def command_line():
    """Each flag, and each argument by its position, as in "run --dtype" and "run 0"."""
    tree = main.to_info_dict(click.Context(main, **main.context_settings))
    described = {}
    for name, command in {"fixtensor": tree, **tree["commands"]}.items():
        arguments = [p for p in command["params"] if p["param_type_name"] == "argument"]
        for parameter in command["params"]:
            facts = {
                "values": 0 if parameter.get("is_flag") else parameter["nargs"],
                "repeats": parameter["multiple"],
                "required": parameter["required"],
                "default": json.loads(json.dumps(parameter["default"], default=str)) or None,
                "choices": list(parameter["type"].get("choices", ())),
            }
            flags = parameter["opts"] + parameter["secondary_opts"]
            for key in [arguments.index(parameter)] if parameter in arguments else flags:
                described[f"{name} {key}"] = facts
    return described


def broken_usage(old, new):
    """The same for one flag or argument."""
    for fact in ("values", "default"):
        if old[fact] != new[fact] and (old[fact], new[fact]) not in UPGRADES["dtype"]:
            yield f"its {fact} changed from {old[fact]} to {new[fact]}"
    if old["repeats"] > new["repeats"]:
        yield "it cannot be repeated"
    if old["required"] < new["required"]:
        yield "it has become required"
    if new["choices"] and not set(old["choices"] or [None]) <= set(new["choices"]):
        yield f"it takes only {new['choices']}"
