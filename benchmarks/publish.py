"""Writes the measured table and its chart into docs/performance.md."""

import platform
import re
from importlib.metadata import version
from pathlib import Path

import numpy as np
from measure import has_vnni

DOCS = Path(__file__).resolve().parents[1] / "docs"
PACKAGES = [
    "numpy",
    "llvmlite",
    "apytypes",
    "python-flint",
    "gmpy2",
    "onnxruntime",
    "ezkl",
]
PAGES = dict.fromkeys(["tensors", "small"], "tensor-times.md")
AVX2_PAGES = ("performance-avx2.md", "operator-times.md")
BLUE, ORANGE = "#2b6cb0", "#dd6b20"


def amount(value, unit):
    if unit == "B":
        return f"{value / 2**20:.0f} MiB"
    scale, name = next((s, n) for s, n in [(1, "s"), (1e-3, "ms"), (0, "µs")] if value >= s)
    return f"{value / (scale or 1e-6):.3g} {name}"


def factor(ratio):
    """Our cost as a multiple of the peer's, or as a fraction of it."""
    value = max(ratio, 1 / ratio)
    digits = f"{value:.0f}" if value >= 10 else f"{value:.{3 if value < 2 else 2}g}"
    return f"{digits}x" if ratio >= 1 or digits == "1" else f"1/{digits}"


def misses(row):
    return row.at_most is not None and row.ours / row.theirs > row.at_most


def verdict(row):
    ratio = factor(row.ours / row.theirs)
    shown = f"**{ratio}, missed**" if misses(row) else ratio
    return f"{amount(row.ours, row.unit)} / {amount(row.theirs, row.unit)} = {shown}"


def machine():
    from fixtensor.fixedpoint.formulas.cpu.targets import dot_products, tuned_target

    info, target = Path("/proc/cpuinfo"), tuned_target()
    named = info.exists() and re.search(r"model name\s*: (.*)", info.read_text())
    vnni = " VNNI" * has_vnni()
    instructions = (dot_products(target) or "no micro-kernels").replace("512", f"512{vnni}")
    versions = ", ".join(f"{name} {version(name)}" for name in PACKAGES)
    return (
        f"{named[1] if named else platform.processor()} (`{target.cpu}`, {instructions}), "
        f"{platform.system()}, Python {platform.python_version()}; {versions}."
    )


def table(results):
    counts = [f"{count} thread{'s' * (count > 1)}" for count in results]
    lines = []
    for rows in zip(*results.values(), strict=True):
        target = factor(rows[0].at_most) if rows[0].at_most else ""
        lines.append([rows[0].work, rows[0].peer, target, *map(verdict, rows)])
    return markdown(["Work", "Peer", "Target", *counts], lines)


def networks_table(results):
    """Each network has two rows in turn: with no options, and in `fast`."""
    lines, by_threads = [], list(zip(*results.values(), strict=True))
    for pair in zip(by_threads[::2], by_threads[1::2], strict=True):
        line = [pair[0][0].work, ", ".join(amount(row.theirs, "s") for row in pair[0])]
        for rows in pair:
            ratios = [f"{row.ours / row.theirs:.2f}" for row in rows]
            marked = [f"**{x}**" if misses(row) else x for row, x in zip(rows, ratios, strict=True)]
            line += [", ".join(marked), str(rows[0].at_most or ""), f"{rows[0].error:.0e}"]
        lines.append(line)
    heads = ["Work", "ONNX Runtime", "Default", "Target", "Error", "`fast`", "Target", "Error"]
    return markdown(heads, lines)


def markdown(heads, rows):
    return "\n".join(f"| {' | '.join(line)} |" for line in [heads, ["---"] * len(heads), *rows])


def chart(default, fast):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 1 + 0.36 * len(default)), layout="constrained")
    axes, places = figure.subplots(), np.arange(len(default))
    for rows, label, colour, shift in [
        (default, "default", BLUE, -0.2),
        (fast, "fast", ORANGE, 0.2),
    ]:
        axes.barh(places + shift, [x.ours / x.theirs for x in rows], 0.4, color=colour, label=label)
    axes.set_yticks(places, [row.work for row in default], fontsize=8)
    axes.set(xlabel="our time / ONNX Runtime's float32, on one thread", ymargin=0.01)
    axes.invert_yaxis()
    axes.axvline(1, color="black", linewidth=0.6)
    axes.legend(loc="lower right")
    figure.savefig(DOCS / "performance.png", dpi=100)


def replace(name, parts):
    """Put each part between its markers in a page; or print it, if that is of another machine."""
    if has_vnni() == (name in AVX2_PAGES):
        print(*parts.values(), sep="\n\n")
        return
    page = DOCS / name
    text = page.read_text()
    for marker, content in parts.items():
        before, start, rest = text.partition(f"<!-- measured {marker} -->\n")
        text = before + start + content + "\n" + rest[rest.index("<!-- end -->") :]
    page.write_text(text)


def write(name, results):
    content = networks_table(results) if name == "networks" else table(results)
    if not has_vnni() and name in ("networks", "loops"):
        replace("performance-avx2.md", {name: content, "machine": machine()})
        return
    replace(PAGES.get(name, "performance.md"), {name: content})
    replace("performance.md", {"machine": machine()})
    if name == "networks":
        chart(results[1][::2], results[1][1::2])
