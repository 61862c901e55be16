"""Turns a formula into an LLVM loop over arrays.

LLVM has integers of every width, so one emitter serves 32-bit mantissas, which it vectorises, and
512-bit intermediates alike.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from llvmlite import ir

from fixtensor.fixedpoint.compiler.cpu.launch import Access
from fixtensor.fixedpoint.compiler.formula import Formula
from fixtensor.fixedpoint.compiler.llvm import POINTER, WORD, Builder, Value
from fixtensor.fixedpoint.shapes import DType

SHORT_ROW_LANES = 16


def emit(name: str, formula: Formula, accesses: Sequence[Access], is_tiled: bool) -> str:
    """Return the LLVM assembly of a kernel, to be called as launch.py describes.

    One for tiles is made for short rows, and reports only its fault.
    """
    count = len(accesses)
    code = Builder.for_kernel(name, count + len(formula.tables))
    if is_tiled:
        code.allow_wide_vectors()
    row = _emit_row(code.module, formula, accesses, is_tiled)
    report, tables = code.function.args[1], code.arrays(count + len(formula.tables))[count:]
    with each_row(code, count) as (length, strides, starts):
        code.call(row, [length, *strides, report, *starts, *tables])
    code.ret_void()
    return str(code.module)


@contextmanager
def each_row(code: Builder, count: int) -> Iterator[tuple[Value, list[Value], list[Value]]]:
    """Walk a layout. Yields a row's length, and each operand's stride and first address in it."""
    layout, data = code.function.args[0], code.arrays(count)
    planes, rows, length, *strides = code.fields(3 + 2 * count)
    with code.loop(planes) as plane:
        first = code.mul(plane, WORD(count))
        offsets = [
            code.word(layout, code.add(first, WORD(3 + 2 * count + i))) for i in range(count)
        ]
        with code.loop(rows) as index:
            starts = [
                code.offset(data[i], code.add(offsets[i], code.mul(index, strides[count + i])))
                for i in range(count)
            ]
            yield length, strides[:count], starts


def _emit_row(module: Value, formula: Formula, accesses: Sequence[Access], is_tiled: bool) -> Value:
    """The innermost loop, in a function of its own so that its pointers can be `noalias`."""
    count = len(accesses)
    parameters = [WORD] * (1 + count) + [POINTER] * (1 + count + len(formula.tables))
    row = ir.Function(module, ir.FunctionType(ir.VoidType(), parameters), "row")
    row.linkage = "internal"
    row.attributes.add("alwaysinline" if is_tiled else "noinline")
    length, *strides = row.args[: 1 + count]
    report, *pointers = row.args[1 + count :]
    for pointer in (report, *pointers):
        pointer.add_attribute("noalias")
    code = Builder(row.append_basic_block())

    watched = [] if is_tiled else [position for position, _ in formula.outputs]
    watched += [] if formula.fault is None else [formula.fault]
    kinds = [ir.IntType(1 if is_tiled else formula.instructions[i].width) for i in watched]
    magnitudes = [code.alloca(kind) for kind in kinds]
    for kind, magnitude in zip(kinds, magnitudes, strict=True):
        code.store(kind(0), magnitude)

    with code.loop(length, SHORT_ROW_LANES if is_tiled else None) as index:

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
            elif step.op == "argument":
                table, storage, number = step.detail
                entry = code.offset(pointers[count + table], WORD(number * storage.itemsize))
                value = code.read(entry, storage, step.width, is_small=False)
            else:
                value = code.compute(step, args)
            values.append(code.resize(value, step.width))
        for operand, (position, storage) in enumerate(
            formula.outputs, count - len(formula.outputs)
        ):
            code.write(values[position], address(operand, storage), storage)
        for position, magnitude in zip(watched, magnitudes, strict=True):
            value = values[position]
            seen = (
                code.icmp_signed("!=", value, value.type(0)) if is_tiled else code.magnitude(value)
            )
            code.store(code.or_(code.load(magnitude), seen), magnitude)

    for number, magnitude in enumerate(magnitudes):
        slot = code.offset(report, WORD(8 * number))
        seen = code.load(magnitude)
        bits = code.zext(seen, WORD) if is_tiled else code.resize(code.bit_length(seen), 64)
        code.store(code.extreme(">", bits, code.load(slot, typ=WORD)), slot)
    code.ret_void()
    return row
