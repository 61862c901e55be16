"""Loads, binds and runs ONNX models."""
