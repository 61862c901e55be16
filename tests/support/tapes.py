"""Recording a function of integer arrays, and running it as a tape."""

from fixtensor.fixedpoint.execution.guesses import Guesses
from fixtensor.fixedpoint.execution.lowering import Lowered
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.recording import Recorder
from fixtensor.fixedpoint.native.tasks import PythonTask
from fixtensor.fixedpoint.program.steps import Variable


class NoGuesses(Guesses):
    def interval(self, kind, variable, low, high):
        return low, high

    def factor_interval(self, variable, low, high):
        return low, high


def recorded(function, *shapes, bits):
    recorder, limit = Recorder(), (1 << bits) - 1
    results = function(*(recorder.input(Variable(shape, -limit, limit)) for shape in shapes))
    return recorder.program(results if isinstance(results, tuple) else [results])


def on_tape(function, *arrays, bits, is_native=True):
    """The function's one result, as Python integers."""
    program = recorded(function, *(array.shape for array in arrays), bits=bits)
    lowered = Lowered(program, NoGuesses())
    tasks = [getattr(entry, "task", None) for entry in lowered.tape._script]
    assert is_native is None or is_native != any(isinstance(x, PythonTask) for x in tasks)
    (result,) = lowered.run([Integers.of(array) for array in arrays])
    assert Integers.measured(result.array).bits <= result.bits
    return result.objects()
