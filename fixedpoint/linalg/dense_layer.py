"""A product with constant weights, its bias and its ReLU, as one BLAS call and one pass."""

import numpy as np

from fixtensor.fixedpoint.compiler.settings import is_portable
from fixtensor.fixedpoint.compiler.storage import FLOAT_BITS
from fixtensor.fixedpoint.formats import Format
from fixtensor.fixedpoint.integers import Integers, fused
from fixtensor.fixedpoint.integers.array import Ints
from fixtensor.fixedpoint.integers.intrinsics import maximum
from fixtensor.fixedpoint.integers.rounding import Rounding, round_quotient
from fixtensor.fixedpoint.limits import current_limits
from fixtensor.fixedpoint.linalg.matmul import as_doubles, float_matmul, largest_norm


class DenseLayer:
    """For inputs so small that no sum is inexact in float64 and no step can overflow."""

    def __init__(
        self,
        weights: Integers,
        bias: Integers | int,
        fmt: Format,
        rounding: Rounding,
        *,
        bias_follows_rounding: bool,
        has_relu: bool,
    ) -> None:
        self._bias = bias
        self._options = fmt.frac_bits, rounding, bias_follows_rounding, has_relu
        self._norm_bits = largest_norm(weights, (0,)).bit_length()
        # Products and bias each stay within a quarter of the range, so their sum fits. An infinite
        # weight, bias or input is too wide for that.
        quarter = fmt.magnitude_bits - 2
        sum_bits = min(FLOAT_BITS, quarter + fmt.frac_bits)
        is_small = weights.bits <= quarter and (isinstance(bias, int) or bias.bits <= quarter)
        self._input_bits = min(sum_bits - self._norm_bits, quarter) if is_small else -1
        self._doubles = as_doubles(weights) if self._input_bits >= 0 else None

    def apply(self, rows: Integers) -> Integers | None:
        """The layer's output, or None if these rows need the general path."""
        array, doubles = rows.array, self._doubles
        if (
            doubles is None
            or rows.bits > self._input_bits
            or array.dtype.kind == "V"
            or is_portable()
        ):
            return None
        terms, columns = doubles.shape
        if array.shape[-1:] != (terms,) or array.size * columns > terms * current_limits().elements:
            return None
        sums = float_matmul(array.astype(np.float64), doubles)
        products = Integers(sums, rows.bits + self._norm_bits)
        outputs: Integers = _finish(products, self._bias, *self._options)
        return outputs


@fused
def _finish(
    sums: Ints, bias: Ints, frac_bits: int, rounding: Rounding, bias_follows: bool, has_relu: bool
) -> Ints:
    if bias_follows:
        outputs = round_quotient(sums, 1 << frac_bits, rounding) + bias
    else:
        outputs = round_quotient(sums + (bias << frac_bits), 1 << frac_bits, rounding)
    return maximum(outputs, 0) if has_relu else outputs
