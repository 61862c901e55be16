"""Faults of the kinds that a compiler makes, to be planted in the kernels of formulas."""

from fixtensor.fixedpoint.formulas.cpu import jit, targets
from fixtensor.fixedpoint.formulas.cpu.formula_source import FormulaSource
from fixtensor.fixedpoint.formulas.llvm import WORD, Builder


def loop_index(code):
    return code.block.instructions[0]


def in_lane(code, lane, lanes):
    return code.icmp_signed("==", code.and_(loop_index(code), WORD(lanes - 1)), WORD(lane))


def in_last_place(code):
    return code.icmp_signed("==", code.add(loop_index(code), WORD(1)), code.function.args[0])


def equals(number):
    return lambda code, value: code.icmp_signed("==", value, value.type(number))


def wrong_sign_where(is_hit):
    def write(sound, code, value, *rest):
        sound(code, code.select(is_hit(code, value), code.neg(value), value), *rest)

    return "write", write


def misread_where(is_hit):
    def read(sound, code, *args, **keywords):
        value = sound(code, *args, **keywords)
        return code.select(is_hit(code, value), code.xor(value, value.type(64)), value)

    return "read", read


def unreported_where(is_hit, op):
    """The value of a watched step escapes the running OR."""

    def magnitude(sound, code, value):
        result = sound(code, value)
        return code.select(is_hit(code), value.type(0), result) if op(value) else result

    return "magnitude", magnitude


def ties_go_up(sound, code, step, args):
    """Every quotient passes for odd."""
    result = sound(code, step, args)
    if step.op != "and":
        return result
    return code.select(equals(1)(code, args[1]), result.type(1), result)


def is_flag(value):
    return value.opname == "zext"


FAULTS = {
    "every fourth lane": wrong_sign_where(lambda code, _: in_lane(code, 3, 4)),
    "one lane of 64": wrong_sign_where(lambda code, _: in_lane(code, 41, 64)),
    "the tail": wrong_sign_where(lambda code, _: in_last_place(code)),
    "zero": misread_where(equals(0)),
    "the upper limit": misread_where(equals(2**20 - 1)),
    "the lower limit": misread_where(equals(1 - 2**20)),
    "ties": ("compute", ties_go_up),
    "a lane's bit length": unreported_where(lambda c: in_lane(c, 5, 8), lambda v: not is_flag(v)),
    "a lane's fault": unreported_where(lambda code: in_lane(code, 5, 8), is_flag),
    "the tail's fault": unreported_where(in_last_place, is_flag),
}


def plant(monkeypatch, fault, *, in_every_build=False):
    method, faulty = FAULTS[fault]
    sound, compile_soundly = getattr(Builder, method), jit.machine_code
    emit_soundly, emitted = FormulaSource.assembly, {}

    def assembly(source, name):
        with monkeypatch.context() as patch:
            patch.setattr(Builder, method, lambda *args, **kw: faulty(sound, *args, **kw))
            text = emit_soundly(source, name)
        emitted[text] = emit_soundly(source, name)
        return text

    def machine_code(text, target):
        is_hit = in_every_build or target != targets.portable_target()
        return compile_soundly(text if is_hit else emitted.get(text, text), target)

    monkeypatch.setattr(FormulaSource, "assembly", assembly)
    monkeypatch.setattr(jit, "machine_code", machine_code)
