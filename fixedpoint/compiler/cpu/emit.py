"""Turns a formula into an LLVM loop over arrays.

LLVM has integers of every width, so one emitter serves 32-bit mantissas, which it vectorises, and
512-bit intermediates alike.
"""

from collections.abc import Sequence

from llvmlite import ir

from fixtensor.fixedpoint.compiler.cpu.launch import Access
from fixtensor.fixedpoint.compiler.formula import Formula
from fixtensor.fixedpoint.compiler.llvm import POINTER, WORD, Builder, Value
from fixtensor.fixedpoint.shapes import DType


def emit(name: str, formula: Formula, accesses: Sequence[Access]) -> str:
    """Return the LLVM assembly of a kernel, to be called as launch.py describes."""
    code = Builder.for_kernel(name, len(accesses) + len(formula.tables))
    row = _emit_row(code.module, formula, accesses)
    layout, report, *objects = code.function.args

    def field(index: Value) -> Value:
        return code.load(code.offset(layout, code.mul(index, WORD(8))), typ=WORD)

    data = [code.data_of(array) for array in objects]
    count = len(accesses)
    planes, rows, length, *strides = (field(WORD(index)) for index in range(3 + 2 * count))
    with code.loop(planes) as plane:
        first = code.mul(plane, WORD(count))
        offsets = [field(code.add(first, WORD(3 + 2 * count + i))) for i in range(count)]
        with code.loop(rows) as index:
            starts = [
                code.offset(data[i], code.add(offsets[i], code.mul(index, strides[count + i])))
                for i in range(count)
            ]
            code.call(row, [length, *strides[:count], report, *starts, *data[count:]])
    code.ret_void()
    return str(code.module)


def _emit_row(module: Value, formula: Formula, accesses: Sequence[Access]) -> Value:
    """The innermost loop, in a function of its own so that its pointers can be `noalias`."""
    count = len(accesses)
    parameters = [WORD] * (1 + count) + [POINTER] * (1 + count + len(formula.tables))
    row = ir.Function(module, ir.FunctionType(ir.VoidType(), parameters), "row")
    row.linkage = "internal"
    row.attributes.add("noinline")
    length, *strides = row.args[: 1 + count]
    report, *pointers = row.args[1 + count :]
    for pointer in (report, *pointers):
        pointer.add_attribute("noalias")
    code = Builder(row.append_basic_block())

    watched = [position for position, _ in formula.outputs]
    watched += [] if formula.fault is None else [formula.fault]
    kinds = [ir.IntType(formula.instructions[position].width) for position in watched]
    magnitudes = [code.alloca(kind) for kind in kinds]
    for kind, magnitude in zip(kinds, magnitudes, strict=True):
        code.store(kind(0), magnitude)

    with code.loop(length) as index:

        def address(operand: int, storage: DType) -> Value:
            known = {"dense": WORD(storage.itemsize), "repeated": WORD(0)}
            stride = known.get(accesses[operand], strides[operand])
            return code.offset(pointers[operand], code.mul(index, stride))

        values: list[Value] = []
        for step in formula.instructions:
            args = [values[arg] for arg in step.args]
            if step.op == "input":
                operand, storage, is_small = step.detail
                value = code.read(address(operand, storage), storage, step.width, is_small)
            elif step.op == "lookup":
                table, storage, size = step.detail
                value = code.look_up(pointers[count + table], storage, size, args[0], step.width)
            else:
                value = code.compute(step, args)
            values.append(code.resize(value, step.width))
        for operand, (position, storage) in enumerate(
            formula.outputs, count - len(formula.outputs)
        ):
            code.write(values[position], address(operand, storage), storage)
        for position, magnitude in zip(watched, magnitudes, strict=True):
            code.store(code.or_(code.load(magnitude), code.magnitude(values[position])), magnitude)

    for number, magnitude in enumerate(magnitudes):
        slot = code.offset(report, WORD(8 * number))
        bits = code.resize(code.bit_length(code.load(magnitude)), 64)
        code.store(code.extreme(">", bits, code.load(slot, typ=WORD)), slot)
    code.ret_void()
    return row
