"""Orion's own arithmetic, bit for bit."""
