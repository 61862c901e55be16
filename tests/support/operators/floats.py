"""Comparing a case with a float oracle, within the row's tolerance."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import fixtensor as ft
from support.operators.cases import held_attributes, listed, plain, with_floats
from support.operators.nodes import one_node_model, run
from support.oracle import fractions, rationals

# What an oracle's own rounding may add, as a share of max(1, |expected|).
NOISE = {np.dtype(np.float64): 1e-12, np.dtype(np.float32): 2e-5}


def reference(row, case):
    """onnx.reference, in float64."""
    model, feeds = one_node_model(row, case)
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(model).run(None, feeds)


def onnx_runtime(row, case):
    """ONNX Runtime, in float32, since it has few kernels for float64."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    model, feeds = one_node_model(row, with_floats(case, lambda array, _: array.astype("f4")))
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    return session.run(None, feeds)


def check_floats(row, case, dtype):
    """Compare one case with the row's oracle."""

    is_exact = row.is_exact_in_floats

    def on_grid(array, is_parameter):
        one = 2.0**dtype.frac_bits
        if is_exact and row.oracle is onnx_runtime:
            array = array.astype(np.float32)
        return array if is_parameter else np.asarray(np.rint(array.astype(np.float64) * one) / one)

    case = with_floats(case, on_grid)
    expected = _expected(row, case)
    limit = 2.0 ** (dtype.magnitude_bits - dtype.frac_bits)
    if _largest(expected) >= limit:
        with pytest.raises(OverflowError):
            run(row, case, dtype)
        return
    units = row.units(case) if callable(row.units) else row.units
    actual = run(row, case, dtype)
    _compare(actual, expected[: len(actual)], dtype, None if is_exact else units, row.noise)


def _expected(row, case):
    if row.oracle in (reference, onnx_runtime):
        return row.oracle(row, case)
    return listed(row.oracle(*map(plain, case.inputs), **held_attributes(case)))


def _largest(value):
    if isinstance(value, list):
        return max(map(_largest, value), default=0)
    array = np.asarray(value)
    return np.abs(array[np.isfinite(array)]).max(initial=0) if array.dtype.kind == "f" else 0


def _compare(actual, expected, dtype, units, noise):
    """With no `units`, values must be equal in every bit."""
    if isinstance(actual, dict):
        assert list(actual) == list(expected)
        actual, expected = [ft.Tensor(item) for item in actual.values()], list(expected.values())
    if isinstance(actual, list):
        assert len(actual) == len(expected)
        for got, wanted in zip(actual, expected, strict=True):
            _compare(got, wanted, dtype, units, noise)
        return
    if actual is None:
        assert expected is None
        return
    expected = np.asarray(expected)
    assert actual.shape == expected.shape
    if expected.dtype.kind != "f":
        assert expected.dtype.kind in "OU" or actual.dtype == expected.dtype
        assert actual.tolist() == expected.tolist()
        return
    assert actual.dtype is dtype
    if units is None:
        finite = np.isfinite(expected)
        np.testing.assert_array_equal(fractions(actual)[finite], rationals(expected)[finite])
        np.testing.assert_array_equal(actual.numpy()[~finite], expected[~finite])
        return
    noise = NOISE[expected.dtype] if noise is None else noise
    got, wanted = actual.numpy(), expected.astype(np.float64)
    allowed = units * 2.0**-dtype.frac_bits + noise * np.fmax(1, np.abs(wanted))
    with np.errstate(invalid="ignore"):
        is_close = np.isfinite(wanted) & (np.abs(got - wanted) <= allowed)
    is_close |= (got == wanted) | (np.isnan(got) & np.isnan(wanted))
    assert is_close.all(), f"{got[~is_close]} should be {wanted[~is_close]}, within {units} units"
