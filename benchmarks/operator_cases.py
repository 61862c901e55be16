"""A node for each operator that computes. With n = 1 it is small, and with n = 32 large.

Most take 2^10 n^2 elements. Those that do much with each take fewer.
"""

from typing import NamedTuple

import numpy as np

ML, MICROSOFT, QONNX = "ai.onnx.ml", "com.microsoft", "qonnx.custom_op.general"
# These only hold, count, rearrange, convert or look up values, or run other nodes. The results of
# RandomNormal and RandomUniform are known when a model loads.
NOT_TIMED = """Cast CastLike CastMap CategoryMapper CenterCropPad Concat ConcatFromSequence Constant
ConstantOfShape DictVectorizer Dropout Expand EyeLike FeatureVectorizer Flatten Identity If
LabelEncoder Loop Optional OptionalGetElement OptionalHasElement Pack RandomNormal
RandomUniform Range Reshape Scan Scatter
SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert SequenceLength SequenceMap
Shape Size Slice Split SplitToSequence Squeeze Tile Transpose Unpack Unsqueeze Upsample ZipMap"""

_rng = np.random.default_rng(0)


class Fed(NamedTuple):
    """An input of each run. Any other array is a constant."""

    array: np.ndarray


class Case(NamedTuple):
    op_type: str
    inputs: tuple
    attributes: dict
    domain: str
    outputs: int
    label: str


def case(op_type, *inputs, domain="", outputs=1, label="", **attributes):
    vendor = " (Microsoft's)" * (domain == MICROSOFT)
    return Case(op_type, inputs, attributes, domain, outputs, f"{op_type}{vendor} {label}".strip())


def normal(*shape, scale=1):
    return np.float32(_rng.standard_normal(shape) * scale)


def weights(*shape):
    return normal(*shape, scale=1 / 20)


def data(*shape):
    return Fed(normal(*shape))


def between(low, high, *shape):
    return np.float32(_rng.uniform(low, high, shape))


def whole(high, *shape, dtype=np.int64):
    return _rng.integers(0, high, shape).astype(dtype)


def codes(*shape):
    return whole(256, *shape, dtype=np.uint8)


def ints(*values):
    return np.int64(values)


STEP, ZERO = np.float32(0.02), np.uint8(128)
GRID, COARSE = (STEP, ZERO), (np.float32(0.5), ZERO)


def elementwise(n):
    shape = 32 * n, 32 * n
    x, y = data(*shape), data(*shape)
    positive, within_one = Fed(between(1, 8, *shape)), Fed(between(-0.99, 0.99, *shape))
    p, q = (Fed(whole(2, *shape, dtype=bool)) for _ in "pq")
    i, j = (Fed(whole(20, *shape, dtype=np.uint32)) for _ in "ij")
    by_inputs = [
        (
            [x],
            """Abs Asinh Atan Ceil Celu Cos Cosh Elu Erf Exp Expm1 Floor Gelu HardSigmoid HardSwish
            IsInf IsNaN LeakyRelu Mish Neg Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus
            Softsign Swish Tanh ThresholdedRelu""",
        ),
        ([positive], "Acosh Log Log1p Reciprocal Sqrt"),
        ([within_one], "Acos Asin Atanh Tan"),
        (
            [x, y],
            """Add Equal GeGLU Greater GreaterOrEqual Less LessOrEqual Max Mean Min Mul Sub Sum
            SwiGLU""",
        ),
        ([x, positive], "Div"),
        ([positive, within_one], "Pow"),
        ([x, weights(shape[1])], "PRelu"),
        ([x, np.float32(0), np.float32(6)], "Clip"),
        ([p], "Not"),
        ([p, q], "And Or Xor"),
        ([p, x, y], "Where"),
        ([i], "BitwiseNot"),
        ([i, j], "BitwiseAnd BitwiseOr BitwiseXor"),
    ]
    yield from (case(name, *inputs) for inputs, names in by_inputs for name in names.split())
    yield case("Mod", x, positive, fmod=1)
    yield case("BitShift", i, j, direction="LEFT")
    yield from (case(name, x, domain=MICROSOFT) for name in ("FastGelu", "Gelu", "QuickGelu"))
    yield case("BiasGelu", x, weights(shape[1]), domain=MICROSOFT)


