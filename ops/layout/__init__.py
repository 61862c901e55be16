"""Operators that make tensors, or change their shape or type."""
