"""Recipes of linear models, support vector machines and trees."""

from fixtensor.ops.specifications import recipe

LINEAR_MODEL = recipe(
    "Linear models",
    "The scores are `s = sum(x coefficients) + intercepts`. The label is chosen from these exact "
    "scores.",
    "With the `post_transform` NONE, the result is `round(s)`.",
    "With LOGISTIC, it is `round([sigmoid(s)]_p)`.",
    "With SOFTMAX or SOFTMAX_ZERO, the exact scores go through the recipe of Softmax or "
    "`softmax_zero`.",
    "With PROBIT, let t be the largest multiple of `2^-p` with `[erf(t)]_(2p) <= |2s - 1|`, and "
    "give it the sign of `2s - 1`. The result is `round(t [sqrt(2)]_(2p))`.",
)

SUPPORT_VECTORS = recipe(
    "Support vector machines",
    "For each support vector v, let `d = sum(x v)`. The kernel value K is d for LINEAR, `[(gamma d "
    "+ coef0)^degree]_(f+32)` for POLY, `[tanh(gamma d + coef0)]_(f+32)` for SIGMOID, and "
    "`[exp(-gamma sum((x - v)^2))]_(f+32)` for RBF. A model without support vectors has `K = x`.",
    "A score is `s = sum(K coefficients) + rho`. With `one_class`, SVMRegressor replaces it by 1 "
    "if it is positive, and otherwise by -1.",
    "SVMClassifier has a score for each pair of classes `i < j`, in which the vectors of i take "
    "row `j - 1` of the coefficients, and those of j take row i. Class i wins the pair if `s > 0`, "
    "and the label is the first class with the most wins. Without support vectors, each class has "
    "one score, and the first top score wins. Without `prob_a`, go to step 7.",
    "For each pair, `r[i, j] = [sigmoid(-(prob_a s + prob_b))]_p` and `r[j, i] = 1 - r[i, j]`. "
    "Both are kept from 0 and 1 by 1e-7, rounded up to p bits.",
    "Build the matrix with `Q[i, j] = -r[i, j] r[j, i]`, and with `Q[i, i]` the sum of `r[j, i]^2` "
    "over the other classes j. For k classes, each probability starts as `v[i] = [1 / k]_p`.",
    "Let `g[i] = v Q v - (Q v)[i]`, always for the latest v. While some `|g[i]| >= 0.005 / k`, and "
    "at most 100 times, go through the classes in order: add `[g[i] / Q[i, i]]_p` to `v[i]`, then "
    "replace all of v by `[v / sum(v)]_p`. The scores are the last v.",
    "Apply `post_transform` and round, as linear models do.",
)

TREES = recipe(
    "Trees",
    "Round each threshold as inputs are rounded. If it lands on a whole number that it is not, a "
    "feature equal to that number takes the branch that it takes in floats. A feature that its "
    "declared float type would round to the threshold counts as equal to it.",
    "Walk each tree by comparing mantissas.",
    "Aggregate the unrounded values of the leaves, and add `base_values`. The label is chosen from "
    "these exact scores.",
    "Apply `post_transform` and round, as linear models do.",
)
