"""ONNX Runtime's layer normalisations, two of which it writes into ONNX's own domain."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.errors import InvalidIndexError, InvalidValueError
from fixtensor.fixedpoint.integers import Integers, reductions
from fixtensor.fixedpoint.integers.array import forbid
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.scalar import Fixed, FP16x16
from fixtensor.ops.facts import factors, nans
from fixtensor.ops.nn import normalization
from fixtensor.ops.nn.normalization import inverse_deviation, mean_of, normalized_layer
from fixtensor.ops.quantized.linear import Scale, ZeroPoint, dequantize_linear
from fixtensor.ops.registry import FIXED, INTEGERS, MICROSOFT_DOMAIN, operator
from fixtensor.ops.specifications.normalization import LAYER_NORMALIZATION, RMS_NORMALIZATION
from fixtensor.ops.specifications.vendors import NORMALIZED_SUM
from fixtensor.ops.support.arguments import float32, integer_values
from fixtensor.ops.support.images import check_shapes
from fixtensor.tensor.dtypes import INT64
from fixtensor.tensor.operands import exact, pointwise, rounded
from fixtensor.tensor.tensor import AnyTensor, Tensor, wrap

_EPSILON, _BERT_EPSILON = float32(1e-5), float32(1e-12)
_INT32 = Tensor(0, np.int32)


@operator(
    "LayerNormalization",
    LAYER_NORMALIZATION,
    FIXED,
    is_extension=True,
    nans=nans.layer,
    factors=factors.SCALE,
)
def layer_normalization(
    x: AnyTensor,
    scale: AnyTensor | Exact,
    b: AnyTensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = _EPSILON,
    stash_type: int = 1,
    outputs: int = 1,
) -> Any:
    """What ONNX Runtime writes at opsets that lack LayerNormalization, with the same meaning."""
    return normalization.layer_normalization(
        x, scale, b, axis=axis, epsilon=epsilon, outputs=outputs
    )


@operator(
    "SimplifiedLayerNormalization",
    RMS_NORMALIZATION,
    FIXED,
    is_extension=True,
    nans=nans.layer,
    factors=factors.SCALE,
)
def simplified_layer_normalization(
    x: AnyTensor,
    scale: AnyTensor | Exact,
    *,
    axis: int = -1,
    epsilon: float = _EPSILON,
    stash_type: int = 1,
    is_wanted: Sequence[bool] = (True,),
) -> Any:
    """ONNX Runtime's name for RMSNormalization."""
    y, statistics = normalized_layer(x, scale, None, axis, epsilon, is_centred=False)
    return (y, inverse_deviation(statistics, epsilon, x)) if any(is_wanted[1:]) else y


def _sum(*terms: Exact) -> Exact:
    return sum(terms[1:], terms[0])


def _added(*terms: AnyTensor | None) -> AnyTensor:
    first, *others = (term for term in terms if term is not None)
    return pointwise(_sum, first, *others)


def _after_skip(
    total: AnyTensor,
    gamma: AnyTensor | Exact,
    beta: AnyTensor | None,
    epsilon: float,
    is_wanted: Sequence[bool],
    is_centred: bool,
) -> tuple[AnyTensor, ...]:
    y, statistics = normalized_layer(total, gamma, beta, -1, epsilon, is_centred=is_centred)
    # Models skip the statistics to get at the sum, and the inverse deviation may well overflow.
    mean = inverse = moves.zeros(_INT32)
    if any(is_wanted[1:2]):
        mean = moves.broadcast(mean_of(statistics, y), statistics.squares.shape)
    if any(is_wanted[2:3]):
        inverse = inverse_deviation(statistics, epsilon, y)
    return (y, mean, inverse, total)[: len(is_wanted)]


@operator(
    "SkipLayerNormalization",
    NORMALIZED_SUM,
    FIXED,
    domain=MICROSOFT_DOMAIN,
    factors=factors.at(2),
)
def skip_layer_normalization(
    x: AnyTensor,
    skip: AnyTensor,
    gamma: AnyTensor | Exact,
    beta: AnyTensor | None = None,
    bias: AnyTensor | None = None,
    *,
    epsilon: float = _BERT_EPSILON,
    is_wanted: Sequence[bool] = (True,),
) -> tuple[AnyTensor, ...]:
    """Standardise a sum. Further outputs are its mean, its inverse deviation and the sum itself."""
    return _after_skip(_added(x, skip, bias), gamma, beta, epsilon, is_wanted, is_centred=True)


@operator(
    "SkipSimplifiedLayerNormalization",
    NORMALIZED_SUM,
    FIXED,
    domain=MICROSOFT_DOMAIN,
    factors=factors.at(2),
)
def skip_simplified_layer_normalization(
    x: AnyTensor,
    skip: AnyTensor,
    gamma: AnyTensor | Exact,
    bias: AnyTensor | None = None,
    *,
    epsilon: float = _BERT_EPSILON,
    is_wanted: Sequence[bool] = (True,),
) -> tuple[AnyTensor, ...]:
    """Divide a sum by its root mean square. The outputs are those of SkipLayerNormalization."""
    return _after_skip(_added(x, skip, bias), gamma, None, epsilon, is_wanted, is_centred=False)


