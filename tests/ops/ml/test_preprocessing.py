import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper

import fixtensor as ft
from fixtensor import ops
from fixtensor.ops.registry import find_operator
from support import mpfr, operators
from support.models import make_model
from support.operators import Case, Row, integers, onnx_runtime, reals, shapes, sizes, table
from support.oracle import ROUND, each, to_bits
from support.recipes import FORMATS, assert_rounds_from

ML = "ai.onnx.ml"
WORDS = np.array(["ant", "bee", "", "café", "eel"], dtype=object)


def matrices():
    return shapes(2, 2, 1)


def numbers(shape):
    return reals(shape) | integers(shape, -9, 9)


def words(shape):
    return integers(shape, 0, 4).map(lambda codes: WORDS[codes])


def scaler(draw):
    x = draw(numbers(matrices()))
    count = draw(st.sampled_from([1, x.shape[1]]))
    return Case(x, offset=list(draw(reals((count,)))), scale=list(draw(reals((count,)))))


def normalizer(draw):
    return Case(draw(numbers(shapes(1, 2, 1))), norm=draw(st.sampled_from(["MAX", "L1", "L2"])))


def normalized(x, norm):
    sizes = {"MAX": x.max(-1), "L1": abs(x).sum(-1), "L2": np.sqrt((x * x).sum(-1))}[norm]
    return x / np.where(sizes == 0, 1, sizes)[..., None]


def imputer(draw):
    x = draw(numbers(matrices()))
    values = draw(integers((draw(st.sampled_from([1, x.shape[1]])),), -9, 9))
    if x.dtype.kind == "i":
        return Case(x, imputed_value_int64s=values.tolist(), replaced_value_int64=draw(sizes()))
    replaced = draw(st.sampled_from([math.nan, 0.0, 1.5]))
    x = np.where(x > 2, math.nan, x)
    return Case(x, imputed_value_floats=list(values / 3), replaced_value_float=replaced)


def array_feature_extractor(draw):
    x = draw(numbers(shapes(1, 3, 1)) | words(matrices()))
    return Case(x, draw(integers(shapes(1, 2, 1), 0, x.shape[-1] - 1)))


def feature_vectorizer(draw):
    rows, count = draw(sizes()), draw(sizes())
    inputs = [draw(reals((rows, *draw(shapes(1, 3, 1, 3))))) for _ in range(count)]
    return Case(*inputs, inputdimensions=[draw(sizes()) for _ in inputs])


def one_hot_encoder(draw):
    if draw(st.booleans()):
        return Case(draw(words(matrices())), cats_strings=["eel", "café", "ant"])
    return Case(draw(numbers(matrices())), cats_int64s=[3, 0, -1, 2])


def label_encoder(draw):
    kinds = {"floats": [0.5, -2.0, 3.0], "int64s": [2, -7, 0], "strings": ["eel", "", "bee"]}
    keys, values = (draw(st.sampled_from(sorted(kinds))) for _ in range(2))
    inputs = {"floats": reals, "int64s": lambda s: integers(s, -7, 2), "strings": words}[keys]
    default = draw(st.none() | st.just(kinds[values][0] * 2))
    mapping = {f"keys_{keys}": kinds[keys], f"values_{values}": kinds[values][::-1]}
    return Case(draw(inputs(matrices())), **mapping, **{f"default_{values[:-1]}": default})


def two_way(**attributes):
    return lambda draw: Case(draw(words(matrices()) | integers(matrices(), -1, 3)), **attributes)


def zip_map(draw):
    x = draw(reals(matrices()))
    if draw(st.booleans()):
        return Case(x, classlabels_int64s=list(range(5, 5 + x.shape[1])))
    return Case(x, classlabels_strings=list("abcd")[: x.shape[1]])


def exactly(x):
    return each(Fraction, x.astype(object))


def scaled(x, offset, scale):
    return (exactly(x) - offset) * scale


def exactly_normalized(x, norm):
    x = exactly(x)
    if norm == "L2":
        squares = (x * x).sum(-1, keepdims=True)
        return np.sign(x) * mpfr.values("sqrt", x * x / np.where(squares == 0, 1, squares))
    sizes = x.max(-1, keepdims=True) if norm == "MAX" else abs(x).sum(-1, keepdims=True)
    return x / np.where(sizes == 0, 1, sizes)


def imputed(x, fmt, arithmetic, **attributes):
    if x.dtype.kind == "i":
        is_replaced = x == attributes["replaced_value_int64"]
        return np.where(is_replaced, attributes["imputed_value_int64s"], x)
    replaced, values = (
        to_bits(attributes[name], fmt.frac_bits, arithmetic.conversion)
        for name in ("replaced_value_float", "imputed_value_floats")
    )
    return np.where(x != x if replaced != replaced else x == replaced, values, x)


def binarized(x, threshold):
    return np.where(x > threshold, Fraction(1), Fraction(0))


def side_by_side(*inputs, inputdimensions):
    rows = [exactly(x).reshape(len(x), -1) for x in inputs]
    padded = (np.hstack([x, np.zeros((len(x), 4), object)]) for x in rows)
    return np.hstack([x[:, :width] for x, width in zip(padded, inputdimensions, strict=True)])


def row(name, cases, units=0, oracle=onnx_runtime, **options):
    return Row(name, cases, units=units, domain=ML, oracle=oracle, **options)