def along_rows(n):
    x, row = data(32 * n, 32 * n), normal(32 * n)
    positive = Fed(between(0.98, 1.02, 32 * n, 32 * n))
    for name in ("L1", "L2", "LogSumExp", "Max", "Mean", "Min", "Sum", "SumSquare"):
        yield case(f"Reduce{name}", x, ints(1))
    yield case("ReduceLogSum", positive, ints(1))
    yield case("ReduceProd", Fed(positive.array.reshape(-1, 8)), ints(1))
    yield case("CumProd", Fed(positive.array.reshape(-1, 8)), np.int64(1))
    yield case("CumSum", x, np.int64(1))
    for name in [
        "ArgMax",
        "ArgMin",
        "Hardmax",
        "LogCumSumExp",
        "LogSoftmax",
        "LpNormalization",
        "Softmax",
    ]:
        yield case(name, x, axis=1)
    yield case("TopK", x, ints(5), outputs=2)
    yield case("LayerNormalization", x, row, row)
    yield case("RMSNormalization", x, row)
    yield case("SimplifiedLayerNormalization", x, row)
    tokens = [data(1, 32 * n, 32 * n) for _ in range(2)]
    yield case("SkipLayerNormalization", *tokens, row, row, domain=MICROSOFT)
    yield case("SkipSimplifiedLayerNormalization", *tokens, row, domain=MICROSOFT)
    labels = Fed(whole(32 * n, 32 * n))
    yield case("NegativeLogLikelihoodLoss", x, labels)
    yield case("SoftmaxCrossEntropyLoss", x, labels)


