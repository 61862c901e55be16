"""The choices that decide the bits of a result, and the ones now in force."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, NoReturn, assert_never, cast, get_args

from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.public import public

Rounding = Literal[
    "half_even",  # to nearest, ties to the even neighbour
    "half_away",  # to nearest, ties away from zero
    "half_up",  # to nearest, ties toward +infinity
    "floor",  # toward -infinity
    "trunc",  # toward zero
]
ROUNDINGS: tuple[Rounding, ...] = get_args(Rounding)
BiasPlace = Literal["before", "wide", "after"]


def is_to_nearest(rounding: Rounding) -> bool:
    match rounding:
        case "half_even" | "half_away" | "half_up":
            return True
        case "floor" | "trunc":
            return False
    assert_never(rounding)


@public("fixtensor")
@dataclass(frozen=True, kw_only=True)
class Arithmetic:
    """A frozen set of choices that decide a result's bits. The defaults are the preset `nearest`.

    A rounding is `half_even`, `half_away`, `half_up`, `floor` or `trunc`.

    Args:
        conversion: How inputs and weights are rounded to the format.
        rounding: How results are rounded.
        overflow: Whether a result that does not fit is an `error`, or is to `saturate`.
        products: Whether products enter a sum `exact`, or each `rounded`; or exact but `narrow`,
            with both factors in 16 bits, where a model has large weights.
        gemm_bias: Gemm's bias enters `before` the sum is rounded, `after` it, or `wide`: before,
            with twice the fraction bits.
        conv_bias: The same for Conv.
        parameters: Whether epsilon, alpha and the like stay `exact`, or are `converted` as
            weights are.
        inputs: Whether an input is rounded `direct` to the format, or first to the float type that
            the model has `declared` for it.
        recipes: Whose functions and composite operators are used: the `standard` ones, or those of
            `orion`, `ezkl` or `circomlib-ml`.

    >>> import fixtensor as ft
    >>> ft.Arithmetic(rounding="floor").preset
    'floor'
    """

    conversion: Rounding = "half_even"
    rounding: Rounding = "half_even"
    overflow: Literal["error", "saturate"] = "error"
    products: Literal["exact", "rounded", "narrow"] = "exact"
    gemm_bias: BiasPlace = "before"
    conv_bias: BiasPlace = "before"
    parameters: Literal["exact", "converted"] = "exact"
    inputs: Literal["direct", "declared"] = "direct"
    recipes: Literal["standard", "orion", "ezkl", "circomlib-ml"] = "standard"

    def __post_init__(self) -> None:
        for name, options in CHOICES.items():
            if (chosen := getattr(self, name)) not in options:
                raise InvalidValueError(
                    f"{name} cannot be {chosen!r}; choose one of {', '.join(options)}"
                )

    def amended(self, **choices: Any) -> "Arithmetic":
        """A copy with some choices changed.

        Args:
            **choices: Any of the class's keywords.

        >>> import fixtensor as ft
        >>> ft.Arithmetic().amended(overflow="saturate").overflow
        'saturate'
        """
        if unknown := sorted(choices.keys() - CHOICES.keys()):
            raise InvalidValueError(
                f"an arithmetic has no choice {unknown[0]!r}; it has {', '.join(CHOICES)}"
            )
        return replace(self, **choices)

    @property
    def preset(self) -> str | None:
        """The name of the preset with exactly these choices, if there is one."""
        return next((name for name, preset in PRESETS.items() if preset == self), None)

    @property
    def has_infinity(self) -> bool:
        """Orion computes with the magnitude of infinity as with any other number."""
        return self.recipes != "orion"


CHOICES: dict[str, tuple[str, ...]] = {
    field.name: get_args(field.type) for field in fields(Arithmetic)
}

_TRUNCATED_WIDE = Arithmetic(
    conversion="trunc", rounding="floor", gemm_bias="wide", conv_bias="wide"
)

PRESETS = {
    "nearest": Arithmetic(),
    "floor": Arithmetic(rounding="floor"),
    "fast": Arithmetic(products="narrow"),
    "ezkl": Arithmetic(
        conversion="half_away",
        rounding="half_away",
        gemm_bias="after",
        conv_bias="wide",
        inputs="declared",
        recipes="ezkl",
    ),
    "orion": Arithmetic(
        conversion="trunc",
        rounding="trunc",
        products="rounded",
        gemm_bias="after",
        conv_bias="after",
        parameters="converted",
        recipes="orion",
    ),
    "jstprove": _TRUNCATED_WIDE,
    "circomlib-ml": _TRUNCATED_WIDE.amended(recipes="circomlib-ml"),
}

_current: ContextVar[Arithmetic] = ContextVar("arithmetic", default=PRESETS["nearest"])
current_arithmetic = _current.get
# Those that the open contexts have replaced. Each thread and task has its own.
_outer: ContextVar[tuple[Arithmetic, ...]] = ContextVar("outer arithmetics", default=())


class _Hidden:
    def __getattr__(self, choice: str) -> NoReturn:
        raise AssertionError(f"cached code has read the current {choice}; pass it as an argument")


@contextmanager
def arithmetic_hidden() -> Iterator[None]:
    """Keep the current arithmetic from code that is cached by its arguments alone.

    Otherwise its bits would be those of whichever arithmetic called it first.
    """
    token = _current.set(cast(Arithmetic, _Hidden()))
    try:
        yield
    finally:
        _current.reset(token)


def resolve_arithmetic(base: str | Arithmetic | None) -> Arithmetic:
    if base is None:
        return current_arithmetic()
    if isinstance(base, Arithmetic):
        return base
    if not isinstance(base, str) or base not in PRESETS:
        raise InvalidValueError(f"unknown arithmetic {base!r}; choose one of {', '.join(PRESETS)}")
    return PRESETS[base]


@public("fixtensor")
class arithmetic:  # not a generator: sessions enter one on every run
    """A context in which to compute in a preset, or in the current arithmetic, with amendments.

    Args:
        base: An `Arithmetic`, or the preset `nearest`, `floor`, `fast`, `ezkl`, `orion`,
            `jstprove` or `circomlib-ml`. By default, the current arithmetic.
        **choices: Keywords of `Arithmetic` to change in it.

    >>> import fixtensor as ft
    >>> with ft.arithmetic("floor", overflow="saturate"):
    ...     print((ft.FP16x16(2) / 3).raw, ft.FP16x16(60000) * 2)
    43690 65535.99997
    """

    def __init__(self, base: str | Arithmetic | None = None, /, **choices: str) -> None:
        self._base, self._choices = base, choices

    def __enter__(self) -> Arithmetic:
        chosen = resolve_arithmetic(self._base)
        if self._choices:
            chosen = chosen.amended(**self._choices)
        _outer.set((*_outer.get(), _current.get()))
        _current.set(chosen)
        return chosen

    def __exit__(self, *_: object) -> None:
        outer = _outer.get()
        _outer.set(outer[:-1])
        _current.set(outer[-1])
