"""Conv as ezkl computes it."""

import math
from typing import Any

from fixtensor.fixedpoint.arithmetic import BiasPlace, arithmetic, current_arithmetic
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.ops.nn.convolution import conv, conv_bias_place, conv_window
from fixtensor.ops.registry import variant
from fixtensor.ops.variants import replaces, standard
from fixtensor.tensor.tensor import AnyTensor


@variant("ezkl", conv_bias_place)
def _bias_place(x: AnyTensor, w: AnyTensor, **attributes: Any) -> BiasPlace:
    """ezkl turns a convolution with one tap, one group and no padding into a Gemm."""
    window, chosen = conv_window(x, w, **attributes), current_arithmetic()
    may_pad = attributes.get("auto_pad", "").startswith("SAME") and max(window.strides) > 1
    is_padded = may_pad or window.is_padded
    is_gemm = math.prod(window.kernel) == attributes.get("group", 1) == 1 and not is_padded
    return chosen.gemm_bias if is_gemm else chosen.conv_bias


@replaces("ezkl", conv)
def _ezkl_conv(x: AnyTensor, w: AnyTensor, b: AnyTensor | Exact | None, **attributes: Any) -> Any:
    with arithmetic(conv_bias=_bias_place(x, w, **attributes)):
        return standard(conv)(x, w, b, **attributes)
