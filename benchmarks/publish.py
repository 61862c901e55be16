"""Writes the measured table and its chart into docs/performance.md."""

import platform
import re
from importlib.metadata import version
from pathlib import Path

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
BLUE, RED = "#2b6cb0", "#c53030"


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
    vnni = " VNNI" * ("+avx512vnni" in target.features)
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


def markdown(heads, rows):
    return "\n".join(f"| {' | '.join(line)} |" for line in [heads, ["---"] * len(heads), *rows])


def chart(rows):
    from matplotlib.figure import Figure

    rows = [row for row in reversed(rows) if row.at_most and row.unit == "s"]
    figure = Figure(figsize=(9, 1 + 0.28 * len(rows)), layout="constrained")
    axes = figure.subplots()
    labels = [row.work for row in rows]
    colours = [RED if misses(row) else BLUE for row in rows]
    axes.barh(labels, [row.ours / row.theirs - 1 for row in rows], left=1, color=colours)
    axes.scatter([row.at_most for row in rows], labels, marker="|", color="black", label="target")
    axes.set(xscale="log", xlabel="our time / ONNX Runtime's, on one thread", ymargin=0.01)
    axes.xaxis.set_major_formatter(lambda ratio, _: factor(ratio))
    axes.axvline(1, color="black", linewidth=0.6)
    axes.tick_params(axis="y", labelsize=8)
    axes.legend(loc="upper right")
    figure.savefig(DOCS / "performance.png", dpi=100)


def replace(name, parts):
    """Put each part between its markers in a page."""
    page = DOCS / name
    text = page.read_text()
    for marker, content in parts.items():
        before, start, rest = text.partition(f"<!-- measured {marker} -->\n")
        text = before + start + content + "\n" + rest[rest.index("<!-- end -->") :]
    page.write_text(text)


def write(name, results):
    replace("performance.md", {name: table(results), "machine": machine()})
    if name == "loops":
        chart(results[1])
