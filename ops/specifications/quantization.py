"""Recipes of the operators that make integer codes."""

from fixtensor.ops.specifications import recipe

QUANTIZED = recipe(
    "Quantising",
    "Read each quantised input as the real number `(code - zero_point) scale`. An int32 bias has "
    "the product of the other inputs' scales, times QGemm's alpha.",
    "Compute the operator's exact result y from these. For QuantizeLinear, y is x.",
    "The code is `[y / y_scale]_0 + y_zero_point`, limited to the range of its type. The tie goes "
    "to even before the zero point is added.",
    "QGemm without `y_scale` gives `round(y)` in place of a code.",
)

DYNAMICALLY_QUANTIZED = recipe(
    "DynamicQuantizeLinear",
    "Let `low = min(x, 0)` and `high = max(x, 0)`, over the whole tensor.",
    "The scale is `round((high - low) / 255)`, but at least `2^-f`. It is 1 if x is all zero.",
    "With that rounded scale, the zero point is `[-low / scale]_0`, limited to 0 to 255.",
    "Each code is `[x / scale]_0 + zero_point`, limited to 0 to 255.",
)

QUANTIZED_FUNCTION = recipe(
    "QLinearSigmoid and QLinearSoftmax",
    "Read the input as `x = (code - x_zero_point) x_scale`.",
    "For QLinearSigmoid, `y = [sigmoid(x)]_48`. For QLinearSoftmax, `e = [exp(x - max(x))]_48` and "
    "`y = e / sum(e)`.",
    "The code is `[y / y_scale]_0 + y_zero_point`, limited to the range of its type.",
)

QONNX_QUANTIZED = recipe(
    "QONNX's Quant",
    "Round `x / scale + zeropt` to an integer q, by `rounding_mode`. If all three are the "
    "model's constants, the quotient and the sum are float32's, as in QONNX.",
    "Limit q to what `bitwidth` bits hold. With `narrow`, a signed range loses its lowest code, "
    "and an unsigned one its highest. With one signed bit, q is -1 if `x / scale + zeropt` is "
    "negative, and otherwise 1.",
    "The result is `round((q - zeropt) scale)`.",
)
