import numpy as np
import pytest

import fixtensor as ft
from support.operators import Case, Row, reals, shapes, table


def nonzero_numbers(draw):
    shape = draw(shapes())
    z = draw(reals(shape)) + 1j * draw(reals(shape)) + 0.0
    return Case(np.where(np.abs(z) < 0.01, 1, z))


ORACLES = {"real": np.real, "imag": np.imag, "mag": np.abs, "arg": np.angle}
test_against_floats = table(
    *(
        Row(name, nonzero_numbers, units=0.5, domain="orion", oracle=oracle, formats=(ft.FP64x64,))
        for name, oracle in ORACLES.items()
    )
)


def test_real_tensors_are_refused():
    with pytest.raises(TypeError, match="expected a complex tensor"):
        ft.ops.real(ft.Tensor([1], ft.FP64x64))
