"""Rows, and the test that a table of them makes."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import onnx
import pytest
from hypothesis import Phase, assume, given, note, settings
from hypothesis import strategies as st

import fixtensor as ft
from fixtensor.fixedpoint.formulas.settings import forced_engine
from fixtensor.ops.registry import NUMPY_DOMAIN, ORION_DOMAIN, find_operator
from support.operators.bits import check_bits
from support.operators.cases import Case
from support.operators.floats import check_floats, onnx_runtime, reference
from support.operators.plans import check_plan, open_axis_count
from support.operators.programs import RECORDED, check_program
from support.oracle import ROUND

FORMATS = (ft.FP16x16, ft.FP8x23, ft.FP32x32, ft.FP64x64, ft.FP16x16W, ft.FP8x23W)
# With few bits, ties and overflows are common, and the rounding of an intermediate shows.
TINY_FORMATS = (ft.fixed_format(2, 10), ft.fixed_format(4, 16), ft.fixed_format(7, 12))
BIT_FORMATS = (*TINY_FORMATS, *FORMATS)

_USUAL, _EXAMPLES_A_PLAN = (ft.FP16x16, "half_even"), 25

RUNTIME_OPSET = 25  # ONNX Runtime lags behind the standard

# The rows of the tables made so far, by the registered definition that they test.
rows_of = {}
# The definitions that no Case can describe, and whose tests stand in for rows.
tested_apart = set()


@dataclass
class Row:
    name: str
    cases: Any
    """A strategy of Cases, or a function that takes hypothesis's `draw` and returns a Case."""
    _: KW_ONLY
    units: float | Callable[[Case], Any] | None = None
    """The error that the contract allows, in units of the last place: 0 if exact, 0.5 if rounded
    once. A function gets the rounded Case, and returns a number or an array.
    A row without it has only a bit test."""
    opset: int | None = None
    """By default the newest in which the operator changed, of those that the oracle knows."""
    domain: str = ""
    """Operators of the domain "orion" are called directly, and need a function as oracle."""
    oracle: Callable[..., Any] = reference
    """`reference`, `onnx_runtime`, or a NumPy function of the inputs and attributes, which returns
    a tuple if there are several outputs."""
    noise: float | None = None
    """Replaces NOISE, for an oracle that rounds to float32 within or is ill-conditioned."""
    formats: tuple = FORMATS
    bits: Callable[..., Any] | None = None
    """The definition, which returns the exact results before their last rounding; see bits.py."""
    bit_cases: Any = None
    """Replaces `cases` in the bit test."""
    bit_formats: tuple = BIT_FORMATS
    choices: dict[str, tuple] = field(default_factory=dict)
    """Choices of the arithmetic that the bit test draws besides the rounding, with their values."""
    compiled: bool = False
    """Whether a few bit cases also run on compiled kernels, which takes seconds."""
    has_text: bool = False
    """Whether every case takes or gives strings, which no program holds."""
    label: str = ""
    """Tells apart the rows of one operator."""

    def __post_init__(self):
        if self.opset is None and not onnx.defs.has(self.name, self.domain):
            self.opset = 1
        elif self.opset is None:
            newest = (
                RUNTIME_OPSET if self.oracle is onnx_runtime else onnx.defs.onnx_opset_version()
            )
            self.opset = onnx.defs.get_schema(self.name, newest, self.domain).since_version

    @property
    def is_exact_in_floats(self):
        """Floats move and compare without error, so such a row is allowed no noise either."""
        return self.units == 0 and self.noise is None and self.bits is None

    def __str__(self):
        return "-".join(filter(None, (self.name, str(self.opset), self.label)))


