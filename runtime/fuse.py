"""Joins decomposed patterns into single operators."""

from fixtensor.runtime.graph import Graph


def fuse_patterns(graph: Graph) -> Graph:
    return graph
