"""Recipes of Softmax and its relatives."""

from fixtensor.ops.specifications import recipe

SOFTMAX = recipe(
    "Softmax",
    "Find the peak `m = max(x)` of each row. Before opset 13, all axes from `axis` on form one "
    "row.",
    "Weigh each element: `e = [exp(x - m)]_p`. Minus infinity weighs 0, and so does an element "
    "that is 0 in `softmax_zero`.",
    "The result is `round(e / sum(e))`. If nothing in a row has weight, Softmax gives each element "
    "the weight 1, and `softmax_zero` gives zeros.",
)

LOG_SOFTMAX = recipe(
    "LogSoftmax",
    "As Softmax does, find the peak `m = max(x)` and the weights `e = [exp(x - m)]_p`. A row "
    "of nothing but minus infinity has `x - m = 0`.",
    "Take the logarithm `l = [log(sum(e))]_p`.",
    "LogSoftmax is `round(x - m - l)`, or minus infinity for an element with no weight. "
    "ReduceLogSumExp is `round(m + l)`, or minus infinity if all its elements are.",
    "SoftmaxCrossEntropyLoss takes `m + l - x` at each label, times that class's weight. It "
    "reduces these losses exactly, and rounds the result.",
)

LOG_CUM_SUM_EXP = recipe(
    "LogCumSumExp",
    "Start from `y = x`.",
    "For d = 1, 2, 4 and so on, while d is below the axis's length, replace all `y[j]` with `j >= "
    "d` at once by `max(a, b) + [log(1 + exp(-|a - b|))]_p`, where `a = y[j]` and `b = y[j - d]`. "
    "Minus infinity leaves the other of the two as it is.",
    "The result is `round(y)`.",
)
