"""The operators of our own domain: what tensors and NumPy's functions compute, and ONNX lacks.

They are operators so that a recorded function can name them. An input that is no tensor, such as a
number, a list or a float array, enters at its exact value.
"""

import fixtensor.ops.numpy_domain.elementwise
import fixtensor.ops.numpy_domain.exactly
import fixtensor.ops.numpy_domain.matrices
import fixtensor.ops.numpy_domain.order
import fixtensor.ops.numpy_domain.series  # noqa: F401 (these only register themselves)
