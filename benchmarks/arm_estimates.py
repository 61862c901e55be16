"""Estimates the micro-kernels' speed on Arm cores, from llvm-mca's models of their pipelines.

Run it with an llvm-mca of LLVM 19 or later, such as `python arm_estimates.py llvm-mca-19`. Each
figure is the time of a product's innermost loop, as a multiple of float32's at its best. The models
know nothing of caches, so these are no measurements.
"""

import re
import subprocess
import sys

from llvmlite import ir

from fixtensor.engine.products.dense import DenseEmitter
from fixtensor.engine.products.instruction_sets import INSTRUCTION_SETS
from fixtensor.fixedpoint.formulas.cpu.targets import Target, dot_products, optimized
from fixtensor.fixedpoint.formulas.llvm import POINTER, Builder

TRIPLE, CORES = (
    "aarch64-unknown-linux-gnu",
    ["neoverse-n1", "neoverse-n2", "neoverse-v1", "neoverse-v2"],
)
ITERATIONS = 500
# An activation's limbs and a weight's planes, for narrow products and for exact ones.
HALVES, BYTES = [(1, 1), (2, 1)], [(2, 2), (3, 2)]


def cycles(command, core, loop):
    options = [f"-mtriple={TRIPLE}", f"-mcpu={core}", f"-iterations={ITERATIONS}"]
    report = subprocess.check_output([command, *options], input=loop, text=True)
    return int(re.search(r"Total Cycles: +(\d+)", report)[1]) / ITERATIONS


def ideal_loop(instruction):
    """With 24 sums in registers, and no loads at all."""
    return "\n".join(instruction.format(register) for register in range(24))


def innermost_loop(isa, limbs, target):
    """Of the dense kernel's largest tile."""
    kernel = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), [POINTER] * 3), "kernel")
    DenseEmitter(code := Builder(kernel.append_basic_block()), isa, limbs).emit()
    code.ret_void()
    text = target.machine().emit_assembly(optimized(str(code.module), target))
    loops = re.findall(r"^((\.LBB\w+):\n(?:\t.*\n)+?\t\S+\t\2\n)", text, re.MULTILINE)
    return max((loop for loop, _ in loops), key=lambda x: len(re.findall("dot|mmla|wd|wssd", x)))


def cycles_a_product(command, core):
    """For each form, those of a narrow product and of an exact one."""
    doubles = cycles(command, core, ideal_loop("fmla v{}.2d, v30.2d, v31.d[0]")) / 48
    halves = cycles(command, core, ideal_loop("smlal v{}.4s, v30.4h, v15.h[0]")) / 96
    yield "float64, at best", [doubles, doubles]
    yield "SMLAL, at best", [halves * limbs * planes for limbs, planes in HALVES]
    target = Target(TRIPLE, core)
    for name in dict.fromkeys(["NEON DotProd", dot_products(target)]):
        isa, found = INSTRUCTION_SETS[name], []
        for limbs, planes in BYTES:
            step = cycles(command, core, innermost_loop(isa, limbs, target))
            found.append(planes * step / (isa.rows_together(limbs) * isa.width * isa.depth))
        yield name, found


def main(command="llvm-mca"):
    for core in CORES:
        floats = cycles(command, core, ideal_loop("fmla v{}.4s, v30.4s, v31.s[0]")) / 96
        for form, (narrow, exact) in cycles_a_product(command, core):
            print(f"{core}, {form}: narrow {narrow / floats:.2f}x, exact {exact / floats:.2f}x")


if __name__ == "__main__":
    main(*sys.argv[1:])
