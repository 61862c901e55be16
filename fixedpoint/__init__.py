"""Formats, rounding, mantissa arrays and every numeric kernel."""
