"""From an ONNX file to a Graph.

`hub` fetches a model by its name, `folders` finds its files, and `encoder_decoder` joins two.
`model_file` reads a file and its `weight_files` into a `stored_model`, with `wire` to keep the
weights from protobuf. `inlining` expands its functions, `schemas` and `coverage` check its nodes,
and `from_onnx` converts it.
"""
