"""Every named operator, as a function on tensors with ONNX's attributes as keywords."""

import fixtensor.ops.nn.fused
import fixtensor.ops.numpy_domain
import fixtensor.ops.variants.circomlib
import fixtensor.ops.variants.ezkl
import fixtensor.ops.variants.gemm
import fixtensor.ops.variants.orion
import fixtensor.ops.vendors  # noqa: F401 (these only register themselves)
from fixtensor.ops.control.flow import *
from fixtensor.ops.control.sequences import *
from fixtensor.ops.indexing.gather import *
from fixtensor.ops.indexing.scatter import *
from fixtensor.ops.indexing.sorting import *
from fixtensor.ops.layout.casts import *
from fixtensor.ops.layout.constants import *
from fixtensor.ops.layout.joining import *
from fixtensor.ops.layout.padding import *
from fixtensor.ops.layout.shapes import *
from fixtensor.ops.linalg.einsum import *
from fixtensor.ops.linalg.matmul import *
from fixtensor.ops.ml.labels import *
from fixtensor.ops.ml.linear_models import *
from fixtensor.ops.ml.maps import *
from fixtensor.ops.ml.ngrams import *
from fixtensor.ops.ml.preprocessing import *
from fixtensor.ops.ml.svm import *
from fixtensor.ops.ml.trees import *
from fixtensor.ops.nn.activations import *
from fixtensor.ops.nn.attention import *
from fixtensor.ops.nn.convolution import *
from fixtensor.ops.nn.flex_attention import *
from fixtensor.ops.nn.linear_attention import *
from fixtensor.ops.nn.losses import *
from fixtensor.ops.nn.normalization import *
from fixtensor.ops.nn.pooling import *
from fixtensor.ops.nn.recurrent import *
from fixtensor.ops.nn.softmax import *
from fixtensor.ops.numeric.arithmetic import *
from fixtensor.ops.numeric.bitwise import *
from fixtensor.ops.numeric.complex_parts import *
from fixtensor.ops.numeric.elementary import *
from fixtensor.ops.numeric.logic import *
from fixtensor.ops.numeric.random_numbers import *
from fixtensor.ops.numeric.reductions import *
from fixtensor.ops.numeric.signals import *
from fixtensor.ops.quantized.arithmetic import *
from fixtensor.ops.quantized.gguf import *
from fixtensor.ops.quantized.linear import *
from fixtensor.ops.quantized.packing import *
from fixtensor.ops.vision.detection import *
from fixtensor.ops.vision.grid_sample import *
from fixtensor.ops.vision.resize import *

# Each family lists its own public functions; the other names here are modules.
__all__ = sorted(name for name, value in vars().items() if callable(value))
