"""Writes the vector folders of a release. Tests read what it wrote, and never run it."""

import collections
import re
from pathlib import Path

import numpy as np

import fixtensor as ft
from release.models import mentioned, parsed, seeded
from support.cli import DIGITS, SAMPLES, fixtensor

# A format, an arithmetic, and the target that gets every hint as a signal.
SETTINGS = [
    ("FP16x16", "nearest", "noir"),
    ("FP16x16", "floor", "circom"),
    ("FP16x16", "orion", "json"),
    ("FP16x16", "ezkl", "json"),
    ("FP32x32", "floor", "json"),
]

_SHAPES = {"row": (3,), "pair": (2,), "matrix": (3, 2), "kernel": (2, 2, 2, 2), "theta": (1, 2, 3)}
_SHAPES |= {"depthwise": (2, 1, 2, 2), "image_kernel": (2, 2, 3, 3), "offsets": (1, 8, 2, 2)}
_SHAPES |= {"angles": (1, 2, 1), "causal": (1, 1, 2)}
_SHAPES |= {f"gates{n}": (1, n, 2) for n in (1, 3, 4)} | {f"state{n}": (1, n, 1) for n in (1, 3, 4)}
_FLOATS = {"tenth": 0.1, "half": 0.5, "one": 1, "three": 3, "root2": 2**0.5, "cubic": 0.044715}
_FLOATS |= {"slope": 0.7978846, "variance": [0.3, 2], "variances": [0.3, 2, 0.1]}
_FLOATS |= {"mask": [0, -np.inf, 0], "scales": [1, 1, 1, 1.7], "region": [[0, 0.3, 2, 2]]}
_INTEGERS = {"last": [-1], "count": [2], "zero": [0], "hop": 2, "labels": [2, 0]}
_INTEGERS |= {"sizes": [1, 2, 2, 2], "columns": [[0, 0, 1], [2, 1, 2]], "divisors": [3, -4, 7]}
CONSTANTS = {
    **{name: seeded(name, shape) for name, shape in _SHAPES.items()},
    **{name: np.array(value, np.float32) for name, value in _FLOATS.items()},
    **{name: np.array(value, np.int64) for name, value in _INTEGERS.items()},
    "point": np.int8(3),
    "byte_matrix": seeded("byte_matrix", (3, 2), 64).astype(np.int8),
    "byte_kernel": seeded("byte_kernel", (1, 2, 2, 2), 64).astype(np.int8),
}


def _inputs(case):
    """Case 0 has seeded values. Case 1 has quarters in x and z, for zeros and ties."""
    shapes = {"x": (2, 3), "z": (2, 3), "image": (1, 2, 3, 3), "heads": (1, 1, 2, 2)}
    shapes |= {"steps": (2, 1, 2), "signal": (1, 5, 1)}
    inputs = {name: seeded(f"{name}{case}", shape, 2) for name, shape in shapes.items()}
    if case == 1:
        inputs["x"] = np.float32([[0, -1.5, 2.5], [3 / 2**16, -1 / 2**16, -2]])
        inputs["z"] = np.float32([[0.25, -1.5, -2], [0.5, 0.5, 0.75]])
    return inputs | {
        "unit": seeded(f"unit{case}", (2, 3)),
        "positive": abs(seeded(f"positive{case}", (2, 3), 2)) + np.float32(0.25),
        "whole": seeded(f"whole{case}", (2, 3), 32).astype(np.int64),
        "bytes": seeded(f"bytes{case}", (2, 3), 16).astype(np.int8),
    }


def sections():
    text = Path(__file__).with_name("operators.txt").read_text()
    for name, opset, body in re.findall(r"^\[(\w+) (\d+)\]\n((?:.+\n)+)", text, re.M):
        lines = [line.replace("$", f"y{n}_") for n, line in enumerate(body.splitlines())]
        yield name, int(opset), {f"y{n}_": line for n, line in enumerate(lines)}


