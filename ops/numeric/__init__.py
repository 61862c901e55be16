"""Elementwise arithmetic and logic, reductions, signals and random numbers."""
