"""What a function costs in a circuit. With --all, that every FP16x16 argument has a witness."""

import sys

import numpy as np
import onnx.parser

import fixtensor as ft
from fixtensor.fixedpoint.integers import Integers
from fixtensor.proofs.circuits.costs import R1CS
from fixtensor.proofs.circuits.functions.choice import Chooser
from fixtensor.proofs.circuits.synthesis import Synthesis
from fixtensor.proofs.ranges.intervals import Interval

BN254 = ft.vectors.prime_field("bn254")
RANGES = {
    "Exp": (-65535, 11),
    "Sigmoid": (-65535, 65535),
    "Tanh": (-65535, 65535),
    "Gelu": (-65535, 65535),
    "Log": (2**-16, 65535),
}
CURVED = 16  # beyond this, each of the first four is a straight line


def synthesis_of(function, dtype, arithmetic="nearest"):
    text = f"g (float[1] x) => (float[1] y) {{ y = {function}(x) }}"
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}')
    return Synthesis(ft.Session(model, dtype, arithmetic), RANGES[function], None)


def cost(function, dtype):
    _, constraints = synthesis_of(function, dtype).netlist(BN254)
    return sum(constraints.values()) - constraints["inputs"]


def faults(function, arithmetic):
    findings = synthesis_of(function, ft.FP16x16, arithmetic).findings
    (step,) = (x.step for x in findings if hasattr(x.step.operation, "definition"))
    low, high = (end << 16 for end in RANGES[function])
    known = {x.step.output: x.interval for x in findings}
    known[step.inputs[0]] = Interval(low, high)
    plan = Chooser(known, BN254, R1CS).method(step)
    arguments = np.arange(-CURVED << 16, min(CURVED << 16, high) + 1)
    wanted = step.operation.evaluate(Integers.of(arguments)).objects()
    return sum(plan.result_at(x) != y for x, y in zip(arguments.tolist(), wanted, strict=True))


if __name__ == "__main__":
    for function, (low, high) in RANGES.items():
        costs = " | ".join(f"{cost(function, dtype):,}" for dtype in (ft.FP16x16, ft.FP32x32))
        print(f"| {function} | {'2^-16' if low > 0 else low} to {high} | {costs} |", flush=True)
    for function in list(RANGES)[:4] if "--all" in sys.argv else []:
        for arithmetic in ("nearest", "floor"):
            count = faults(function, arithmetic)
            print(f"{function}, {arithmetic}: {count} without their result", flush=True)
