"""Recomputing a folder, and putting the first mismatch into words."""
