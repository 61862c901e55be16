"""Products and functions beside NumPy, APyTypes, FLINT and MPFR. Exact peers must give our bits."""

import apytypes
import flint
import gmpy2
import numpy as np
from measure import THREADS, Row, best_times

import fixtensor as ft

apytypes.reset_thread_pool(THREADS)
flint.ctx.threads = THREADS

FORMATS = [ft.FP16x16, ft.FP8x23, ft.FP32x32, ft.FP64x64]
ELEMENTS = 2**20
MPFR_SAMPLE = 2**14  # MPFR's time is scaled up from this many elements


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape)


def to_apytypes(tensor):
    bits = tensor.dtype.magnitude_bits + 1
    patterns = (tensor.raw.astype(object) % 2**bits).tolist()
    return apytypes.APyFixedArray(patterns, bits=bits, frac_bits=tensor.dtype.frac_bits)


def apytypes_rounded(array, dtype):
    ties_even = apytypes.QuantizationMode.TIES_EVEN
    return array.cast(
        bits=dtype.magnitude_bits + 1, frac_bits=dtype.frac_bits, quantization=ties_even
    )


def beside_apytypes(work, operation, a, b, at_most):
    x, y = to_apytypes(a), to_apytypes(b)

    def theirs():
        return apytypes_rounded(operation(x, y), a.dtype)

    assert theirs().is_identical(to_apytypes(operation(a, b))), f"APyTypes differs in {work}"
    return Row(work, "APyTypes", *best_times(lambda: operation(a, b), theirs), at_most)


def beside_numpy(work, operation, tensors, at_most=None):
    floats = [tensor.numpy() for tensor in tensors]
    times = best_times(lambda: operation(*tensors), lambda: operation(*floats))
    return Row(work, "NumPy float64", *times, at_most)


def beside_flint(work, a, b):
    """FLINT is timed on the integer product alone, without the rounding."""
    x, y = (flint.fmpz_mat(tensor.raw.tolist()) for tensor in (a, b))
    sums = np.array([int(entry) for entry in (x * y).entries()], dtype=object)
    shift = a.dtype.frac_bits
    nearest_even = (sums + (1 << shift - 1) - 1 + (sums >> shift & 1)) >> shift
    assert nearest_even.tolist() == (a @ b).raw.ravel().tolist(), f"FLINT differs in {work}"
    return Row(work, "FLINT", *best_times(lambda: a @ b, lambda: x * y), 1)


def product(a, b):
    return a @ b


def matmul():
    for dtype, at_most in zip(FORMATS, [1.4, 2.8, 6, 20], strict=True):
        tensors = ft.Tensor(normal(2, 1024, 1024), dtype)
        yield beside_numpy(f"matmul 1024, {dtype}", product, list(tensors), at_most)
    a, b = ft.Tensor(normal(2, 1024, 1024), ft.FP64x64)
    yield beside_apytypes("matmul 1024, FP64x64", product, a, b, 1 / 15)
    for dtype, speedup in zip(FORMATS, [10, 1, 1, 25], strict=True):
        a, b = ft.Tensor(normal(2, 512, 512), dtype)
        yield beside_apytypes(f"matmul 512, {dtype}", product, a, b, 1 / speedup)
        yield beside_flint(f"matmul 512, {dtype}", a, b)
    with ft.arithmetic("orion"):
        tensors = list(ft.Tensor(normal(2, 512, 512), ft.FP16x16))
        row = beside_numpy("matmul 512, FP16x16, `orion`", product, tensors, 10)
    yield row


def multiply():
    for dtype, speedup in zip(FORMATS, [10, 10, 5, 3], strict=True):
        a, b = ft.Tensor(normal(2, ELEMENTS), dtype)
        work = f"multiply 2^20, {dtype}"
        yield beside_apytypes(work, lambda x, y: x * y, a, b, 1 / speedup)
        yield beside_numpy(work, lambda x, y: x * y, [a, b])


def function_rows(name, dtype, speedup):
    values = np.abs(normal(ELEMENTS)) + 2**-16 if name == "log" else normal(ELEMENTS)
    tensor, work = ft.Tensor(values, dtype), f"{name} 2^20, {dtype}"
    floats, function = tensor.numpy(), getattr(gmpy2, name)
    with gmpy2.context(precision=400):
        sample = [gmpy2.mpfr(raw) / 2**dtype.frac_bits for raw in tensor[:MPFR_SAMPLE].raw.tolist()]
        expected = [int(gmpy2.rint(function(x) * 2**dtype.frac_bits)) for x in sample]
    assert getattr(tensor, name)()[:MPFR_SAMPLE].raw.tolist() == expected, f"MPFR differs in {work}"

    # MPFR gets no more precision than the results have bits, and is spared all conversions.
    with gmpy2.context(precision=max(map(abs, expected)).bit_length()):
        ours, mpfr = best_times(
            getattr(tensor, name), lambda: list(map(function, sample)), seconds=0.5
        )
    yield Row(work, "MPFR", ours, mpfr * ELEMENTS / MPFR_SAMPLE, 1 / speedup)
    if hasattr(np, name):
        yield Row(
            work, "NumPy float64", ours, *best_times(lambda: getattr(np, name)(floats), seconds=0.2)
        )


def functions():
    for name in ("exp", "log", "tanh", "erf"):
        for dtype, speedup in zip(FORMATS, [100, 100, 20, 5], strict=True):
            yield from function_rows(name, dtype, speedup)


def scaling():
    """Ten times the work, beside ten times the time of the plain size."""
    sizes = {
        "matmul 1024, FP16x16": (product, (1024, 1024), (1024, 1024), ft.FP16x16),
        "matmul 512, FP64x64": (product, (512, 512), (512, 512), ft.FP64x64),
        "multiply 2^20, FP16x16": (lambda a, _: a * a, (ELEMENTS,), (), ft.FP16x16),
        "exp 2^20, FP16x16": (lambda a, _: a.exp(), (ELEMENTS,), (), ft.FP16x16),
    }
    for work, (operation, shape, other_shape, dtype) in sizes.items():
        yield scaled(work, operation, shape, ft.Tensor(normal(*other_shape), dtype))


def scaled(work, operation, shape, other):
    small, large = (ft.Tensor(normal(n * shape[0], *shape[1:]), other.dtype) for n in (1, 10))
    times = best_times(lambda: operation(large, other), lambda: operation(small, other))
    return Row(f"10 x {work}", "ten of the plain size", times[0], 10 * times[1])
