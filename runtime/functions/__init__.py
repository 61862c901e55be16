"""Records a Python function on tensors as a model.

`recording` runs it on placeholders, and collects its calls of operators. `methods` says which
operators a tensor's methods are, and `writing` makes a node of each call.
"""

from fixtensor.runtime.functions.recording import record

__all__ = ["record"]