test_rows = table(
    row("Scaler", scaler, 0.5, bits=scaled),
    row("Normalizer", normalizer, 0.5, normalized, bits=exactly_normalized),
    row("Imputer", imputer, 0.5, bits=imputed, choices={"conversion": tuple(ROUND)}),
    row(
        "Binarizer",
        lambda draw: Case(draw(reals()), threshold=draw(sizes(-3, 3)) / 2),
        bits=binarized,
    ),
    row("ArrayFeatureExtractor", array_feature_extractor),
    row("FeatureVectorizer", feature_vectorizer, bits=side_by_side),
    row("OneHotEncoder", one_hot_encoder),
    row("LabelEncoder", label_encoder),
    row("LabelEncoder", two_way(classes_strings=["bee", "eel"], default_int64=9), opset=1),
    row("CategoryMapper", two_way(cats_strings=["bee", "eel"], cats_int64s=[3, -1])),
    row("ZipMap", zip_map),
)

# A Case cannot hold a map, so the next two tests stand in for rows.
operators.tested_apart.update(find_operator(ML, name, 1) for name in ("CastMap", "DictVectorizer"))
MAPS = st.dictionaries(st.integers(0, 6), st.integers(-99, 99).map(lambda n: n / 8), min_size=1)


def assert_map_runs_as_in_onnx_runtime(name, mapping, dtype, **attributes):
    import onnxruntime

    values = helper.make_tensor_type_proto(TensorProto.FLOAT, [])
    x = helper.make_value_info("x", helper.make_map_type_proto(TensorProto.INT64, values))
    model = make_model([helper.make_node(name, ["x"], ["y"], domain=ML, **attributes)], [x], ["y"])
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": mapping})
    (y,) = ft.Session(model, dtype=dtype).run(None, {"x": mapping})
    assert y.dtype == (dtype if expected.dtype.kind == "f" else expected.dtype)
    assert y.tolist() == expected.tolist()


@given(MAPS, st.sampled_from(FORMATS), st.permutations(range(5)))
def test_dict_vectorizer(mapping, dtype, vocabulary):
    assert_map_runs_as_in_onnx_runtime(
        "DictVectorizer", mapping, dtype, int64_vocabulary=vocabulary
    )


@given(
    MAPS,
    st.sampled_from(FORMATS),
    st.sampled_from(["DENSE", "SPARSE"]),
    st.sampled_from(["TO_FLOAT", "TO_INT64"]),
)
def test_cast_map(mapping, dtype, form, to):
    assert_map_runs_as_in_onnx_runtime(
        "CastMap", mapping, dtype, map_form=form, cast_to=to, max_map=8
    )


def test_cast_map_reads_and_writes_text():
    text = {2: ft.Tensor("0.1", str), 0: ft.Tensor("-3", str)}
    assert ops.cast_map(text).raw.tolist() == [[-3 << 16, 6554]]
    number = {1: ft.Tensor(1.5, ft.FP16x16)}
    row = ops.cast_map(number, cast_to="TO_STRING", map_form="SPARSE", max_map=2)
    assert row.tolist() == [["0.0", "1.5"]]
    with pytest.raises(ValueError, match="holds 2"):
        ops.cast_map(text, map_form="SPARSE", max_map=2)


@pytest.mark.parametrize("conversion", ROUND)
def test_text_and_float_values_are_rounded_once_as_inputs_are(conversion):
    dtype, texts = (
        ft.fixed_format(2, 10),
        ["0.125", "0.375", "-0.125", "-0.3", "0.12500000000000000001"],
    )
    floats = [float(text) for text in texts]
    with ft.arithmetic(conversion=conversion):
        cast = ops.cast_map(
            {key: ft.Tensor(text, str) for key, text in enumerate(texts)}, fixed=dtype
        )
        keys = ft.Tensor(np.arange(5))
        encoded = ops.label_encoder(keys, keys_int64s=range(5), values_floats=floats, fixed=dtype)
    assert_rounds_from(cast, [[Fraction(text) for text in texts]], conversion)
    assert_rounds_from(encoded, floats, conversion)


def test_integers_need_not_fit_the_format_before_they_are_scaled():
    assert ops.scaler(ft.Tensor([10**9]), scale=[2.0**-20]).item() == Fraction(10**9, 2**20)


@pytest.mark.parametrize("dtype", FORMATS)
def test_float_keys_match_the_inputs_that_equal_them(dtype):
    x = ft.Tensor([0.1, math.nan, math.inf, 7, 2], dtype)
    keys = [0.1, math.nan, 1e300, 7, 7]
    assert ops.label_encoder(x, keys_floats=keys, values_int64s=range(5)).tolist() == [
        0,
        1,
        -1,
        4,
        -1,
    ]


def test_refusals():
    x = ft.Tensor([[1, 2]], ft.FP16x16)
    with pytest.raises(ValueError, match="2 is in no category"):
        ops.one_hot_encoder(x, cats_int64s=[1], zeros=0)
    with pytest.raises(TypeError, match="cannot match FP16x16"):
        ops.label_encoder(x, keys_strings=["a"], values_int64s=[1])
    with pytest.raises(IndexError, match="no feature 2"):
        ops.array_feature_extractor(x, [2])
    with pytest.raises(ValueError, match="give one imputed value, or 2"):
        ops.imputer(x, imputed_value_int64s=[1])
    with pytest.raises(ValueError, match="cannot name 2 columns"):
        ops.zip_map(x, classlabels_int64s=[1])
