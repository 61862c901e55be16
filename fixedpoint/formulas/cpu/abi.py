"""How Python calls a kernel."""

# In NumPy's C ABI the data pointer follows the object header. Kernels read it there, since
# `array.ctypes.data` costs more than a small kernel does.
DATA_OFFSET = object.__basicsize__
FOR_PYTHON = "_on_objects"  # ends the name of the entry that does so
