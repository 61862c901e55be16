"""The public surface is kept for ever, so it changes only on purpose."""

import importlib
import pkgutil
import subprocess
import sys
import tomllib

import pytest

import fixtensor as ft
from support.shared import ROOT

SURFACE = {
    "fixtensor": """Arithmetic Complex64 FP16x16 FP16x16W FP32x32 FP64x64 FP8x23 FP8x23W Fixed
        FixtensorError FixtensorWarning Formats Session Tensor Tokenizer arange arithmetic
        concatenate eye fixed_format full generate inspect limits linspace load ones ops record save
        stack zeros""",
    "fixtensor.backend": "is_compatible prepare run_model run_node supports_device",
    "fixtensor.errors": """DivisionByZeroError DomainError FileError InvalidAxisError
        InvalidIndexError InvalidProofError InvalidTypeError InvalidValueError LimitError
        LinAlgError RangeError UnsupportedError""",
    "fixtensor.receipts": "Receipt cut_node diff of_generation run signing_key verify with_nodes",
    "fixtensor.results": """Comparison Difference ErrorSources Format FormatReport Generation Hint
        Limits Manifest NodeCases NodeHashes NodeReport NodeTrace NodeWidth OutputReport Range
        Report Risk StoredField Suite Trace Transcript ValueInfo Verdicts WeightReport""",
    "fixtensor.testing": """assert_close assert_identical formats mantissas roundings scalars
        tensors""",
    "fixtensor.vectors": """Bounds Case Circuit Field MismatchError VectorFolder cheapest_formats
        commit diff_witness diff_witnesses digest export ezkl_session lookup_table node_widths
        operator_suite prime_field prove prove_bounds set_up verify verify_proof write_circuit""",
}


@pytest.mark.parametrize("name", SURFACE)
def test_exported_names(name):
    module = importlib.import_module(name)
    assert sorted(module.__all__) == SURFACE[name].split()
    assert all(hasattr(module, member) for member in module.__all__)


def test_ops_exports_every_family():
    found = pkgutil.walk_packages(ft.ops.__path__, "fixtensor.ops.")
    families = [importlib.import_module(module.name) for module in found]
    listed = [name for family in families for name in getattr(family, "__all__", ())]
    assert sorted(listed) == ft.ops.__all__


def test_importing_loads_nothing_heavy():
    script = (
        "import sys, fixtensor as ft; ft.ops.relu(ft.Tensor([1], ft.FP16x16)); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    heavy = {
        "onnx",
        "onnxruntime",
        "llvmlite",
        "ml_dtypes",
        "mpmath",
        "matplotlib",
        "dask",
        "hypothesis",
    }
    assert heavy.isdisjoint(loaded)


def test_every_package_is_shipped():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    packages = [
        ".".join([package, *marker.parent.relative_to(ROOT / folder).parts])
        for package, folder in settings["package-dir"].items()
        for marker in (ROOT / folder).rglob("__init__.py")
    ]
    assert sorted(packages) == settings["packages"]
