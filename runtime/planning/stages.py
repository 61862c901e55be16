"""A graph as programs, with an opaque step between one and the next.

What an opaque step returns is known only once it has run, so the program after it is recorded
then. Most networks have no such step, and are one program.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence

from fixtensor.fixedpoint.errors import FixtensorError
from fixtensor.fixedpoint.execution.executable import Executable, History
from fixtensor.fixedpoint.integers.recording import Recorder
from fixtensor.fixedpoint.limits import current_limits
from fixtensor.fixedpoint.program.text import program_text
from fixtensor.runtime.planning.planned_node import PlannedNode, Value, Values, run_nodes
from fixtensor.runtime.planning.recording import Form, form_of, is_symbolic, recorded
from fixtensor.tensor.operands import element, integers
from fixtensor.tensor.tensor import wrap

# A recording costs about what a small run does, and serves one set of shapes. Past the first few,
# shapes must recur to earn one.
_RECORDED_AT_FIRST_SIGHT, _STAGES_KEPT, _SIGHTINGS_KEPT = 4, 64, 1024
_MOST_DIRECT_WEIGHTS = 2**26  # nodes that run directly keep their weights again, in float64


class Stage:
    """The program of the nodes from `start` on, up to the first opaque one."""

    def __init__(
        self,
        nodes: Sequence[PlannedNode],
        start: int,
        forms: Mapping[Hashable, Form | None],
        constants: Mapping[Hashable, Value],
        history: History,
        repeats: int,
    ) -> None:
        recorder = Recorder()
        given = {key: form.symbolic(recorder, str(key)) for key, form in forms.items() if form}
        known = {**constants, **given}
        self.end = start
        for node in nodes[start:]:
            if not all(key in known for key in node.sources):
                break
            if (results := recorded(recorder, node, [known[key] for key in node.sources])) is None:
                break
            _name_results(recorder, node, results)
            node.keep(results, known)
            self.end += 1
        self._nodes = nodes[start : self.end]
        self.opaque = nodes[self.end] if self.end < len(nodes) else None

        made = {key: known[key] for node in self._nodes for key in node.targets if key in known}
        outputs = {key: value for key, value in made.items() if is_symbolic(value)}
        self.program = recorder.program(map(integers, outputs.values()))
        keys = {recorder.variable_of(integers(tensor)): key for key, tensor in given.items()}
        self._reads = [keys[variable] for variable in self.program.inputs]
        self.writes = [(key, element(tensor)) for key, tensor in outputs.items()]
        self._folded = {key: value for key, value in made.items() if key not in outputs}
        freed = {name for node in self._nodes for name in node.frees}
        self._frees = [key for key in forms if key in freed]
        self._executable = Executable(self.program, history, repeats)

        # What the next stage may rely on, whichever run it is recorded in.
        self.constants = {key: value for key, value in known.items() if not is_symbolic(value)}
        self.forms = {key: form for key, form in forms.items() if key not in freed}
        self.forms.update((key, form_of(tensor)) for key, tensor in outputs.items())

    def __str__(self) -> str:
        lines = [program_text(self.program)] if self._nodes else []
        return "\n".join([*lines, f"{self.opaque.node} is opaque"] if self.opaque else lines)

    def run(self, values: Values) -> bool:
        """False if a check has failed, which leaves `values` as they were."""
        try:
            results = self._executable.run([integers(values[key]) for key in self._reads])
        except FixtensorError:
            return False
        for key in self._frees:
            del values[key]
        values.update(self._folded)
        for (key, kind), result in zip(self.writes, results, strict=True):
            values[key] = wrap(kind, result)
        return True


def _name_results(recorder: Recorder, node: PlannedNode, results: Sequence[Value]) -> None:
    for name, result in zip(node.node.outputs, results, strict=False):
        if is_symbolic(result):
            variable = recorder.variable_of(integers(result))
            if variable.node == str(node.node):  # and not an input that it passes on
                variable.name = name


class Stages:
    """Records and keeps a graph's stages. Threads may share it: a race only records twice.

    `repeats` is how often each set of shapes is known to come.
    """

    def __init__(
        self,
        nodes: Sequence[PlannedNode],
        constants: Values,
        history: History | None = None,
        repeats: int = 1,
    ) -> None:
        self.nodes, self._constants = nodes, constants
        self._kept: defaultdict[int, dict[Hashable, Stage]] = defaultdict(dict)
        # The latest first stage of shapes that are new. A heap of such would slow the collector.
        self._passing: dict[Hashable, Stage] = {}
        self._seen: set[int] = set()
        self._history, self._repeats = history or History(), repeats

    def run(
        self, inputs: Mapping[str, Value], watch: Callable[[Stage], object] | None = None
    ) -> Values:
        """All values that are left at the end. `watch` is shown every stage, so none is skipped."""
        values = self._constants.copy()
        values.update(inputs.items())
        news: Sequence[Hashable] = tuple(inputs)
        stage, start = None, 0
        while True:
            if (stage := self._stage(stage, start, news, values, watch is not None)) is None:
                break
            if watch:
                watch(stage)
            if not stage.run(values):  # the operator words the error, or a later one discards it
                break
            if stage.opaque is None:
                return values
            run_nodes([stage.opaque], values)
            if (start := stage.end + 1) == len(self.nodes):
                return values
            news = tuple(key for key in stage.opaque.targets if key in values)
        run_nodes(self.nodes[start:], values)
        return values

    def _stage(
        self,
        previous: Stage | None,
        start: int,
        news: Sequence[Hashable],
        values: Values,
        is_required: bool,
    ) -> Stage | None:
        """The stage for the values that are new since the previous one, unless it would not pay."""
        forms = [form_of(values[key]) for key in news]
        kept, key = self._kept[start], (previous, current_limits().elements, news, *forms)
        if stage := kept.get(key) or self._passing.get(key):
            return stage
        is_sure = is_required or self._repeats > 1 or self._history.weights > _MOST_DIRECT_WEIGHTS
        if len(kept) >= _RECORDED_AT_FIRST_SIGHT and not self._recurs(key):
            if not is_sure:
                return None
            if previous is None:
                kept = self._passing = {}
        if len(kept) >= _STAGES_KEPT:
            kept.clear()
        earlier = previous.forms if previous else {}
        known = {key: form for key, form in earlier.items() if key in values}
        known.update(zip(news, forms, strict=True))
        constants = previous.constants if previous else self._constants
        stage = kept[key] = Stage(self.nodes, start, known, constants, self._history, self._repeats)
        return stage

    def _recurs(self, key: Hashable) -> bool:
        if hash(key) in self._seen:
            return True
        if len(self._seen) >= _SIGHTINGS_KEPT:
            self._seen.clear()
        self._seen.add(hash(key))
        return False
