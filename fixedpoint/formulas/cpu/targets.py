"""From LLVM assembly to machine code: for this processor, or for any of its family."""

import os
import re
from functools import cache
from typing import Any, NamedTuple

from llvmlite import binding as llvm

_VECTOR_OF_INTEGERS = re.compile(r"\d x i(\d+)>")
_SIGNS = {
    "AVX-512": r"vpaddw.*zmm",
    "AVX2": r"vpaddw.*ymm",
    "NEON I8MM": r"\b(usdot|sudot)\b",
    "NEON DotProd": r"\bsdot\b",
}
_SUMS = (
    """
    define <32 x i16> @sum(<32 x i16> %a, <32 x i16> %b) "min-legal-vector-width"="512" {
        %sum = add <32 x i16> %a, %b
        ret <32 x i16> %sum
    }"""
    + "".join(
        f"""
    define i32 @dot_{extension}(<16 x i8> %a, <16 x i8> %b) {{
        %left = {extension} <16 x i8> %a to <16 x i32>
        %right = sext <16 x i8> %b to <16 x i32>
        %products = mul <16 x i32> %left, %right
        %sum = call i32 @llvm.vector.reduce.add.v16i32(<16 x i32> %products)
        ret i32 %sum
    }}"""
        for extension in ("sext", "zext")
    )
    + "declare i32 @llvm.vector.reduce.add.v16i32(<16 x i32>)"
)


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str = ""
    vectorizes: bool = True

    def machine(self) -> Any:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        family = llvm.Target.from_triple(self.triple)
        return family.create_target_machine(cpu=self.cpu, features=self.features, opt=2, jit=True)


@cache
def tuned_target() -> Target:
    """This processor, or the one that a setting names, without the instructions that we lack."""
    try:
        cpu, features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features()
    except RuntimeError:  # LLVM cannot list features on every platform
        cpu, features = "generic", llvm.FeatureMap()
    if not (named := os.environ.get("FIXTENSOR_CPU")):
        return Target(llvm.get_process_triple(), cpu, features.flatten())
    # LLVM warns of a name that it does not know, but aborts unless it is told the word size.
    word_size = ["+64bit"] if features.get("64bit") else []
    lacking = [f"-{feature}" for feature, is_present in features.items() if not is_present]
    return Target(llvm.get_process_triple(), named, ",".join([*word_size, *sorted(lacking)]))


@cache
def portable_target() -> Target:
    """Scalar code in the baseline instruction set: what compilers are tested on most."""
    return Target(llvm.get_process_triple(), "generic", vectorizes=False)


@cache
def dot_products(target: Target) -> str:
    """Name the best instruction set with integer dot products that it has, if any.

    Only LLVM knows what a processor's name implies, so this asks it to compile some sums.
    """
    text = target.machine().emit_assembly(llvm.parse_assembly(_SUMS))
    return next((name for name, sign in _SIGNS.items() if re.search(sign, text)), "")


def optimized(assembly: str, target: Target) -> Any:
    """The module for the back end, which never holds a vector of integers wider than 64 bits.

    LLVM 22 forms <4 x i128> when it tunes for Zen 4 or 5, and then gets one of its lanes wrong.
    """
    machine, module = target.machine(), llvm.parse_assembly(assembly)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.loop_interleaving = target.vectorizes
    options.slp_vectorization = options.loop_unrolling = False
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    if target.vectorizes and any(int(n) > 64 for n in _VECTOR_OF_INTEGERS.findall(str(module))):
        return optimized(assembly, target._replace(vectorizes=False))
    return module


def machine_code(assembly: str, target: Target) -> bytes:
    return bytes(target.machine().emit_object(optimized(assembly, target)))
