"""Seeded suites of cases for single operators."""
