"""What converters put before a classical model: scaling, imputing and choosing features."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.errors import InvalidIndexError, InvalidValueError
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.array import forbid
from fixtensor.fixedpoint.limits import check_size
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.array import choose
from fixtensor.fixedpoint.scalar import Fixed, FP16x16
from fixtensor.ops.facts import hints
from fixtensor.ops.facts.discards import Discards
from fixtensor.ops.facts.samples import ROW, sample
from fixtensor.ops.ml.attributes import (
    FloatAttribute,
    IntAttribute,
    feature_rows,
    floats,
    integers,
    is_given,
    once_per_model,
    parameters,
)
from fixtensor.ops.ml.labels import Keys
from fixtensor.ops.ml.scores import labels_at
from fixtensor.ops.numeric.logic import is_nan, where
from fixtensor.ops.registry import ALL, EXACT, ML_DOMAIN, REALS, ROUNDED_ONCE, operator
from fixtensor.ops.support.arguments import IntList, int_list, one_of, per_axis
from fixtensor.ops.support.recipes import format_among, is_fixed, over_length, over_norm, zero_of
from fixtensor.ops.support.significands import as_float
from fixtensor.tensor import operands
from fixtensor.tensor.dtypes import INT64
from fixtensor.tensor.operands import (
    computed,
    data,
    element,
    exact,
    may_be_missing,
    model_constant,
    parameter,
)
from fixtensor.tensor.tensor import AnyTensor, Tensor

__all__ = [
    "array_feature_extractor",
    "binarizer",
    "feature_vectorizer",
    "imputer",
    "normalizer",
    "scaler",
]


def _feature_count(x: AnyTensor) -> int:
    return x.shape[-1] if x.ndim else 1


@once_per_model
def _scaling(
    offset: FloatAttribute, scale: FloatAttribute, features: int, fixed: type[Fixed]
) -> tuple[Exact, Exact]:
    def read(values: FloatAttribute, name: str, default: int) -> Exact:
        listed = floats(values if is_given(values) else [default], name)
        if len(listed) == 1:
            return parameters(listed.reshape(()), fixed)
        return parameters(floats(listed, name, features), fixed)

    return read(offset, "offset", 0), read(scale, "scale", 1)


def _scaled(x: Exact, offset: Exact, scale: Exact, significand: int) -> Exact:
    if not significand:
        return (x - offset) * scale
    difference = as_float(as_float(x, significand) - offset, significand)
    return as_float(difference * scale, significand)


@operator("Scaler", ROUNDED_ONCE, REALS, domain=ML_DOMAIN, discards=Discards.NOTHING)
@sample((1, 1), offset=[0.25], scale=[1.5])
def scaler(
    x: AnyTensor,
    *,
    offset: FloatAttribute = None,
    scale: FloatAttribute = None,
    fixed: type[Fixed] = FP16x16,
    significand: int = 0,
) -> AnyTensor:
    """(x - offset) * scale, along the last axis. NaN stays NaN."""
    fixed = format_among(x, default=fixed)
    scaling = *_scaling(offset, scale, _feature_count(x), fixed), significand
    if may_be_missing(x):
        is_missing = is_nan(x)
        values = choose(data(is_missing), scaling[0], exact(where(is_missing, 0, x)))
        return where(is_missing, np.nan, computed(_scaled, values, *scaling, like=x))
    return computed(_scaled, exact(x), *scaling, like=zero_of(fixed))


def _divided(x: Exact, norm: Exact) -> Exact:
    return x / choose(norm == 0, 1, norm)


@operator("Normalizer", ROUNDED_ONCE, REALS, domain=ML_DOMAIN)
@sample(ROW)
def normalizer(x: AnyTensor, *, norm: str = "MAX", fixed: type[Fixed] = FP16x16) -> AnyTensor:
    """Each row over its largest value, or its L1 or L2 norm, unless that is zero."""
    one_of(norm, "norm", ("MAX", "L1", "L2"))
    fixed, rows = format_among(x, default=fixed), exact(feature_rows(x))
    like = zero_of(fixed)
    if norm == "L2":
        squares = (rows * rows).sum((1,), keepdims=True)
        result = over_length(rows, squares, like)
    elif norm == "MAX" and x.size:
        result = computed(_divided, rows, rows.extreme("max", (1,), keepdims=True), like=like)
    else:
        result = over_norm(_divided, rows, abs(rows).sum((1,), keepdims=True), like=like)
    return result.reshape(x.shape)


@operator("Binarizer", EXACT, REALS, domain=ML_DOMAIN, is_elementwise=True)
def binarizer(x: AnyTensor, *, threshold: float = 0) -> AnyTensor:
    """1 where x is above the threshold, and else 0."""
    return (x > parameter(threshold, x).item()).astype(x.dtype)


@once_per_model
def _imputation(replaced: float, imputed: Any, dtype: Any) -> tuple[Keys, AnyTensor]:
    if isinstance(dtype, np.dtype):
        key = integers([int(replaced)], "replaced_value_int64")
        values = Tensor(integers(imputed, "imputed_value_int64s"), dtype)
    else:
        key = floats([replaced], "replaced_value_float")
        values = model_constant(floats(imputed, "imputed_value_floats"), dtype)
    return Keys(key, dtype), values.reshape(()) if values.size == 1 else values


@operator("Imputer", EXACT, REALS, domain=ML_DOMAIN, hints=hints.none, discards=Discards.REPLACED)
def imputer(
    x: AnyTensor,
    *,
    imputed_value_floats: FloatAttribute = None,
    imputed_value_int64s: IntAttribute = None,
    replaced_value_float: float = 0,
    replaced_value_int64: int = 0,
) -> AnyTensor:
    """Put the imputed value for each replaced one, which may be NaN. Both round as inputs do."""
    if is_fixed(x):
        keys, imputed = _imputation(replaced_value_float, imputed_value_floats, x.dtype)
    else:
        keys, imputed = _imputation(replaced_value_int64, imputed_value_int64s, x.dtype)
    if imputed.size not in (1, _feature_count(x)):
        raise InvalidValueError(
            f"give one imputed value, or {_feature_count(x)}: as floats for fixed-point inputs, "
            "and as int64s for integers"
        )
    return moves.where(keys.matches(x), imputed, x)


@operator("ArrayFeatureExtractor", EXACT, ALL, domain=ML_DOMAIN)
def array_feature_extractor(x: AnyTensor, indices: IntList) -> AnyTensor:
    """The entries at these indices of the last axis; a vector gives one row."""
    if not x.ndim:
        raise InvalidValueError("a 0-d tensor has no features to choose from")
    if isinstance(indices, Tensor) and element(indices) is INT64:
        chosen = moves.reshape(operands.integers(indices), indices.size)
    else:
        chosen = Integers.of(np.array(int_list(indices, "indices"), np.int64))
    forbid(
        (chosen < 0) | (chosen >= x.shape[-1]),
        lambda index: InvalidIndexError(
            f"there is no feature {chosen.item(index)} in a tensor of shape {x.shape}"
        ),
    )
    check_size((*x.shape[:-1], *chosen.shape))
    return labels_at(x, chosen[None]) if x.ndim == 1 else moves.gathered(x, chosen, x.ndim - 1)


def _flat_rows(x: AnyTensor) -> AnyTensor:
    return x.reshape(x.shape[0], math.prod(x.shape[1:])) if x.ndim > 1 else x.reshape(1, x.size)


@operator("FeatureVectorizer", ROUNDED_ONCE, REALS, domain=ML_DOMAIN)
def feature_vectorizer(
    *inputs: AnyTensor, inputdimensions: Sequence[int], fixed: type[Fixed] = FP16x16
) -> AnyTensor:
    """Join the inputs' rows, each cut or filled with zeros to its entry of `inputdimensions`.

    A row is all that follows the first axis, and a vector is one row.
    """
    widths = per_axis(inputdimensions, "inputdimensions", len(inputs), 0)
    fixed = format_among(*inputs, default=fixed)
    blocks = [
        _flat_rows(x)[:, :width].astype(fixed) for x, width in zip(inputs, widths, strict=True)
    ]
    if not blocks or any(block.shape[0] != blocks[0].shape[0] for block in blocks):
        counts = sorted(set(map(len, blocks)))
        raise InvalidValueError(f"the inputs must have one number of rows, not {counts}")
    check_size((blocks[0].shape[0], sum(widths)))
    filled = [moves.pad_end(block, 1, width) for block, width in zip(blocks, widths, strict=True)]
    return moves.concatenated(filled, axis=1)
