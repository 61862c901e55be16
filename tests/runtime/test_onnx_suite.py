"""ONNX's own node tests, through `fixtensor.backend`."""

import re
import warnings
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

import fixtensor as ft
from fixtensor import backend
from fixtensor.fixedpoint.errors import UnsupportedError
from support.shared import ROOT

# Relative and absolute.
TOLERANCES = {"auto": (1e-3, 1e-6), ft.FP32x32: (1e-3, 1e-6), ft.FP16x16: (2e-3, 1e-3)}
HALF_PRECISION_TOLERANCE = (2e-2, 1e-2)

# The first expect one generator's random numbers; the inputs of the last are uninitialised memory.
UNREPEATABLE = (
    r"bernoulli.*|training_dropout(_default)?(_mask)?|groupedmatmul_transB_empty_2_0(_expanded)?"
)

# Each case that fails, as a pattern of names, with the reason.
ALWAYS = {
    r"cast(like)?_FLOAT(16)?_to_U?INT[24](_expanded)?": (
        "casts floats that the integer type cannot hold; ONNX leaves that undefined, we raise"
    ),
    r"batchnorm_(example|epsilon)_training_mode": "training is out of scope",
    r"dynamicquantizelinear(_expanded)?": "expects float32's rounding error to break an exact tie",
    r"averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "counts cells beyond the padding in the divisor; ONNX Runtime does not, nor do we"
    ),
}
IN_BOTH_FORMATS = ALWAYS | {
    r"reduce_log_sum_exp_.*_example_expanded": "the expansion has exp(60) as a value",
    r"log1p_near_negative_one_float64": "an input rounds to -1",
}
EXCEPTIONS = {
    "auto": ALWAYS
    | {
        r"(expm1|log1p)_small_inputs_float64|log1p_small_inputs_float32": (
            "it stops, and names a format for such small inputs"
        )
    },
    ft.FP32x32: IN_BOTH_FORMATS,
    ft.FP16x16: IN_BOTH_FORMATS
    | {
        r"log1p_near_negative_one_float32": "an input rounds to -1",
        r"mvn_zero_variance_expanded_ver1[38]": "the expansion's epsilon of 1e-9 rounds to 0",
        r"reduce_log_sum_exp_float16_large_sum_expanded(_ver29)?": "the expansion sums to 65536",
        r"qlinearconv|qlinearmatmul_[23]D_uint8_float16": (
            "the scales are inputs, so they are rounded, which moves a result by one step"
        ),
    },
}


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # making the expected values overflows on purpose
        return {case.name.removeprefix("test_"): case for case in collect_testcases()}


def arrays_in(value):
    if isinstance(value, list | tuple):
        return [array for item in value for array in arrays_in(item)]
    if isinstance(value, onnx.TensorProto):
        return [numpy_helper.to_array(value)]
    return [] if value is None else [np.asarray(value)]


def is_float(array):
    return array.dtype.kind == "f" or array.dtype.name == "bfloat16"


def is_in_range(case, dtype):
    limit = 2.0 ** (42 if dtype == "auto" else dtype.magnitude_bits - dtype.frac_bits)
    floats = filter(is_float, arrays_in(case.data_sets))
    return all((np.abs(array.astype(np.float64)) < limit).all() for array in floats)


def check(case, dtype):
    is_half = any(x.dtype.name.endswith("float16") for x in arrays_in(case.data_sets))
    rtol, atol = HALF_PRECISION_TOLERANCE if is_half else TOLERANCES[dtype]
    prepared = backend.prepare(case.model, dtype=dtype)
    for inputs, outputs in case.data_sets:
        pairs = zip(arrays_in(prepared.run(inputs)), arrays_in(outputs), strict=True)
        for actual, expected in pairs:
            assert actual.shape == expected.shape
            assert actual.dtype == expected.dtype or expected.dtype.kind in "OU"
            if is_float(expected):
                np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol, atol)
            else:
                assert actual.tolist() == expected.tolist()


def outcome(case, dtype):
    """A verdict, and the error behind it if there is one."""
    try:
        check(case, dtype)
    except UnsupportedError as error:
        is_by_name = re.search("is out of scope|no fixed-point meaning", str(error))
        return "out of scope" if is_by_name else "failed", error
    except (ft.FixtensorError, AssertionError) as error:
        # Infinity, NaN or a huge number may be refused, but may not give a wrong answer.
        is_excused = isinstance(error, ArithmeticError) and not is_in_range(case, dtype)
        return "out of range" if is_excused else "failed", error
    return "passed" if is_in_range(case, dtype) else "out of range", None


def name_of(dtype):
    return getattr(dtype, "__name__", dtype)


@pytest.mark.parametrize("dtype", TOLERANCES, ids=name_of)
def test_every_case_passes_but_for_those_listed(cases, dtype):
    names = [name for name in cases if not re.fullmatch(UNREPEATABLE, name)]
    outcomes = {name: outcome(cases[name], dtype) for name in names}
    failed = {name: error for name, (verdict, error) in outcomes.items() if verdict == "failed"}

    listed = set()
    for pattern in EXCEPTIONS[dtype]:
        matching = {name for name in names if re.fullmatch(pattern, name)}
        assert matching, f"{pattern} names no case"
        listed |= matching
    assert {name: error for name, error in failed.items() if name not in listed} == {}
    assert listed - failed.keys() == set(), "these do not fail; take them off the list"

    counts = Counter(verdict for verdict, _ in outcomes.values())
    columns = ("passed", "failed", "out of range", "out of scope")
    row = " | ".join([name_of(dtype), *(str(counts[column]) for column in columns)])
    assert f"| {row} |" in (ROOT / "docs/models.md").read_text()
