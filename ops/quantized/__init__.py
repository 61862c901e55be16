"""Operators on quantised integers, and on weights that are packed into bytes."""
