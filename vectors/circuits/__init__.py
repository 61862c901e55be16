"""Vectors for circuit tools: fields, named signals, widths, and each target's files."""
