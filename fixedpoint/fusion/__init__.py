"""Runs integer formulas over arrays in one pass, as wide as their bounds require."""
