"""Whose rounding an error is: that of the weights, the inputs, the results, or the float model."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from fixtensor.fixedpoint.errors import UnsupportedError
from fixtensor.fixedpoint.mantissas.conversion import is_float
from fixtensor.fixedpoint.shapes import Array
from fixtensor.runtime.binding.feeds import converted_feeds
from fixtensor.runtime.graph import Graph
from fixtensor.runtime.report.measurements import ErrorSources, FormatReport
from fixtensor.runtime.report.reference import FloatModel, as_floats
from fixtensor.runtime.report.tally import Tally, flattened
from fixtensor.runtime.report.trial import short_weights
from fixtensor.runtime.running.bound_graph import BoundGraph

Feeds = Iterable[Mapping[str, Any]]

# Parts that exceed the whole by more than this have cancelled, as a tree's inputs and thresholds
# do when both are rounded, and so explain nothing.
_CANCELLING = 4


def error_sources(
    run: FormatReport, graph: Graph, floats: FloatModel, feeds: Feeds
) -> ErrorSources | None:
    """Goes from the float model to ours in three stages: round weights, then inputs, then results.

    `graph` is the one that the run had, and the arithmetic must be its own too.
    """
    assert run.formats is not None, "only a stored report lacks them"
    bound_graph = BoundGraph(graph, run.formats)
    rounded = floats.with_constants(dict(_rounded_weights(graph, bound_graph)))
    errors = np.zeros(3)
    for feed in feeds:
        inputs = converted_feeds(feed, bound_graph.inputs, bound_graph.formats)
        stages = floats.run(feed), rounded.run(feed), rounded.run(as_floats(inputs))
        pairs = zip((*stages[1:], bound_graph.run(inputs)), stages, strict=True)
        errors = np.maximum(errors, [_distance(*pair, graph) for pair in pairs])
    if errors.max() > _CANCELLING * (run.error or 0):
        return None
    return ErrorSources(run.dtype, run.fuse, *errors.tolist())


def float_spread(graph: Graph, floats: FloatModel, feeds: Feeds) -> float | None:
    """How far ONNX Runtime's outputs move when its optimisations are turned on."""
    try:
        optimised = floats.optimised()
        return max(_distance(optimised.run(feed), floats.run(feed), graph) for feed in feeds)
    except UnsupportedError:  # its optimiser fails on some models that it can run
        return None


def _rounded_weights(graph: Graph, bound_graph: BoundGraph) -> Iterator[tuple[str, Array]]:
    """Rounding only drops bits, so each still fits its float type. Masks stay as they were."""
    for name, tensor in bound_graph.constants.items():
        floats = graph.constants.get(name)
        if floats is not None and is_float(floats.dtype):
            values = tensor.numpy()
            yield name, np.where(np.isfinite(values), values, floats).astype(floats.dtype)
    for name, weights in short_weights(graph, bound_graph).items():
        units = np.asarray(weights.denominator * weights.divisor.objects(), np.float64)
        yield name, (weights.numerator.array / units).astype(graph.constants[name].dtype)


def _distance(these: Mapping[str, Any], those: Mapping[str, Any], graph: Graph) -> float:
    tally = Tally(limit=0)
    for output in graph.outputs:
        ours, theirs = flattened(these.get(output.name)), flattened(those.get(output.name))
        if ours is not None:
            tally.add(ours, theirs)
    return tally.error or 0.0
