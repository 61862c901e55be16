"""From an ONNX file to a Graph.

`model_file` reads the file and its `weight_files` into a `stored_model`, with `wire` to keep the
weights from protobuf. `inlining` expands its functions, `schemas` and `coverage` check its nodes,
and `from_onnx` converts it.
"""
