import gmpy2
import numpy as np
import pytest

import fixtensor as ft
from support import mpfr
from support.operators import Case, Row, reals, shapes, table
from support.oracle import rationals


def nonzero_numbers(draw):
    shape = draw(shapes())
    z = draw(reals(shape)) + 1j * draw(reals(shape)) + 0.0
    return Case(np.where(np.abs(z) < 0.01, 1, z))


def row(name, oracle, definition):
    def bits(z):
        return mpfr.values(definition, rationals(z.imag), rationals(z.real))

    only = {"formats": (ft.FP64x64,), "bit_formats": (ft.FP64x64,)}
    return Row(name, nonzero_numbers, units=0.5, domain="orion", oracle=oracle, bits=bits, **only)


test_rows = table(
    row("real", np.real, lambda y, x: x),
    row("imag", np.imag, lambda y, x: y),
    row("mag", np.abs, gmpy2.hypot),
    row("arg", np.angle, gmpy2.atan2),
)


def test_real_tensors_are_refused():
    with pytest.raises(TypeError, match="expected a complex tensor"):
        ft.ops.real(ft.Tensor([1], ft.FP64x64))
