"""Recording a function of integer arrays, and running it as a compiled plan."""

from fixtensor.engine.plan import Plan
from fixtensor.engine.rewrites import rewritten
from fixtensor.engine.speculation import Speculation
from fixtensor.engine.tape.tape import _PythonStep
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.program import interpreter
from fixtensor.fixedpoint.program.recording import Recorder
from fixtensor.fixedpoint.program.steps import Variable


class NoSpeculation(Speculation):
    def interval(self, kind, variable, low, high):
        return low, high

    def factor_interval(self, variable, low, high):
        return low, high


def recorded(function, *shapes, bits, open_axes=()):
    """A run's sizes are those of all the shapes in turn, and `open_axes` are positions in them."""
    recorder, limit = Recorder(), (1 << bits) - 1
    positions = iter(range(sum(map(len, shapes))))
    shapes = [
        tuple(recorder.scope.size(n, next(positions) in open_axes) for n in x) for x in shapes
    ]
    results = function(*(recorder.input(Variable(shape, -limit, limit)) for shape in shapes))
    return recorder.program(results if isinstance(results, tuple) else [results])


def sizes_of(inputs):
    return tuple(size for values in inputs for size in values.shape)


def planned(program):
    return Plan(rewritten(program), NoSpeculation(), {})


def run_planned(program, inputs):
    return planned(program).run(inputs, sizes_of(inputs))


def calls_python(plan):
    return any(isinstance(step, _PythonStep) for step in plan.tape._steps)


def interpret(program, inputs):
    """Run the interpreter, and check what the program says of each variable."""

    def check(variable, values):
        assert values.shape == variable.shape, "false shape"
        assert not ((values < variable.low) | (values > variable.high)).bits, "false interval"

    return interpreter.interpret(program, inputs, check)


def on_tape(function, *arrays, bits, is_native=True):
    """The function's one result, as Python integers."""
    plan = planned(recorded(function, *(array.shape for array in arrays), bits=bits))
    assert is_native is None or is_native != calls_python(plan)
    (result,) = plan.run([Integers.of(array) for array in arrays], sizes_of(arrays))
    assert Integers.measured(result.array).bits <= result.bits
    return result.objects()