def _embedded(table: AnyTensor, ids: AnyTensor, name: str) -> AnyTensor:
    if table.ndim != 2 or ids.ndim != 2:
        raise InvalidValueError(
            f"{name} and their table must be matrices, not of shapes {ids.shape} and {table.shape}"
        )
    picks = integer_values(ids, name)
    forbid(
        (picks < 0) | (picks >= len(table)),
        lambda index: InvalidIndexError(
            f"{name} must lie in [0, {len(table)}), but {picks.item(index)} does not"
        ),
    )
    return moves.gathered(table, picks)


@operator(
    "EmbedLayerNormalization",
    NORMALIZED_SUM,
    FIXED,
    domain=MICROSOFT_DOMAIN,
    factors=factors.at(5),
)
def embed_layer_normalization(
    input_ids: AnyTensor,
    segment_ids: AnyTensor | None,
    word_embedding: AnyTensor,
    position_embedding: AnyTensor,
    segment_embedding: AnyTensor | None,
    gamma: AnyTensor | Exact,
    beta: AnyTensor,
    mask: AnyTensor | None = None,
    position_ids: AnyTensor | None = None,
    *,
    epsilon: float = _BERT_EPSILON,
    mask_index_type: int = 1,
    outputs: int = 1,
) -> tuple[AnyTensor, ...]:
    """BERT's first layer. Further outputs count each row's ones in the mask, and give the sum."""
    tables = word_embedding, position_embedding, segment_embedding
    terms = _embeddings(input_ids, position_ids, segment_ids, tables)
    return _normalized_tokens(terms, gamma, beta, mask, epsilon)[:outputs]


@operator(
    "QEmbedLayerNormalization",
    NORMALIZED_SUM,
    INTEGERS,
    domain=MICROSOFT_DOMAIN,
    parameters=("word_scale", "position_scale", "segment_scale", "gamma_scale", "beta_scale"),
)
def quantized_embed_layer_normalization(
    input_ids: AnyTensor,
    segment_ids: AnyTensor | None,
    word_embedding: AnyTensor,
    position_embedding: AnyTensor,
    segment_embedding: AnyTensor | None,
    gamma: AnyTensor,
    beta: AnyTensor,
    mask: AnyTensor | None,
    word_scale: Scale,
    position_scale: Scale,
    segment_scale: Scale | None,
    gamma_scale: Scale,
    beta_scale: Scale,
    word_zero_point: ZeroPoint,
    position_zero_point: ZeroPoint,
    segment_zero_point: ZeroPoint,
    gamma_zero_point: ZeroPoint,
    beta_zero_point: ZeroPoint,
    *,
    epsilon: float = _BERT_EPSILON,
    mask_index_type: int = 1,
    outputs: int = 1,
    fixed: type[Fixed] = FP16x16,
) -> tuple[AnyTensor, ...]:
    """EmbedLayerNormalization whose tables, gamma and beta are quantised, each with one scale."""

    def real(codes: AnyTensor, scale: Scale | None, zero_point: ZeroPoint) -> AnyTensor:
        if scale is None or math.prod(exact(scale).shape) != 1:
            raise InvalidValueError("each table, gamma and beta needs one number as its scale")
        return dequantize_linear(codes, scale, zero_point, fixed=fixed)

    tables = word_embedding, position_embedding, segment_embedding
    scales = word_scale, position_scale, segment_scale
    zero_points = word_zero_point, position_zero_point, segment_zero_point
    terms = list(map(real, _embeddings(input_ids, None, segment_ids, tables), scales, zero_points))
    gamma, beta = (
        real(gamma, gamma_scale, gamma_zero_point),
        real(beta, beta_scale, beta_zero_point),
    )
    return _normalized_tokens(terms, gamma, beta, mask, epsilon)[: min(outputs, 2)]


def _embeddings(
    input_ids: AnyTensor,
    position_ids: AnyTensor | None,
    segment_ids: AnyTensor | None,
    tables: tuple[AnyTensor, AnyTensor, AnyTensor | None],
) -> list[AnyTensor]:
    """Each token's rows of the tables of words, of positions and, if there is one, of segments."""
    words, places, segments = tables
    check_shapes(input_ids.shape, segment_ids=segment_ids)
    terms = [_embedded(words, input_ids, "input_ids")]
    if position_ids is None:
        position_ids = wrap(INT64, moves.numbered((1, input_ids.shape[1])))
    terms.append(_embedded(places, position_ids, "position_ids"))
    if segment_ids is not None and segments is not None:
        terms.append(_embedded(segments, segment_ids, "segment_ids"))
    elif segment_ids is not segments:
        raise InvalidValueError("give both segment_ids and segment_embedding, or neither")
    return terms


def _normalized_tokens(
    terms: Sequence[AnyTensor],
    gamma: AnyTensor | Exact,
    beta: AnyTensor,
    mask: AnyTensor | None,
    epsilon: float,
) -> tuple[AnyTensor, ...]:
    """The normalised sum, the count of each row's ones in the mask, and the sum."""
    check_shapes(terms[0].shape[:2], mask=mask)
    total = _added(*terms)
    counts = moves.broadcast(Integers.of(0), (terms[0].shape[0],))
    if mask is not None:
        counts = reductions.total(integer_values(mask, "mask") == 1, (1,), keepdims=False)
    y, _ = normalized_layer(total, gamma, beta, -1, epsilon)
    return y, rounded(Exact(counts), _INT32), total
