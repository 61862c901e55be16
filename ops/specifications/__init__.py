"""The recipes in words, for circuit authors. docs/recipes.md and `fixtensor ops` print them."""

from dataclasses import dataclass

NOTATION = (
    "The format has f fraction bits in a magnitude of w bits, and p = f + 16. `[v]_k` is v rounded "
    "half to even to k fraction bits, with no limit on its range. `round(v)` is the arithmetic's "
    "rounding to the format, or truncation if the result has an integer type. `bit_length(n)` is "
    "the number of binary digits of n. Everything else is exact."
)


@dataclass(frozen=True)
class Recipe:
    """How an operator that rounds more than once gets its result, in the words of `NOTATION`."""

    title: str
    steps: tuple[str, ...]

    def __str__(self) -> str:
        return "\n".join(f"{number}. {step}" for number, step in enumerate(self.steps, 1))


def recipe(title: str, *steps: str) -> Recipe:
    return Recipe(title, steps)
