"""Resampling images, and detecting objects."""