def table(*rows):
    """The test of these rows; give it a name that starts with `test_`."""
    tests = []
    for row in rows:
        assert row.units is not None or row.bits, f"{row} needs units or bits"
        rows_of.setdefault(find_operator(row.domain, row.name, row.opset), []).append(row)
        if row.units is not None:
            tests.append(pytest.param(row, _against_floats, id=f"{row}-floats"))
            if row.domain != ORION_DOMAIN:
                tests.append(pytest.param(row, _as_a_program, id=f"{row}-program"))
        if row.domain != ORION_DOMAIN:
            tests.append(pytest.param(row, _as_a_plan, id=f"{row}-plan"))
        if row.bits:
            tests.append(pytest.param(row, _bit_for_bit, id=f"{row}-bits"))
        if row.compiled:
            tests.append(pytest.param(row, _bit_for_bit_compiled, id=f"{row}-compiled"))

    @pytest.mark.parametrize(("row", "compare"), tests)
    def test(row, compare):
        compare(row)

    return test


def _draw_case(data, cases):
    case = data.draw(cases) if isinstance(cases, st.SearchStrategy) else cases(data.draw)
    note(repr(case))
    return case


def _against_floats(row):
    @given(st.data())
    def examples(data):
        dtype = data.draw(st.sampled_from(row.formats), label="format")
        check_floats(row, _draw_case(data, row.cases), dtype)

    examples()


def _as_a_program(row):
    were_recorded = set()

    @settings(max_examples=settings().max_examples // 2)
    @given(st.data())
    def examples(data):
        dtype = data.draw(st.sampled_from(BIT_FORMATS), label="format")
        rounding = data.draw(st.sampled_from(tuple(ROUND)), label="rounding")
        with forced_engine("interpreted"):
            were_recorded.add(check_program(row, _draw_case(data, row.cases), dtype, rounding))

    examples()
    if _must_be_recorded(row):
        assert False not in were_recorded, "it was opaque"
        assert True in were_recorded, "no case could be recorded"


def _must_be_recorded(row):
    is_vendors = find_operator(row.domain, row.name, row.opset).is_vendors
    is_vendors &= row.domain != NUMPY_DOMAIN  # ours are listed, as ONNX's are
    is_recurrent = row.name.endswith("LSTM")  # as ONNX's own, it need not be unrolled
    return (row.name in RECORDED or (is_vendors and not is_recurrent)) and not row.has_text


def _as_a_plan(row):
    """Compiling is slow. So only the most promising cases run, and the first in the usual format,
    whose kernels other rows have compiled."""
    drawn, count = [], max(settings().max_examples // _EXAMPLES_A_PLAN, 1)

    @settings(max_examples=count * _EXAMPLES_A_PLAN // 2, phases=[Phase.generate])
    @given(st.data())
    def examples(data):
        dtype, rounding = map(data.draw, map(st.sampled_from, (BIT_FORMATS, tuple(ROUND))))
        drawn.append((_draw_case(data, row.cases), dtype, rounding))

    examples()
    drawn.sort(key=lambda example: -open_axis_count(example[0]))
    compiled = 0
    for case, dtype, rounding in drawn:
        compiled += check_plan(row, case, *((dtype, rounding) if compiled else _USUAL))
        if compiled == count:
            break
    assert compiled or not _must_be_recorded(row), "no case ran as a plan"


def _bit_examples(row, engine, **changed_settings):
    """How many elements were compared."""
    counts = []
    options = {"rounding": tuple(ROUND)} | row.choices
    arithmetics = st.fixed_dictionaries({k: st.sampled_from(v) for k, v in options.items()})

    @settings(**changed_settings)
    @given(st.data())
    def examples(data):
        dtype = data.draw(st.sampled_from(row.bit_formats), label="format")
        choices = data.draw(arithmetics, label="arithmetic")
        case = _draw_case(data, row.cases if row.bit_cases is None else row.bit_cases)
        with forced_engine(engine):
            counts.append(check_bits(row, case, dtype, **choices))
        assume(counts[-1] or engine != "compiled")  # which has few examples, so each must count

    examples()
    return sum(counts)


def _bit_for_bit(row):
    assert _bit_examples(row, "interpreted") >= 10, "nearly all results were empty or undefined"


def _bit_for_bit_compiled(row):
    count = _bit_examples(row, "compiled", max_examples=3, phases=[Phase.generate])
    assert count, "all results were empty or undefined"
