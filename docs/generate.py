"""Rewrites the tables of operators.md and the steps in recipes.md: `python docs/generate.py`."""

import itertools
import re
import textwrap
from pathlib import Path

from fixtensor import ops
from fixtensor.ops.registry import (
    ALL,
    FUSED_DOMAIN,
    MICROSOFT_DOMAIN,
    NUMPY_DOMAIN,
    ORION_DOMAIN,
    QONNX_DOMAIN,
    Operator,
    Result,
    all_operators,
    find_operator,
)
from fixtensor.ops.specifications import NOTATION, Recipe
from fixtensor.runtime.loading.coverage import NEWEST_OPSETS

MARKER = "<!-- docs/generate.py writes all that follows. -->\n"
COLUMNS = ("Operator", "Opsets", "In `ft.ops`", "Element types", "Result")
TITLES = {"": "ai.onnx", ORION_DOMAIN: "Operators that ONNX lacks"}


def functions(definitions: list[Operator]) -> str:
    own = [definition.function for definition in definitions]
    return ", ".join(f"`{name}`" for name in sorted(ops.__all__) if getattr(ops, name) in own)


def opsets(definitions: list[Operator]) -> str:
    """One range for each meaning that the operator has had."""
    firsts = [definition.since for definition in definitions]
    ends = [*firsts[1:], NEWEST_OPSETS[definitions[0].domain] + 1]
    return ", ".join(
        f"{first}" if first == end - 1 else f"{first}-{end - 1}"
        for first, end in zip(firsts, ends, strict=True)
    )


def linked(result: Result) -> str:
    if isinstance(result, str):
        return result
    anchor = re.sub(r"[^\w -]", "", result.title).lower().replace(" ", "-")
    return f"[recipe](recipes.md#{anchor})"


def row(definitions: list[Operator]) -> dict[str, str]:
    newest = definitions[-1]
    results = dict.fromkeys(linked(definition.result) for definition in definitions)
    types = "all" if newest.types == ALL else ", ".join(newest.types)
    cells = {"Element types": types, "Result": ", then ".join(results)}
    if newest.domain != ORION_DOMAIN:
        cells |= {"Operator": newest.name, "Opsets": opsets(definitions)}
    if newest.domain not in (MICROSOFT_DOMAIN, QONNX_DOMAIN, NUMPY_DOMAIN):
        cells["In `ft.ops`"] = functions(definitions)
    return cells


def table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(
        "| " + " | ".join(c.replace("|", r"\|") for c in line) + " |\n" for line in lines
    )


def operators_page(text: str) -> str:
    sections = []
    for domain, entries in itertools.groupby(all_operators().items(), lambda entry: entry[0][0]):
        rows = [row(definitions) for _, definitions in entries]
        header = [column for column in COLUMNS if column in rows[0]]
        cells = [[line[column] for column in header] for line in rows]
        sections.append(f"\n## {TITLES.get(domain, domain)}\n\n{table(header, cells)}")
    return text.partition(MARKER)[0] + MARKER + "".join(sections)


def followers() -> dict[Recipe, list[str]]:
    """Each recipe, and the operators that follow it."""
    found = {find_operator(FUSED_DOMAIN, "L2Normalization", 1).result: ["the pattern `l2_norm`"]}
    for (domain, name), definitions in all_operators().items():
        if domain == ORION_DOMAIN:
            name = f"`{name}`"
        elif domain and ("", name) in all_operators():
            name = f"{domain}.{name}"
        for recipe in {d.result for d in definitions if isinstance(d.result, Recipe)}:
            found.setdefault(recipe, []).append(name)
    return found


def filled(paragraph: str, indent: str = "") -> str:
    """No line ends within a formula."""
    glued = re.sub(r"`.*?`", lambda formula: formula[0].replace(" ", "\0"), paragraph)
    lines = textwrap.fill(
        glued, 105, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )
    return lines.replace("\0", " ") + "\n"


def between(text: str, start: str, end: str, body: str) -> str:
    before, found, rest = text.partition(start)
    old, _, after = rest.partition(end)
    if not found or "\n#" in old or not after:
        raise SystemExit(f"recipes.md needs {start.strip()!r}, and then {end.strip()!r}")
    return f"{before}{start}\n{body}\n{end}{after}"


def recipes_page(text: str) -> str:
    text = between(text, "\n## Notation\n", "A mantissa", filled(NOTATION))
    for recipe, names in followers().items():
        lead = "" if names == [recipe.title] else filled(f"For {', '.join(names)}:") + "\n"
        steps = "".join(filled(step, "   ") for step in str(recipe).splitlines())
        text = between(text, f"\n### {recipe.title}\n", "```python\n", lead + steps)
    return text


PAGES = {
    Path(__file__).with_name("operators.md"): operators_page,
    Path(__file__).with_name("recipes.md"): recipes_page,
}

if __name__ == "__main__":
    for path, rewritten in PAGES.items():
        path.write_text(rewritten(path.read_text(encoding="utf-8")), encoding="utf-8")
