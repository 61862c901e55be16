"""Compares a fixed-point run with the float model."""
