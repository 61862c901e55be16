"""From an ONNX file to a Graph.

`model_file` reads the file, `inlining` expands its functions, `schemas` and `coverage` check its
nodes, and `from_onnx` converts it.
"""
