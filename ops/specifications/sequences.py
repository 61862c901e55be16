"""Recipes of attention, and of the layers that carry a state along a sequence."""

from fixtensor.ops.specifications import recipe

ATTENTION = recipe(
    "Attention",
    "Put the past keys and values before K and V. Unless `scale` is given, it is `[1 / "
    "sqrt(d)]_(2p)` for heads of size d.",
    "Score each query q against each key k: `s0 = [scale sum(q k)]_p`.",
    "If `softcap` is positive, `s1 = softcap [tanh(s0 / softcap)]_p`. Otherwise `s1 = s0`.",
    "Add a numeric mask: `s2 = s1 + mask`. A key is hidden where the mask is minus infinity or "
    "false, beyond the mask's end, and where `is_causal`, the window sizes or `nonpad_kv_seqlen` "
    "exclude it.",
    "Weigh each visible key: `e = [exp(s2 - m)]_p`, where m is the query's largest visible s2. A "
    "hidden key weighs 0.",
    "Y is `round(sum(e v) / sum(e))` over the values v, so the probabilities are never rounded. It "
    "is 0 for a query that sees no key.",
    "The optional `qk_matmul_output` is `round(s0)` in mode 0 and `round(s1)` in mode 1. In mode 2 "
    "it is `round(s2)`, or minus infinity for a hidden key. In mode 3 it is `round(e / sum(e))`, "
    "or 0 for a hidden key.",
)

FLEX_ATTENTION = recipe(
    "FlexAttention",
    "Score each query q against each key k: `s = round(scale sum(q k))`. Unless `scale` is given, "
    "it is exactly `1 / sqrt(d)` for heads of size d.",
    "Apply `score_mod`, Softmax and `prob_mod` in turn. Each node in them rounds to the format.",
    "The result is the MatMul of those probabilities and V.",
)

LINEAR_ATTENTION = recipe(
    "LinearAttention",
    "Each head has a matrix S as its state, which starts as `past_state` or as zeros. Unless "
    "`scale` is given, it is `[1 / sqrt(d)]_(2p)` for keys of size d. Repeat steps 2 to 5 for each "
    "token's q, k and v.",
    "Under the gated rules, `D = [exp(decay)]_p S`, where a decay for each key feature scales that "
    "row of S. Otherwise `D = S`.",
    "Under the delta rules, `u = beta (v - k D)`, with k as a row. Otherwise `u = v`.",
    "The new state is `S[i, j] = [D[i, j] + k[i] u[j]]_p`.",
    "The token's output is `round(scale q S)`, with q as a row.",
    "Each state that is put out is `round(S)`.",
)

RECURRENCE = recipe(
    "RNN",
    "The state H starts as `initial_h` or as zeros. It keeps p fraction bits from step to step.",
    "At each step, find the sum `a = x W' + H R' + Wb + Rb`, where `'` transposes.",
    "The new state is `H = F(a)`, where F activates. Activating has three parts: limit the "
    "argument to plus or minus `clip`, if that is given; apply the function; and round to p bits, "
    "half to even. The tanh in ScaledTanh and the `exp(a) - 1` in Elu are first rounded to p bits "
    "too.",
    "Y holds `round(H)` for each step, and Y_h the last. From its `sequence_lens` on, a row keeps "
    "its state and its Y is 0. A row of length 0 ends with a state of 0.",
)

GATED_RECURRENCE = recipe(
    "GRU",
    "States, activations and outputs are treated as in RNN. The activations F and G are Sigmoid "
    "and Tanh by default.",
    "The update gate is `z = F(x Wz' + H Rz' + Wbz + Rbz)`, and the reset gate r is found likewise "
    "from its own weights.",
    "The candidate is `h = G(x Wh' + (r H) Rh' + Wbh + Rbh)`. With `linear_before_reset` it is "
    "`G(x Wh' + r (H Rh' + Rbh) + Wbh)`.",
    "The new state is `H = [(1 - z) h + z H]_p`.",
)

LONG_SHORT_TERM_MEMORY = recipe(
    "LSTM",
    "The states H and C, activations and outputs are treated as in RNN. The activations F, G and K "
    "are Sigmoid, Tanh and Tanh by default.",
    "At each step, find the four sums `x W' + H R' + Wb + Rb`. In the order of ONNX's weights they "
    "are ai, ao, af and ac.",
    "The input gate is `gi = F(ai + Pi C)`, and the forget gate is `gf = F(af + Pf C)`, or `1 - "
    "gi` with `input_forget`. Peepholes P that are not given are 0.",
    "The new cell state is `C = [gf C + gi G(ac)]_p`. It is kept without clipping.",
    "The output gate is `go = F(ao + Po C)`, with the new, rounded C.",
    "The new hidden state is `H = [go K(C)]_p`. Here `clip` does limit C, as K's argument.",
)

CAUSAL_CONVOLUTION = recipe(
    "CausalConvWithState",
    "Convolve each channel with its past before it, and add the bias. Call the exact sum z.",
    "With no activation, the result is `round(z)`.",
    "With SiLU, it is `round(z [sigmoid(z)]_(w+2))`.",
)
