"""BatchNormalization as circomlib-ml computes it."""

from fixtensor.fixedpoint.arithmetic import current_arithmetic
from fixtensor.fixedpoint.formats import Format
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.recipes.normalization import over_deviation
from fixtensor.ops.nn.normalization import folded
from fixtensor.ops.registry import variant


@variant("circomlib-ml", folded)
def _like_a_weight_and_a_wide_bias(
    scale: Exact, bias: Exact, mean: Exact, variance: Exact, epsilon: Exact, fmt: Format
) -> tuple[Exact, Exact]:
    bits, conversion = fmt.frac_bits, current_arithmetic().conversion
    gain = over_deviation(scale, variance, epsilon, bits)
    # With the bias a whole number of its units, the difference too rounds as the true one does.
    fine_bits = max(2 * bits, bias.denominator.bit_length())
    offset = bias - over_deviation(scale * mean, variance, epsilon, fine_bits)
    return gain.quantized(bits, conversion), offset.quantized(2 * bits, conversion)
