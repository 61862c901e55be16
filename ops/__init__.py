"""Every named operator, as a function on tensors with ONNX's attributes as keywords."""

import fixtensor.ops.variants.dense
import fixtensor.ops.variants.orion  # noqa: F401 (these two only register themselves)
from fixtensor.ops.activations import *
from fixtensor.ops.algebra import *
from fixtensor.ops.attentions import *
from fixtensor.ops.basic import *
from fixtensor.ops.bitwise import *
from fixtensor.ops.casts import *
from fixtensor.ops.complex_parts import *
from fixtensor.ops.constants import *
from fixtensor.ops.control import *
from fixtensor.ops.convolutions import *
from fixtensor.ops.dense import *
from fixtensor.ops.detection import *
from fixtensor.ops.elementary import *
from fixtensor.ops.flexible_attention import *
from fixtensor.ops.indexing import *
from fixtensor.ops.joining import *
from fixtensor.ops.logic import *
from fixtensor.ops.losses import *
from fixtensor.ops.ml.labels import *
from fixtensor.ops.ml.linear_models import *
from fixtensor.ops.ml.maps import *
from fixtensor.ops.ml.preprocessing import *
from fixtensor.ops.ml.svm import *
from fixtensor.ops.ml.trees import *
from fixtensor.ops.normalizations import *
from fixtensor.ops.packed_weights import *
from fixtensor.ops.packing import *
from fixtensor.ops.padding import *
from fixtensor.ops.pooling import *
from fixtensor.ops.quantization import *
from fixtensor.ops.quantized_arithmetic import *
from fixtensor.ops.random_numbers import *
from fixtensor.ops.recurrent import *
from fixtensor.ops.recurrent_attention import *
from fixtensor.ops.reductions import *
from fixtensor.ops.resizing import *
from fixtensor.ops.sampling import *
from fixtensor.ops.scattering import *
from fixtensor.ops.sequences import *
from fixtensor.ops.shapes import *
from fixtensor.ops.signals import *
from fixtensor.ops.softmaxes import *
from fixtensor.ops.sorting import *

# Each family lists its own public functions; the other names here are modules.
__all__ = sorted(name for name, value in vars().items() if callable(value))
