"""Exported Cairo is compiled and run by wasm-cairo, against a stand-in for Orion."""

import re
from pathlib import Path
from string import Template

import numpy as np
import pytest
from onnx import helper

import fixtensor as ft
from support.circuits import (
    NODE_MODULES,
    export_dense_relu,
    needs_node,
    read_json,
    run,
)
from support.models import make_model

pytestmark = [pytest.mark.circuits, needs_node]

HERE = Path(__file__).parent

KINDS = (None, "unit"), (None, "limit"), ("overflow", "limit"), ("output", False)

DENSE_RELU = """
use orion::numbers::FP16x16;
use orion::operators::nn::{NNTrait, implementations::nn_fp16x16::FP16x16NN};
use orion::operators::tensor::Tensor;
fn run(x: Tensor<FP16x16>, w: Tensor<FP16x16>, b: Tensor<FP16x16>) -> Tensor<FP16x16> {
    NNTrait::relu(@NNTrait::gemm(x, w, Option::Some(b), Option::None, Option::None, false, false))
}
"""


def inlined(path):
    """wasm-cairo takes one file."""
    return re.sub(
        r"^mod (\w+);",
        lambda m: f"mod {m[1]} {{\n{inlined(path.with_suffix('') / f'{m[1]}.cairo')}\n}}",
        path.read_text(),
        flags=re.M,
    )


def as_one_crate(source):
    """Orion is a module here, not a crate, so paths to it must climb to the root."""
    lines, depth = [], 0
    for line in source.splitlines():
        lines.append(line.replace("use orion::", f"use {'super::' * depth}orion::"))
        depth += line.count("{") - line.count("}")
    return "\n".join(lines)


def results(folder, dtype=ft.FP16x16, model=""):
    """How many tests pass, and how many fail."""
    name = dtype.__name__
    orion = Template((HERE / "orion.cairo").read_text()).substitute(
        T=name,
        t=name.lower().replace("w", "wide"),
        mag=f"u{dtype.magnitude_bits}",
        one=1 << dtype.frac_bits,
    )
    modules = {"orion": orion, "model": model, "nodes": inlined(folder / "cairo/tests/nodes.cairo")}
    source = "".join(f"mod {module} {{\n{body}\n}}\n" for module, body in modules.items())
    done = run("node", HERE / "run_cairo.mjs", NODE_MODULES, input=as_one_crate(source))
    summary = re.search(r"(\d+) passed; (\d+) failed", done.stdout)
    assert summary, done.stdout
    return int(summary[1]), int(summary[2])


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("Gemm", ft.FP8x23), ("Mul", ft.FP16x16W), ("Relu", ft.FP64x64)],
)
def test_a_suite_passes_and_its_rejected_cases_panic(tmp_path, name, dtype):
    # The compiler is slow, so one case stands for each kind.
    session, cases = ft.vectors.operator_suite(name, dtype, "orion")
    kinds = {
        (case.reject, case.flags[0] in ("unit", "limit") and case.flags[0]): case for case in cases
    }
    chosen = [kinds[kind] for kind in KINDS if kind in kinds]
    ft.vectors.export(session, chosen, tmp_path / "v", target="cairo")
    assert {None, "output"} <= {case.reject for case in chosen}
    assert results(tmp_path / "v", dtype) == (len(chosen), 0)


def test_a_models_tests_pass_until_one_unit_is_changed(tmp_path):
    folder = export_dense_relu(tmp_path / "v", "orion", target="cairo", signals=["x", "w", "b"])
    assert results(folder, model=DENSE_RELU) == (4, 0)
    path = folder / "cairo/tests/nodes/model_case_0/output_0.cairo"
    path.write_text(re.sub(r"mag: (\d{5})", lambda m: f"mag: {int(m[1]) + 1}", path.read_text()))
    assert results(folder, model=DENSE_RELU) == (3, 1)


def test_serde_felts_are_the_tensors_of_the_data_files(tmp_path):
    arrays = {"x": np.float32([[1.5, -0.25]]), "n": np.array([-3, 4]), "t": np.array([True, False])}
    nodes = [helper.make_node("Identity", [name], [f"{name}2"]) for name in arrays]
    session = ft.Session(make_model(nodes, arrays, ["x2", "n2", "t2"]), arithmetic="orion")
    ft.vectors.export(session, [arrays], tmp_path / "v", target="cairo")
    felts = ", ".join(read_json(tmp_path / "v/cairo/case_0/inputs.serde.json"))
    types = "Tensor<FP16x16>", "Tensor<i32>", "Tensor<bool>"
    model = f"""
    use orion::numbers::FP16x16;
    use orion::operators::tensor::Tensor;
    fn run(x: {types[0]}, n: {types[1]}, t: {types[2]}) -> ({", ".join(types)}) {{
        let mut felts = array![];
        (x.shape, x.data).serialize(ref felts);
        (n.shape, n.data).serialize(ref felts);
        (t.shape, t.data).serialize(ref felts);
        assert(felts == array![{felts}], 'other felts');
        (x, n, t)
    }}"""
    assert results(tmp_path / "v", model=model) == (1, 0)
