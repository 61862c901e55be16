"""Operators that pick, place or order elements."""
