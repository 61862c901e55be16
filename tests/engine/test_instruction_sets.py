"""What LLVM makes of each instruction set's record, for processors that need not be here."""

import re

import pytest
from llvmlite import ir

from fixtensor.engine.products.dense import DenseEmitter
from fixtensor.engine.products.instruction_sets import INSTRUCTION_SETS
from fixtensor.fixedpoint.formulas.cpu.targets import Target, dot_products, optimized
from fixtensor.fixedpoint.formulas.llvm import POINTER, Builder

X86, ARM, MAC = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu", "arm64-apple-darwin"


@pytest.mark.parametrize(
    ("triple", "cpu", "name"),
    [
        (X86, "sandybridge", ""),
        (X86, "alderlake", "AVX2"),
        (X86, "skylake-avx512", "AVX-512"),
        (ARM, "cortex-a72", ""),
        (ARM, "neoverse-v1", "NEON I8MM"),
        (MAC, "apple-m1", "NEON DotProd"),
        (MAC, "apple-m2", "NEON I8MM"),
    ],
)
def test_each_processor_gets_its_best_dot_product(triple, cpu, name):
    assert dot_products(Target(triple, cpu)) == name


@pytest.mark.parametrize("limbs", [1, 2])
@pytest.mark.parametrize(
    ("triple", "cpu", "instruction", "count"),
    [
        (X86, "haswell", "vpmaddwd.*ymm", 12),
        (X86, "znver3", "vpmaddwd.*ymm", 12),
        (X86, "sapphirerapids", "vpdpwssd.*zmm", 24),
        (ARM, "neoverse-n1", r"sdot.*4b\[", 48),
        (ARM, "neoverse-v2", "smmla", 24),
    ],
)
def test_the_largest_tile_stays_in_registers(triple, cpu, instruction, count, limbs):
    target = Target(triple, cpu)
    kernel = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), [POINTER] * 3), "kernel")
    code = Builder(kernel.append_basic_block())
    DenseEmitter(code, INSTRUCTION_SETS[dot_products(target)], limbs).emit()
    code.ret_void()
    blocks = target.machine().emit_assembly(optimized(str(code.module), target)).split("\n.L")
    (block,) = (x for x in blocks if len(re.findall(instruction, x)) == count)
    loop = block[: block.index(".L" + block.partition(":")[0])]
    assert len(re.findall(instruction, loop)) == count
    assert not re.search(r"\b(rsp|sp)\b", loop)
