"""The operators of the ai.onnx.ml domain."""
