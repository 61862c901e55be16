"""LLVM's instructions, as our kernels need them: signed integers of mixed widths, and loops."""

import keyword
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import binding, ir

from fixtensor.fixedpoint.formulas.cpu.abi import DATA_OFFSET, FOR_PYTHON
from fixtensor.fixedpoint.formulas.formula import MODULAR, Instruction
from fixtensor.fixedpoint.shapes import DType

Value = Any  # an llvmlite value; llvmlite has no type information

BYTE, WORD, _DOUBLE, POINTER = ir.IntType(8), ir.IntType(64), ir.DoubleType(), ir.PointerType()
_IS_X86 = binding.get_process_triple().startswith("x86_64")
_MODE, _MXCSR_ROUNDING, _TO_NEAREST = ir.IntType(32), 0x6000, 1  # the last as in C's FLT_ROUNDS
_MAGIC = 1.5 * 2**52
_MAGIC_PATTERN, _EXPONENT_BIAS = 0x4338000000000000, 1023


class Builder(ir.IRBuilder):  # type: ignore[misc]
    @classmethod
    def for_kernel(cls, name: str, array_count: int) -> "Builder":
        """Begin a kernel: a function of a layout, a report, and a list of its arrays' addresses.

        Python calls it through a second function, which takes the array objects themselves, and
        sets the thread's rounding of floats meanwhile.
        """
        module = ir.Module()
        kernel = ir.Function(module, ir.FunctionType(ir.VoidType(), [POINTER] * 3), name)
        kernel.attributes.add("noinline")
        signature = ir.FunctionType(ir.VoidType(), [POINTER] * (2 + array_count))
        entry = cls(ir.Function(module, signature, name + FOR_PYTHON).append_basic_block())
        layout, report, *arrays = entry.function.args
        addresses = entry.local_memory(8 * array_count)
        for position, array in enumerate(arrays):
            entry.store(entry.data_of(array), entry.offset(addresses, WORD(8 * position)))
        with entry.rounding_to_nearest():
            entry.call(kernel, [layout, report, addresses])
        entry.ret_void()
        return cls(kernel.append_basic_block())

    @contextmanager
    def rounding_to_nearest(self) -> Iterator[None]:
        """Have the block round floats as estimates assume, and then restore the thread's mode.

        Flushing does no harm: a kernel's float that is so small is about to be rounded to 0.
        """
        before = self._float_mode()
        wanted = self.and_(before, _MODE(~_MXCSR_ROUNDING)) if _IS_X86 else _MODE(_TO_NEAREST)
        with self.if_then(is_other := self.icmp_signed("!=", before, wanted), likely=False):
            self._set_float_mode(wanted)
        yield
        with self.if_then(is_other, likely=False):
            self._set_float_mode(before)

    def _float_mode(self) -> Value:
        """On x86, LLVM's own query reads the x87 unit's mode, which may differ from SSE's."""
        if not _IS_X86:
            return self.intrinsic("llvm.get.rounding", _MODE)
        self.intrinsic("llvm.x86.sse.stmxcsr", ir.VoidType(), cell := self._allocated(_MODE))
        return self.load(cell, typ=_MODE)

    def _set_float_mode(self, mode: Value) -> None:
        if _IS_X86:
            self.intrinsic("llvm.x86.sse.ldmxcsr", ir.VoidType(), self.variable(mode))
        else:
            self.intrinsic("llvm.set.rounding", ir.VoidType(), mode)

    def allow_wide_vectors(self) -> None:
        """Left to itself, LLVM splits vectors of 512 bits for most Intel processors."""
        set.add(self.function.attributes, '"min-legal-vector-width"="512"')

    def data_of(self, array: Value) -> Value:
        return self.load(self.offset(array, WORD(DATA_OFFSET)), typ=POINTER)

    def word(self, words: Value, position: Value | int, kind: Value = WORD) -> Value:
        index = WORD(position) if isinstance(position, int) else position
        return self.load(self.element(words, index, 8), typ=kind)

    def fields(self, count: int) -> list[Value]:
        """The first words of the kernel's layout."""
        return [self.word(self.function.args[0], position) for position in range(count)]

    def arrays(self, count: int) -> list[Value]:
        """Where the kernel's arrays begin."""
        return [self.word(self.function.args[2], position, POINTER) for position in range(count)]

    def local_memory(self, size: int) -> Value:
        memory = self._allocated(BYTE, max(size, 1))
        memory.align = 64
        return memory

    def variable(self, initial: Value) -> Value:
        """A cell that LLVM will keep in a register."""
        self.store(initial, cell := self._allocated(initial.type))
        return cell

    def _allocated(self, kind: Value, count: int | None = None) -> Value:
        """Once for the function, though this may be within a loop."""
        block = self.block
        self.position_at_start(self.function.entry_basic_block)
        memory = self.alloca(kind, count)
        memory.type = POINTER  # older llvmlite cannot parse its own pointer to a pointer
        self.position_at_end(block)
        return memory

    def prefetch(self, pointer: Value, ahead: int) -> None:
        """For reading, into the nearest cache. The address may lie outside any array."""
        address, flag = self.gep(pointer, [WORD(ahead)], source_etype=BYTE), ir.IntType(32)
        self.intrinsic("llvm.prefetch.p0", ir.VoidType(), address, flag(0), flag(3), flag(1))

    def splat(self, value: Value, lanes: int) -> Value:
        vector, places = ir.VectorType(value.type, lanes), ir.VectorType(ir.IntType(32), lanes)
        first = self.insert_element(vector(ir.Undefined), value, WORD(0))
        return self.shuffle_vector(first, first, places(None))

    def picked(self, a: Value, b: Value, places: Sequence[int]) -> Value:
        """Lanes of two vectors that lie end to end."""
        return self.shuffle_vector(a, b, ir.VectorType(ir.IntType(32), len(places))(list(places)))

    def intrinsic(self, name: str, result: Value, *args: Value) -> Value:
        signature = ir.FunctionType(result, [arg.type for arg in args])
        known = self.module.globals.get(name)
        return self.call(known or ir.Function(self.module, signature, name), args)

    @contextmanager
    def steps(self, start: Value, stop: Value, step: int = 1) -> Iterator[Value]:
        """Python's `for index in range(start, stop, step)`."""
        index = self.variable(start)
        with self.loop_while(lambda: self.icmp_signed("<", self.load(index), stop)):
            yield (current := self.load(index))
            self.store(self.add(current, WORD(step), flags=["nsw"]), index)

    @contextmanager
    def loop(self, count: Value, lanes: int | None = None) -> Iterator[Value]:
        """Repeat `count` times, which is at least once.

        `lanes` suits short loops: if LLVM vectorises, it takes one vector of that many at a time.
        """
        entry, body = self.block, self.append_basic_block()
        self.branch(body)
        self.position_at_end(body)
        index = self.phi(WORD)
        index.add_incoming(WORD(0), entry)
        yield index
        following, done = self.add(index, WORD(1)), self.append_basic_block()
        index.add_incoming(following, self.block)
        branch = self.cbranch(self.icmp_signed("<", following, count), body, done)
        if lanes:
            wishes = {"llvm.loop.vectorize.width": lanes, "llvm.loop.interleave.count": 1}
            hints = [self.module.add_metadata([k, ir.IntType(32)(v)]) for k, v in wishes.items()]
            identity = self.module.add_metadata([body.name, *hints])
            identity.operands = (identity, *hints)  # a loop's metadata begins with itself
            branch.set_metadata("llvm.loop", identity)
        self.position_at_end(done)

    def groups(self, total: Value, sizes: Sequence[int]) -> Iterator[tuple[Value, int]]:
        """Write a loop for each size in turn, over as many whole groups as are left."""
        start = WORD(0)
        for size in sizes:
            stop = self.sub(total, self.urem(self.sub(total, start), WORD(size)))
            with self.steps(start, stop, size) as first:
                yield first, size
            start = stop

    @contextmanager
    def loop_while(self, condition: Callable[[], Value]) -> Iterator[None]:
        test = self.append_basic_block()
        self.branch(test)
        self.position_at_end(test)
        with self.if_then(condition()):
            yield
            self.branch(test)

    def offset(self, pointer: Value, size: Value) -> Value:
        return self.gep(pointer, [size], inbounds=True, source_etype=BYTE)

    def element(self, start: Value, index: Value, size: int) -> Value:
        return self.offset(start, self.mul(index, WORD(size)))

    def resize(self, value: Value, width: int) -> Value:
        """An integer, or a vector of them. A float stays as it is."""
        lanes, element = getattr(value.type, "count", 0), getattr(value.type, "element", value.type)
        if element == _DOUBLE or element.width == width:
            return value
        kind = ir.VectorType(ir.IntType(width), lanes) if lanes else ir.IntType(width)
        return (self.sext if element.width < width else self.trunc)(value, kind)

    def read(self, address: Value, storage: DType, width: int, is_small: bool) -> Value:
        if storage.kind == "f":
            value = self.load(address, typ=_DOUBLE, align=1)
            return self.nearest_integer(value) if is_small else self.fptosi(value, WORD)
        value = self.load(address, typ=ir.IntType(8 * storage.itemsize), align=1)
        is_unsigned = storage.kind in "ub" and value.type.width < width
        return self.zext(value, ir.IntType(width)) if is_unsigned else value

    def write(self, value: Value, address: Value, storage: DType) -> None:
        if storage.kind == "f":
            self.store(self.sitofp(self.resize(value, min(value.type.width, 64)), _DOUBLE), address)
        else:
            self.store(self.resize(value, 8 * storage.itemsize), address, align=1)

    def compute(self, step: Instruction, args: list[Value]) -> Value:
        op, kind = step.op, ir.IntType(step.width)
        if op == "constant":
            return kind(step.detail)
        if op.startswith("float") or op == "nearest":
            return self.compute_in_floats(step, args)
        if op in ("narrow", "store"):
            return args[0]
        if op in MODULAR:
            method = getattr(self, op + "_" * keyword.iskeyword(op))
            return method(*(self.resize(arg, step.width) for arg in args))
        if op == "select":
            condition = self.is_nonzero(args[0])
            return self.select(condition, *(self.resize(arg, step.width) for arg in args[1:]))
        if op == "row":  # lanes that a formula forbids or discards may hold any index
            last = args[0].type(step.detail - 1)
            return self.select(self.icmp_unsigned("<", args[0], last), args[0], last)
        if op == "abs":
            return self.magnitude(args[0])
        if op == "bit_length":
            return self.bit_length(args[0])
        width = max(step.width, *(arg.type.width for arg in args))
        a, b = (self.resize(arg, width) for arg in args)
        if op == "compare":
            return self.zext(self.icmp_signed(step.detail, a, b), kind)
        if op in ("min", "max"):
            return self.extreme("<" if op == "min" else ">", a, b)
        # LLVM leaves a shift by the whole width undefined.
        amount = self.resize(self.extreme("<", args[1], args[1].type(width - 1)), width)
        return {"shl": self.shl, "shr": self.ashr}[op](a, amount)

    def is_nonzero(self, value: Value) -> Value:
        return self.icmp_signed("!=", value, value.type(0))

    def extreme(self, relation: str, a: Value, b: Value) -> Value:
        return self.select(self.icmp_signed(relation, a, b), a, b)

    def magnitude(self, value: Value) -> Value:
        return self.select(self.icmp_signed("<", value, value.type(0)), self.neg(value), value)

    def bit_length(self, magnitude: Value) -> Value:
        zeros = self.ctlz(magnitude, ir.IntType(1)(0))
        return self.sub(magnitude.type(magnitude.type.width), zeros)

    def compute_in_floats(self, step: Instruction, args: list[Value]) -> Value:
        match step.op.removeprefix("float_"):
            case "float":
                return self.approximate(args[0], is_small=step.detail)
            case "nearest":
                return self.nearest_integer(args[0])
            case "constant":
                return _DOUBLE(step.detail)
            case "bits" if step.detail == 4:
                return self.fpext(self.bitcast(self.resize(args[0], 32), ir.FloatType()), _DOUBLE)
            case "bits":
                return self.bitcast(self.resize(args[0], 64), _DOUBLE)
            case "power":
                exponent = self.add(self.resize(args[0], 64), WORD(_EXPONENT_BIAS))
                return self.bitcast(self.shl(exponent, WORD(52)), _DOUBLE)
            case "unless":
                return self.zext(self.not_(self.fcmp_ordered(step.detail, *args)), ir.IntType(32))
            case "abs" | "sqrt" as name:
                name = "llvm.fabs" if name == "abs" else "llvm.sqrt"
                return self.call(self.module.declare_intrinsic(name, [_DOUBLE]), args)
            case name:
                return getattr(self, f"f{name}")(*args, flags=["contract"])

    def nearest_integer(self, value: Value) -> Value:
        pattern = self.bitcast(self.fadd(value, _DOUBLE(_MAGIC), flags=["contract"]), WORD)
        return self.sub(pattern, WORD(_MAGIC_PATTERN))

    def approximate(self, value: Value, is_small: bool) -> Value:
        if value.type.width == 64 and is_small:
            biased = self.bitcast(self.add(value, WORD(_MAGIC_PATTERN)), _DOUBLE)
            return self.fsub(biased, _DOUBLE(_MAGIC))
        if value.type.width <= 64:
            return self.sitofp(value, _DOUBLE)
        # Limbs of the magnitude, low ones first: those of a negative number would cancel.
        magnitude, total = self.magnitude(value), _DOUBLE(0.0)
        for shift in range(0, value.type.width, 64):
            limb = self.uitofp(self.trunc(self.lshr(magnitude, value.type(shift)), WORD), _DOUBLE)
            total = self.fadd(total, self.fmul(limb, _DOUBLE(float(1 << shift))))
        return self.select(self.icmp_signed("<", value, value.type(0)), self.fneg(total), total)
