"""Loads, plans and runs ONNX models."""
