"""The published vectors pin our bits. A failure here is a change to the numerical contract."""

import gmpy2
import pytest

from fixtensor.vectors import VectorFolder, export, operator_suite, verify
from support.shared import ROOT

GOLDEN = ROOT / "vectors" / "golden"
FORMATS = ("FP8x23", "FP16x16", "FP64x64")


@pytest.mark.parametrize("dtype", FORMATS)
def test_every_suite_verifies(dtype):
    folders = sorted((GOLDEN / dtype).iterdir())
    assert len(folders) == 14
    for folder in folders:
        assert VectorFolder(folder).manifest.dtype.name == dtype
        assert verify(folder) > 20


@pytest.mark.parametrize("name", ["Mul", "Gemm", "Log", "Softmax"])
def test_the_seed_still_gives_the_published_cases(tmp_path, name):
    export(*operator_suite(name), tmp_path / "v")
    published = GOLDEN / "FP16x16" / name / "cases.jsonl"
    assert (tmp_path / "v/cases.jsonl").read_text() == published.read_text()


@pytest.mark.parametrize("dtype", FORMATS)
@pytest.mark.parametrize("name", ["Sqrt", "Exp", "Log", "Tanh"])
def test_the_published_functions_are_mpfrs(dtype, name):
    stored = VectorFolder(GOLDEN / dtype / name)
    one, function = stored.manifest.dtype.one, getattr(gmpy2, name.lower())
    for case in (case for case in stored if not case.reject):
        with gmpy2.context(precision=400):
            expected = gmpy2.rint(function(gmpy2.mpfr(int(case.inputs["a"].raw[0])) / one) * one)
        assert int(case.outputs["y"].raw[0]) == int(expected)


def test_the_set_stays_compact():
    assert sum(path.stat().st_size for path in GOLDEN.rglob("*") if path.is_file()) < 3_000_000
