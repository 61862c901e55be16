"""Every named operator, as a function on tensors with ONNX's attributes as keywords."""

import importlib
import pkgutil

__all__: list[str] = []

for _found in pkgutil.walk_packages(__path__, f"{__name__}."):
    _family = importlib.import_module(_found.name)
    for _name in getattr(_family, "__all__", ()):
        globals()[_name] = getattr(_family, _name)
        __all__.append(_name)
