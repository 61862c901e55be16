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
    digits = f"{value:.0f}" if value >= 10 else f"{value:.2g}"
    return f"{digits}x" if ratio >= 1 or digits == "1" else f"1/{digits}"


def misses(row):
    return row.at_most is not None and row.ours / row.theirs > row.at_most


def verdict(row):
    ratio = factor(row.ours / row.theirs)
    shown = f"**{ratio}, missed**" if misses(row) else ratio
    return f"{amount(row.ours, row.unit)} / {amount(row.theirs, row.unit)} = {shown}"


def processor():
    info = Path("/proc/cpuinfo")
    named = info.exists() and re.search(r"model name\s*: (.*)", info.read_text())
    return named[1] if named else platform.processor()


def table(results):
    counts = [f"{count} thread{'s' * (count > 1)}" for count in results]
    lines = [["Work", "Peer", "Target", *counts], ["---"] * (3 + len(counts))]
    for rows in zip(*results.values(), strict=True):
        target = factor(rows[0].at_most) if rows[0].at_most else ""
        lines.append([rows[0].work, rows[0].peer, target, *map(verdict, rows)])
    versions = ", ".join(f"{name} {version(name)}" for name in PACKAGES)
    machine = f"{processor()}, {platform.system()}, Python {platform.python_version()}; {versions}."
    return "\n".join([machine, "", *(f"| {' | '.join(line)} |" for line in lines)])


def chart(rows):
    from matplotlib.figure import Figure

    rows = [row for row in reversed(rows) if row.at_most]
    figure = Figure(figsize=(9, 1 + 0.22 * len(rows)), layout="constrained")
    axes = figure.subplots()
    labels = [f"{row.work}  |  {row.peer}".replace("`", "") for row in rows]
    colours = [RED if misses(row) else BLUE for row in rows]
    axes.barh(labels, [row.ours / row.theirs - 1 for row in rows], left=1, color=colours)
    axes.scatter([row.at_most for row in rows], labels, marker="|", color="black", label="target")
    axes.set(xscale="log", xlabel="fixtensor / peer, on one thread (left is better)", ymargin=0.01)
    axes.xaxis.set_major_formatter(lambda ratio, _: factor(ratio))
    axes.axvline(1, color="black", linewidth=0.6)
    axes.tick_params(axis="y", labelsize=8)
    axes.legend(loc="lower left")
    figure.savefig(DOCS / "performance.png", dpi=100)


def write(results):
    page = DOCS / "performance.md"
    before, start, rest = page.read_text().partition("<!-- measured -->\n")
    _, end, after = rest.partition("\n<!-- end -->")
    page.write_text(before + start + table(results) + end + after)
    chart(results[1])
