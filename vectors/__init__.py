"""Test vectors: their format, exporters and checks."""