def indexing(n):
    size = 32 * n
    x, picks = data(size, size), Fed(np.argsort(normal(size, size)))
    yield case("Gather", normal(1000, size), Fed(whole(1000, size)))
    yield case("GatherElements", x, picks, axis=1)
    yield case("GatherND", x, Fed(whole(size, size, 1)))
    yield case("ScatterElements", x, picks, x, axis=1)
    yield case("ScatterND", x, Fed(picks.array[0, :, None]), x)
    yield case("TensorScatter", data(1, 4, size, 64), data(1, 4, 8, 64), Fed(ints(3)))
    yield case("OneHot", Fed(whole(size, size)), np.int64(size), np.float32([0, 1]))
    yield case("Compress", x, Fed(whole(2, size, dtype=bool)), axis=0)
    yield case("NonZero", Fed(whole(2, size, size, dtype=bool)))
    yield case("Unique", Fed(whole(1000, size * size // 16)))
    yield case("Trilu", x)
    yield case("Pad", x, ints(1, 1, 1, 1))
    yield case("ReverseSequence", data(size, 32, n), Fed(1 + whole(size, 32)))


def images(n):
    side, channels = 4 * n, 64
    x, by_channel = data(1, channels, side, side), normal(channels)
    window, same = {"kernel_shape": [3, 3], "strides": [2, 2]}, {"pads": [1] * 4}
    yield from (case(name, x, **window) for name in ("AveragePool", "LpPool", "MaxPool"))
    yield from (case(f"Global{name}Pool", x) for name in ("Average", "Lp", "Max"))
    yield case("BatchNormalization", x, *[by_channel] * 3, between(1, 2, channels))
    yield case("InstanceNormalization", x, by_channel, by_channel)
    yield case("GroupNormalization", x, by_channel, by_channel, num_groups=8)
    yield case("MeanVarianceNormalization", x)
    yield case("LRN", x, size=5)
    yield case("DepthToSpace", x, blocksize=2)
    yield case("SpaceToDepth", x, blocksize=2)
    yield case("Conv", x, weights(channels, channels, 3, 3), by_channel, **same)
    yield case("Conv", x, weights(channels, 16, 3, 3), group=4, label="in groups", **same)
    yield case("Conv", x, weights(channels, 1, 3, 3), group=channels, label="by channel", **same)
    yield case("FusedConv", x, weights(32, channels, 3, 3), activation="Relu", domain=MICROSOFT)
    small = data(1, channels, side // 2, side // 2)
    yield case("ConvTranspose", small, weights(channels, 32, 4, 4), strides=[2, 2], **same)
    offsets = data(1, 18, side // 2, side // 2)
    yield case("DeformConv", small, weights(32, channels, 3, 3), offsets, **same)
    yield case("CausalConvWithState", data(1, 256, 32 * n), weights(256, 1, 4), outputs=2)
    for mode in ("nearest", "linear", "cubic"):
        yield case("Resize", small, None, np.float32([1, 1, 2, 2]), mode=mode, label=mode)
    yield case("GridSample", small, Fed(between(-1, 1, 1, side // 2, side // 2, 2)))
    yield case("AffineGrid", data(8, 2, 3), ints(8, 3, side, side))
    yield case("Col2Im", data(1, 16 * 9, side * side), ints(side, side), ints(3, 3), **same)
    places = np.arange(small.array.size).reshape(small.array.shape) * 4
    yield case("MaxUnpool", small, Fed(places), kernel_shape=[2, 2], strides=[2, 2])
    corners = np.sort(between(0, side - 1, 2 * n, 2, 2), axis=1).reshape(-1, 4)
    yield case(
        "RoiAlign",
        x,
        Fed(corners),
        Fed(whole(1, 2 * n)),
        output_height=7,
        output_width=7,
        sampling_ratio=2,
    )
    yield case("MaxRoiPool", x, Fed(np.pad(corners, [(0, 0), (1, 0)])), pooled_shape=[2, 2])
    boxes = np.tile(between(0, 300, 1, 64 * n, 2), 2) + np.float32([0, 0, 40, 40])
    yield case("NonMaxSuppression", Fed(boxes), data(1, 4, 64 * n), ints(100), np.float32([0.5]))


def products(n):
    x, matrix = data(8 * n, 512), weights(512, 512)
    yield case("MatMul", x, matrix)
    yield case("MatMul", data(8, 8 * n, 64), data(8, 64, 8 * n), label="of two inputs")
    yield case("Gemm", x, matrix, normal(512), transB=1)
    yield case("Einsum", data(8, 8 * n, 64), data(8, 8 * n, 64), equation="hid,hjd->hij")
    yield case("GroupedMatMul", x, weights(4, 512, 128), Fed(whole(4, 8 * n, 2)))
    yield case("Det", data(32 * n, 4, 4))
    yield case("FusedMatMul", x, matrix, alpha=0.125, domain=MICROSOFT)
    yield case("FusedGemm", x, matrix, normal(512), activation="Relu", domain=MICROSOFT)
    yield case("CDist", x, normal(256, 512), metric="sqeuclidean", domain=MICROSOFT)


def sequences(n):
    length, heads, width = 8 * n, 8, 512
    for name, gates in [("RNN", 1), ("GRU", 3), ("LSTM", 4)]:
        matrices = [weights(1, gates * 128, 128) for _ in range(2)]
        yield case(name, data(4 * n, 8, 128), *matrices, weights(1, gates * 256), hidden_size=128)
    qkv, flat = [data(1, heads, length, 64) for _ in "qkv"], [data(1, length, width) for _ in "qkv"]
    yield case("Attention", *qkv)
    yield case("Attention", *qkv, is_causal=1, label="that is causal")
    yield case("FlexAttention", *qkv, domain="ai.onnx.preview")
    yield case(
        "LinearAttention",
        *flat,
        q_num_heads=heads,
        kv_num_heads=heads,
        update_rule="linear",
        outputs=2,
    )
    tables, positions = [between(-1, 1, length, 32) for _ in range(2)], Fed(np.arange(length)[None])
    yield case("RotaryEmbedding", qkv[0], *tables, positions)
    vendors = {"domain": MICROSOFT, "num_heads": heads}
    yield case("RotaryEmbedding", qkv[0], positions, *tables, domain=MICROSOFT)
    yield case("Attention", flat[0], weights(width, 3 * width), weights(3 * width), **vendors)
    yield case("MultiHeadAttention", *flat, **vendors)
    lengths = Fed(np.int32([length - 1])), Fed(np.array(length, np.int32))
    yield case(
        "GroupQueryAttention", *flat, None, None, *lengths, kv_num_heads=heads, outputs=3, **vendors
    )
    ids, row = Fed(whole(1000, 1, length, dtype=np.int32)), normal(width)
    embeddings = normal(1000, width), normal(length, width), None
    yield case(
        "EmbedLayerNormalization", ids, None, *embeddings, row, row, outputs=2, domain=MICROSOFT
    )
    yield case("DFT", data(4 * n, 512, 1), None, np.int64(1))
    yield case("STFT", data(1, 2048 * n, 1), np.int64(128), between(0, 1, 512))
    for name in ("Blackman", "Hamming", "Hann"):
        yield case(f"{name}Window", Fed(np.array(1024 * n)))
    yield case(
        "MelWeightMatrix",
        Fed(np.array(4 * n)),
        np.int64(64 * n),
        np.int64(16000),
        np.float32(0),
        np.float32(8000),
    )


def quantised(n):
    shape, vendors = (32 * n, 32 * n), {"domain": MICROSOFT}
    x, q, r = data(*shape), Fed(codes(*shape)), Fed(codes(*shape))
    for domain in ("", MICROSOFT):
        yield case("QuantizeLinear", x, *GRID, domain=domain)
        yield case("DequantizeLinear", q, *GRID, domain=domain)
    yield case("DynamicQuantizeLinear", x, outputs=3)
    for name in ("Add", "Mul"):
        yield case(f"QLinear{name}", q, *GRID, r, *GRID, *GRID, **vendors)
    for name in ("LeakyRelu", "Sigmoid"):
        yield case(f"QLinear{name}", q, *GRID, *GRID, **vendors)
    yield case("QLinearSoftmax", q, *GRID, np.float32(1 / 256), np.uint8(0), opset=13, **vendors)
    yield case("QLinearReduceMean", q, *GRID, *GRID, axes=[1], keepdims=1, **vendors)
    yield case(
        "QLinearWhere", Fed(whole(2, *shape, dtype=bool)), q, *GRID, r, *GRID, *COARSE, **vendors
    )
    yield case("QLinearConcat", *COARSE, q, *GRID, r, *GRID, axis=0, **vendors)
    image, filters = Fed(codes(1, 64, 2 * n + 2, 2 * n + 2)), codes(64, 64, 3, 3)
    yield case("QLinearAveragePool", image, *GRID, *GRID, kernel_shape=[2, 2], **vendors)
    yield case("QLinearGlobalAveragePool", image, *GRID, *GRID, **vendors)
    yield case("ConvInteger", image, filters, ZERO, ZERO)
    for domain in ("", MICROSOFT):
        yield case("QLinearConv", image, *GRID, filters, *GRID, *COARSE, domain=domain)
    rows, matrix, reals = Fed(codes(8 * n, 512)), codes(512, 512), data(8 * n, 512)
    yield case("MatMulInteger", rows, matrix, ZERO, ZERO)
    yield case("QLinearMatMul", rows, *GRID, matrix, *GRID, *COARSE)
    yield case("QGemm", rows, *GRID, matrix, *GRID, **vendors)
    yield case("MatMulIntegerToFloat", rows, matrix, STEP, STEP, ZERO, ZERO, **vendors)
    yield case("DynamicQuantizeMatMul", reals, matrix, *GRID, **vendors)
    blocks = codes(512, 16, 16), between(0.005, 0.01, 512, 16)
    yield case("MatMulNBits", reals, *blocks, K=512, N=512, bits=4, block_size=32, **vendors)
    table = codes(1000, 256), Fed(whole(1000, 32 * n)), between(0.005, 0.01, 1000, 16)
    yield case("GatherBlockQuantized", *table, block_size=32, **vendors)
    tokens, fine = Fed(codes(1, 8 * n, 512)), np.float32(0.001)
    projection = codes(512, 1536), weights(1536), STEP, fine, None, ZERO, ZERO
    yield case("QAttention", tokens, *projection, num_heads=8, **vendors)
    tables = codes(1000, 512), codes(8 * n, 512), None, codes(512), codes(512), None
    scaling = [STEP, STEP, None, STEP, STEP, ZERO, ZERO, None, ZERO, ZERO]
    ids = Fed(whole(1000, 1, 8 * n, dtype=np.int32))
    yield case("QEmbedLayerNormalization", ids, None, *tables, *scaling, outputs=2, **vendors)
    matrices, scaling = [codes(1, 128, 512) for _ in range(2)], [fine[None], ZERO[None]] * 2
    yield case(
        "DynamicQuantizeLSTM",
        data(4 * n, 8, 128),
        *matrices,
        *[None] * 5,
        *scaling,
        hidden_size=128,
        **vendors,
    )
    yield case(
        "DequantizePacked", Fed(codes(34 * 32 * n * n) % 32), format="gguf:q8_0", shape=shape
    )
    yield case("BipolarQuant", x, STEP, domain=QONNX)
    for name in ("IntQuant", "Quant"):
        yield case(name, x, STEP, np.float32(0), np.float32(8), signed=1, narrow=0, domain=QONNX)


def classical(n):
    x, features = data(32 * n * n, 32), normal(32).tolist()
    few = data(32 * n, 32)

    def ml(name, *inputs, **attributes):
        return case(name, *inputs, domain=ML, **attributes)

    yield ml("ArrayFeatureExtractor", x, whole(32, 16))
    yield ml("Binarizer", x)
    yield ml("Imputer", x, imputed_value_floats=features, replaced_value_float=0.0)
    yield ml("Normalizer", x, norm="L2")
    yield ml("Scaler", x, offset=features, scale=features)
    yield ml("OneHotEncoder", Fed(whole(32, 32 * n * n)), cats_int64s=range(32))
    yield ml("LinearRegressor", x, coefficients=features, intercepts=[1.0])
    classes = {"coefficients": normal(4 * 32).tolist(), "intercepts": features[:4]}
    yield ml(
        "LinearClassifier",
        x,
        classlabels_ints=range(4),
        post_transform="SOFTMAX",
        outputs=2,
        **classes,
    )
    kernel = {"kernel_type": "RBF", "kernel_params": [0.02, 0.0, 3.0], "rho": [0.1]}
    kernel |= {"support_vectors": normal(256 * 32).tolist(), "coefficients": normal(256).tolist()}
    yield ml("SVMRegressor", few, n_supports=256, **kernel)
    yield ml(
        "SVMClassifier",
        few,
        vectors_per_class=[128, 128],
        classlabels_ints=[0, 1],
        outputs=2,
        **kernel,
    )
    trees, size = 50, 127
    node = np.tile(np.arange(size), trees)
    is_leaf, tree = node >= size // 2, np.repeat(np.arange(trees), size)
    branches = {
        "nodes_treeids": tree,
        "nodes_nodeids": node,
        "nodes_featureids": whole(32, len(node)),
        "nodes_values": normal(len(node)),
        "nodes_modes": np.where(is_leaf, "LEAF", "BRANCH_LEQ"),
        "nodes_truenodeids": np.where(is_leaf, 0, 2 * node + 1),
        "nodes_falsenodeids": np.where(is_leaf, 0, 2 * node + 2),
    }

    def forest(kind, targets):
        leaves = {
            "treeids": tree[is_leaf],
            "nodeids": node[is_leaf],
            "ids": whole(targets, is_leaf.sum()),
        }
        leaves["weights"] = between(0, 1, is_leaf.sum())
        named = branches | {f"{kind}_{key}": values for key, values in leaves.items()}
        return {key: values.tolist() for key, values in named.items()}

    rows = data(256 * n, 32)
    yield ml("TreeEnsembleRegressor", rows, n_targets=1, **forest("target", 1))
    yield ml(
        "TreeEnsembleClassifier", rows, classlabels_int64s=range(3), outputs=2, **forest("class", 3)
    )
    children = {"true": 2 * np.arange(63) + 1, "false": 2 * np.arange(63) + 2}
    links = {f"nodes_{side}nodeids": (x % 63).tolist() for side, x in children.items()}
    links |= {f"nodes_{side}leafs": (1 * (x >= 63)).tolist() for side, x in children.items()}
    tests = {
        "nodes_featureids": whole(32, 63).tolist(),
        "nodes_splits": normal(63),
        "nodes_modes": np.zeros(63, np.uint8),
    }
    yield ml(
        "TreeEnsemble",
        rows,
        n_targets=1,
        tree_roots=[0],
        leaf_targetids=[0] * 63,
        leaf_weights=normal(63),
        **links,
        **tests,
    )
    grams = {
        "ngram_counts": [0, 50],
        "ngram_indexes": range(100),
        "pool_int64s": [*range(50), *range(100)],
    }
    lengths = {"min_gram_length": 1, "max_gram_length": 2, "max_skip_count": 0}
    yield case("TfIdfVectorizer", Fed(whole(100, 8 * n, 8 * n)), mode="TF", **grams, **lengths)


def random_numbers(n):
    shape = [16 * n, 16 * n]
    for name in ("RandomNormal", "RandomUniform"):
        yield case(f"{name}Like", data(*shape), seed=1.0)
    yield case("Bernoulli", Fed(between(0, 1, *shape)), seed=1.0)
    yield case("Multinomial", data(*shape), sample_size=4, seed=1.0)


def cases(n):
    families = elementwise, along_rows, indexing, images, products, sequences, quantised, classical
    return [each for family in (*families, random_numbers) for each in family(n)]
