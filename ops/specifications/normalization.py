"""Recipes of the normalisations."""

from fixtensor.ops.specifications import recipe

LAYER_NORMALIZATION = recipe(
    "LayerNormalization",
    "Take the n elements that are normalised together: the axes from `axis` on, or one group of "
    "channels of one sample, or one channel of one sample.",
    "Find their sum `S = sum(x)` and their variance `V = (n sum(x^2) - S^2) / n^2`.",
    "With `k = 2w - f + 2 + bit_length(n)`, the factor is `r = [1 / (n sqrt(V + epsilon))]_k`.",
    "The result is `round((n x - S) r scale + bias)`.",
    "The optional outputs do not use r. Mean is `round(S / n)`, and InvStdDev is `round(1 / sqrt(V "
    "+ epsilon))`.",
)

RMS_NORMALIZATION = recipe(
    "RMSNormalization",
    "Find the mean square `V = sum(x^2) / n` of the n elements in the axes from `axis` on.",
    "With `k = 2w - f + 2 + bit_length(n)`, the factor is `r = [1 / (n sqrt(V + epsilon))]_k`.",
    "The result is `round(n x r scale)`.",
    "SimplifiedLayerNormalization's optional second output is `round(1 / sqrt(V + epsilon))`.",
)

BATCH_NORMALIZATION = recipe(
    "BatchNormalization",
    "For each channel, let `s = scale / sqrt(variance + epsilon)`. A model's constant mean and "
    "variance enter unrounded.",
    "The channel's gain is `[s]_(w+1)`, and its offset is `bias - [mean s]_(w+1)`.",
    "The result is `round(x gain + offset)`.",
)

MEAN_VARIANCE_NORMALIZATION = recipe(
    "MeanVarianceNormalization",
    "Find the mean and the variance V of the n elements along `axes`.",
    "With `k = 2f + 2 + bit_length(n)`, the deviation is `d = [sqrt(V)]_k`.",
    "The result is `round((x - mean) / (d + epsilon))`.",
)

LOCAL_RESPONSE = recipe(
    "LRN",
    "For channel c, sum the squares of the channels from `c - floor((size - 1) / 2)` to `c + "
    "floor(size / 2)` that exist. Call that S.",
    "With `k = w + 4 + bit_length(floor(|beta|))`, take `t = [log(bias + alpha S / size)]_k`.",
    "The result is `round(x [exp(-beta t)]_(w+2))`.",
)

L2_NORMALIZATION = recipe(
    "Fused L2 normalisation",
    "Find `S = sum(x^2)` along the pattern's axes. Apply the pattern's lower bound or epsilon to "
    "S, exactly; a bound on the norm is squared for that.",
    "If the pattern adds no margin to the norm, the result is `round(x / sqrt(S))`.",
    "If it does, the result is `round(x / ([sqrt(S)]_(2f+2) + margin))`.",
)