def model_of(lines, opset):
    nodes = "\n".join(lines.values())
    feeds = [mentioned(nodes, _inputs(case)) for case in (0, 1)]
    inputs = ", ".join(
        f"{x.dtype.name.replace('float32', 'float')}{list(x.shape)} {name}"
        for name, x in feeds[0].items()
    )
    return parsed(f"({inputs}) => ({', '.join(lines)}) {{ {nodes} }}", CONSTANTS, opset), feeds


def _runs(lines, opset, dtype, arithmetic):
    model, feeds = model_of(lines, opset)
    try:
        session = ft.Session(model, dtype, arithmetic)
        for feed in feeds:
            session.trace(feed)
    except ft.FixtensorError as error:
        print(f"left out in {dtype} under {arithmetic}: {error}")
        return False
    return True


def _hint_sources(session, feeds):
    """The name of each part of each hint, for the nodes whose hints are alike in all cases."""
    found = []
    for feed in feeds:
        sources = []
        for node in session.trace(feed).nodes:
            counts = collections.Counter(part for hint in node.hints for part in hint.values)
            for part, count in counts.items():
                numbers = [""] if count == 1 else [f".{number}" for number in range(count)]
                sources += [f"{node.name}{number}.{part}" for number in numbers]
        found.append(sources)
    return [source for source in found[0] if all(source in sources for sources in found)]


def write_operators():
    """Return the signals of those that have a target."""
    signals = {}
    for section, opset, lines in sections():
        for dtype, arithmetic, target in SETTINGS:
            kept = {y: x for y, x in lines.items() if _runs({y: x}, opset, dtype, arithmetic)}
            model, feeds = model_of(kept, opset)
            for fuse in (False, True) if section.endswith("patterns") else (False,):
                session = ft.Session(model, dtype, arithmetic, fuse=fuse)
                name = f"{section}{'-fused' * fuse}-{dtype}-{arithmetic}"
                options = {}
                if target != "json" and section != "control":  # its hints depend on the path taken
                    options = {"target": target, "signals": _hint_sources(session, feeds)}
                    signals[name] = options
                ft.vectors.export(session, feeds, name, trace=True, **options)
    return signals


_SIGNALS = "--signal in=x --signal w.T --signal b --signal dense.quotient"
_SIGNALS += " --signal r=dense.remainder"
_RUN = "model.onnx x.npy --dtype FP16x16"
COMMANDS = {
    "suite": "--op Gemm --dtype FP16x16 --arithmetic floor --random 2 --target circom",
    "suite-noir": "--op Div --dtype FP8x23 --random 2 --target noir --signed --signal a --signal b",
    "table": "--op Tanh --table -4 4 --step 8 --dtype f8w16 --target circom --field goldilocks",
    "circom": f"{_RUN} --arithmetic floor --target circom {_SIGNALS} --expect out=h",
    "noir": f"{_RUN} --rounding half_up --fuse --target noir {_SIGNALS}",
    "ezkl": "model.onnx x.npy --arithmetic ezkl --dtype f7w32 --target ezkl",
    "cairo": f"{_RUN} --arithmetic orion --target cairo",
    "inner": f"{_RUN} --arithmetic jstprove --trace --no-weights-as-text --target circom",
}


def write_commands(model, feed):
    Path("model.onnx").write_bytes(model.SerializeToString())
    np.save("x.npy", feed["x"])
    for name, arguments in COMMANDS.items():
        fixtensor("vectors", *arguments.split(), "-o", name)
    proved = "--range -2 2 --fuse-only layer_norm --target circom"  # later proofs may be tighter
    fixtensor("vectors", *_RUN.split(), *proved.split(), "-o", "proved")
    image = {"image": np.load(SAMPLES)[:1]}
    ft.vectors.export(ft.Session(DIGITS, "FP64x64", "floor"), image, "digits")
    return COMMANDS
