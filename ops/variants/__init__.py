"""Operators as other tools compute them."""
