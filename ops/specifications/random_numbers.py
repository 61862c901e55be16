"""Recipes of the random operators."""

from fixtensor.ops.specifications import recipe

UNIFORM = recipe(
    "RandomUniform",
    "Element i of the result, in row-major order from 0, takes the block of the generator "
    "Philox4x64-10 whose counter is `i + 1`. The key is the bit pattern of `seed` as a float64, or "
    "0 without a seed.",
    "The block's four words give two fractions in [0, 1): `u = (w0 2^64 + w1) / 2^128`, and v "
    "likewise from w2 and w3.",
    "With `a = ceil(low 2^f)` and `b = ceil(high 2^f)`, the result's mantissa is `a + floor(u (b - "
    "a))`.",
)

NORMAL = recipe(
    "RandomNormal",
    "Draw u and v as RandomUniform does.",
    "The radius is `r = [sqrt(-2 [log(1 - u)]_(2p))]_p`.",
    "The cosine is `c = [cos(2 [pi]_p v)]_p`.",
    "The result is `round(mean + scale r c)`.",
)

BERNOULLI = recipe(
    "Bernoulli",
    "Draw u as RandomUniform does.",
    "The result is 1 if `u < x`, and otherwise 0.",
)

MULTINOMIAL = recipe(
    "Multinomial",
    "Find each row's weights e, as Softmax does.",
    "For each element of the result, draw u as RandomUniform does.",
    "The result is the first class whose running sum of e is above `u sum(e)`.",
)
