"""Plans what a GPU does in another way than a CPU: products, and functions with no formula."""

from collections.abc import Mapping

from fixtensor.engine.gpu import products
from fixtensor.engine.gpu.builder import LaunchBuilder
from fixtensor.engine.gpu.products import Factor, Weights
from fixtensor.engine.planner import WIDEST_FUNCTION, Planner, listed
from fixtensor.engine.products.planning import depthwise_convolution
from fixtensor.engine.speculation import Speculation
from fixtensor.engine.tape.buffers import Bounded, Buffer
from fixtensor.engine.tape.builder import padded_shape
from fixtensor.engine.tape.exits import NoKernelError
from fixtensor.fixedpoint.functions.correct_rounding import LongAttempt
from fixtensor.fixedpoint.program import steps
from fixtensor.fixedpoint.program.steps import Program, Step, Variable
from fixtensor.fixedpoint.shapes import DType
from fixtensor.fixedpoint.sizes.expressions import Extents
from fixtensor.fixedpoint.window import Window


class GpuPlanner(Planner):
    builder: LaunchBuilder

    def __init__(
        self, program: Program, speculation: Speculation, raw: Mapping[Variable, DType]
    ) -> None:
        super().__init__(LaunchBuilder(), program, speculation, raw)

    def _with_kernels(self, step: Step) -> Bounded | None:
        if isinstance(step.operation, steps.Function) and 0 not in step.output.shape:
            return self._attempted(step, step.operation)
        return super()._with_kernels(step)

    def _attempted(self, step: Step, function: steps.Function) -> Bounded | None:
        """Speculate that one long attempt settles every result. Else the CPU takes the step."""
        kind, output = ("function", function.name), step.output
        is_hard = kind in self._speculation.failures or output.high >> WIDEST_FUNCTION
        if is_hard or not function.definition:
            return None
        attempt = LongAttempt(function.definition, function.frac_bits, function.rounding)
        argument = self.bounded(step.inputs[0])
        try:
            (results,) = self.builder.elementwise(listed(attempt), [argument], output.shape, kind)
        except NoKernelError:
            return None
        return Bounded(results.view, max(results.low, output.low), min(results.high, output.high))

    def _product(self, step: Step, contract: steps.Contract) -> Bounded:
        (left, right), shape = step.variables, step.output.shape
        a = self.bounded(left)
        if len(right.shape) == 2 and right in self.constants:
            rows, weights = self._as_factor(left, a, 0, -1), Weights(self.constants[right], (0,))
            sums = products.weighted_product(self.builder, rows, weights)
            return self.builder.reshaped(sums, shape)
        b = self.bounded(right)
        b = b.at(b.view.sliced((..., None))) if len(right.shape) == 1 else b
        stacks: Extents = shape[: len(shape) - (len(left.shape) > 1) - (len(right.shape) > 1)]
        a = a.at(a.view.broadcast((*stacks, *a.view.with_rank(2).shape[-2:])))
        # Matrices of `a` that share one of `b` are taken as one.
        if (repeats := contract.groups) > 1:
            *outer, (_, apart), down, across = a.view.axes
            stacks = *stacks[:-1], b.shape[-3]
            shared = (stacks[-1], repeats * apart), (repeats, apart)
            a = a.at(a.view.viewed([*outer, *shared, down, across]))
        elif all(size == 1 for size in b.shape[:-2]):
            stacks, b = (), b.at(b.view.viewed(b.view.axes[-2:]))
        b = b.at(b.view.broadcast((*stacks, *b.shape[-2:])))
        factors = (self._as_factor(*pair, len(stacks), -1) for pair in ((left, a), (right, b)))
        return self.builder.reshaped(products.matrix_product(self.builder, *factors), shape)

    def _convolution(self, step: Step, contract: steps.Contract, window: Window) -> Bounded | None:
        """A product of patches and filters. Channels lie innermost, so a patch has long rows."""
        (images, filters), groups = step.variables, contract.groups
        x, (batch, count, *outputs) = self.bounded(images), step.output.shape
        if 1 < groups == x.shape[1] == count and (
            sums := depthwise_convolution(self.builder, x, self.bounded(filters), window)
        ):
            return sums
        spatial, channels = len(outputs), filters.shape[1]
        x = self.builder.once(_with_channels_innermost, x, window.pads)
        (first, (_, across), *rest) = (taps := x.view.taps(window)).axes
        by_group = [(groups, channels * across), first, *rest[spatial:], *rest[:spatial]]
        patches = x.at(taps.viewed([*by_group, (channels, across)]))
        tap_axes = range(2, 2 + spatial)
        rows = self._as_factor(images, patches, 1, 2 + spatial)
        if groups == 1 and filters in self.constants:
            weights = Weights(self.constants[filters], (*tap_axes, 1))
            sums = products.weighted_product(self.builder, rows, weights)
        else:
            w = self.bounded(filters)
            (_, down), channel, *kernel = w.view.axes
            each = count // groups
            w = w.at(w.view.viewed([(groups, each * down), *kernel, channel, (each, down)]))
            columns = self._as_factor(filters, w, 1, -1)
            sums = products.matrix_product(self.builder, rows, columns)
        sums = self.builder.reshaped(sums, (groups, batch, *outputs, count // groups))
        sums = sums.at(sums.view.transposed((1, 0, spatial + 2, *tap_axes)))
        return self.builder.reshaped(sums, step.output.shape)

    def _as_factor(self, variable: Variable, x: Bounded, rows: int, columns: int) -> Factor:
        """Given the first axis of each."""
        bits = self._speculation.factor_bits(variable, x.largest.bit_length())
        return Factor(x, rows, columns % len(x.shape), bits)


def _with_channels_innermost(
    builder: LaunchBuilder, x: Bounded, pads: tuple[tuple[int, int], ...]
) -> Bounded:
    """Pad images, or copy them if their channels lie apart."""
    if x.shape[1] == 1 or x.view.order[-1] == 1:
        return builder.padded(x, pads)
    order = (0, *range(2, len(x.shape)), 1)
    whole = Buffer(padded_shape(x.shape, pads), x.view.storage, order).whole
    builder.write_in_turn([x], builder.inside_borders([whole], pads, 0)[0], 0, 0)
    return Bounded(whole, min(x.low, 0), max(x.high, 0))
