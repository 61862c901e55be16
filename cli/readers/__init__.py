"""Readers of users' input files."""
