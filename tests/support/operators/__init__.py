"""Table-driven property tests of operators, against a float oracle and bit for bit.

A test file lists rows and makes one test of them:

    def gemm(draw):
        n, k, m = (draw(sizes()) for _ in range(3))
        return Case(draw(reals((n, k))), Weights(draw(reals((k, m)))), alpha=draw(st.floats(-2, 2)))

    test_rows = table(
        Row("Transpose", lambda draw: Case(draw(reals())), units=0),
        Row("Gemm", gemm, units=0.5, bits=lambda a, b, alpha: alpha * a @ b),
        Row("Sin", angles, units=0.5, oracle=onnx_runtime, bits=partial(mpfr.values, "sin")),
    )

Each example draws a format and a Case, rounds the case's float inputs to the format, runs a
one-node model in a Session, and gives the oracle the same rounded inputs. Floats must agree within
the row's tolerance; shapes, integers, truth values and strings exactly. If the oracle's result is
beyond the format's range, the session must raise an overflow error. FP8x23 ends at 512.

The float oracle shows that we read ONNX as others do. `bits` is the definition in Fractions, and
pins each bit, in every rounding and in tiny formats too: bits.py says what it takes and returns.
Each row's cases also run as a program, and a few as a compiled plan whose sizes then change. Both
must give the bits and errors of a direct call.

tests/ops/test_coverage.py requires both of each registered definition, so an operator that is
registered at two opsets needs two rows. One that only moves or compares needs no `bits`: a row with
`units=0` and without them is allowed no noise. The tables may be in any test file.
"""

from support.operators.bits import check_bits
from support.operators.cases import Case, Parameter, Weights
from support.operators.floats import check_floats, onnx_runtime, reference
from support.operators.nodes import one_node_model, run
from support.operators.strategies import (
    any_reals,
    axes_of,
    booleans,
    broadcastable,
    elements,
    integers,
    ints,
    reals,
    shapes,
    sizes,
    some_axes,
)
from support.operators.tables import (
    BIT_FORMATS,
    FORMATS,
    TINY_FORMATS,
    Row,
    rows_of,
    table,
    tested_apart,
)

__all__ = [
    "BIT_FORMATS",
    "FORMATS",
    "TINY_FORMATS",
    "Case",
    "Parameter",
    "Row",
    "Weights",
    "any_reals",
    "axes_of",
    "booleans",
    "broadcastable",
    "check_bits",
    "check_floats",
    "elements",
    "integers",
    "ints",
    "one_node_model",
    "onnx_runtime",
    "reals",
    "reference",
    "rows_of",
    "run",
    "shapes",
    "sizes",
    "some_axes",
    "table",
    "tested_apart",
]
