"""Recipes of ONNX Runtime's operators, which are made of ONNX's."""

from fixtensor.ops.specifications import recipe

PADDED_ATTENTION = recipe(
    "ONNX Runtime's attention",
    "Attention gets Q, K and V from `Gemm(input, weights, bias)`. MultiHeadAttention gets them by "
    "Add of its inputs and `bias`, and QAttention by MatMulIntegerToFloat. All round to the "
    "format.",
    "Follow the recipe of ONNX's Attention, with `attention_bias` as the mask. A padding key's "
    "score also has `mask_filter_value` added, exactly; from -1e9 down, that hides the key.",
    "A query that sees no key weighs them all alike.",
)

GROUPED_ATTENTION = recipe(
    "GroupQueryAttention",
    "If their weights are given, put Q and K through RMSNormalization. With `do_rotary`, then put "
    "them through RotaryEmbedding. Each rounds to the format.",
    "With `head_sink` or `smooth_softmax`, add one key that every query sees. Its score s2 is the "
    "head's sink, or else 0, and its value is 0.",
    "Follow the recipe of ONNX's Attention, with `attention_bias` as the mask.",
)

NORMALIZED_SUM = recipe(
    "Normalised sums",
    "Add the input, the skip and the bias; for EmbedLayerNormalization, add the word, position and "
    "segment embeddings. The sum must fit the format. QEmbedLayerNormalization first gets those "
    "embeddings, gamma and beta from DequantizeLinear.",
    "Follow the recipe of LayerNormalization along the last axis. SkipSimplifiedLayerNormalization "
    "follows that of RMSNormalization, and its optional mean is 0.",
)

BIASED_GELU = recipe(
    "BiasGelu and FastGelu",
    "Add the bias. The sum z must fit the format.",
    "The result is `round(gelu(z))`, with the tanh form of Gelu for FastGelu.",
)

ACTIVATED_PRODUCT = recipe(
    "FusedGemm and FusedConv",
    "Compute Gemm or Conv with its bias, which rounds to the format.",
    "For FusedConv, add Z if it is given.",
    "Apply the activation as its own operator does, which may round again.",
)

BLOCK_QUANTIZED_PRODUCT = recipe(
    "MatMulNBits",
    "Unpack the codes. Each weight is `round((code - zero_point) scale)`, with its block's scale "
    "and zero point.",
    "The result is Gemm of A, those weights and the bias.",
)

DYNAMICALLY_QUANTIZED_PRODUCT = recipe(
    "DynamicQuantizeMatMul",
    "Get the codes a, their scale and their zero point from DynamicQuantizeLinear of A.",
    "The result is `round(sum((a - a_zero_point) (b - b_zero_point)) a_scale b_scale + bias)`.",
)

DYNAMICALLY_QUANTIZED_LSTM = recipe(
    "DynamicQuantizeLSTM",
    "Follow the recipe of LSTM, but for its products `x W'` and `H R'`. All rows of the batch "
    "start together: going backward, each starts at its own last step.",
    "Quantise the left factor v as a whole. For x that is all steps up to the longest row's "
    "length. For H it is all rows' outputs of the step before, which are 0 past a row's length.",
    "With `low = min(v, 0)` and `high = max(v, 0)`, the step is `s = (high - low) / 255`, the zero "
    "point is `z = [-low / s]_0`, and the codes are `a = clip([v / s]_0 + z, 0, 255)`. If v is all "
    "zeros, so is the product.",
    "With the weights' codes b, their zero point and their scale, the product is "
    "`[sum((a - z) (b - zero_point)) s scale]_p`.",
)
