"""The generic tensor and the element types that it holds."""
