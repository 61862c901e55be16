"""Every kind of array that NumPy can hand us, with the values that it stands for."""

import contextlib
from fractions import Fraction

import ml_dtypes
import numpy as np


def _ml_dtypes(describe):
    for name in ml_dtypes.__all__:
        with contextlib.suppress(ValueError, TypeError):
            if "complex" not in name and describe(kind := getattr(ml_dtypes, name)):
                yield np.dtype(kind)


BOOL = np.dtype(bool)
NUMPY_INTEGERS = [np.dtype(code) for code in "bhilqBHILQ"]
INTEGERS = [*NUMPY_INTEGERS, *_ml_dtypes(ml_dtypes.iinfo)]
FLOATS = [*map(np.dtype, "efdg"), *_ml_dtypes(ml_dtypes.finfo)]
REALS = [BOOL, *INTEGERS, *FLOATS]


def sample(dtype, generator, count=12):
    """A native array, and its values as Fractions. FP64x64 holds them all."""
    if dtype in FLOATS:
        # Division fills the whole significand. Types without a sign or a range give NaN or inf.
        numerators = [generator.choice((-1, 1)) * generator.randint(49, 700) for _ in range(count)]
        floats = np.array(numerators, np.longdouble) / 97
        array = floats.astype(dtype) if dtype.char in "efdg" else floats.astype("f").astype(dtype)
        array[~np.isfinite(array)] = 1
        wide = array if dtype == np.longdouble else array.astype(np.float64)
        return array, [Fraction(*value.as_integer_ratio()) for value in wide]
    low, high = (
        (0, 1) if dtype == BOOL else (ml_dtypes.iinfo(dtype).min, ml_dtypes.iinfo(dtype).max)
    )
    values = [low, high, *(generator.randint(low, high) for _ in range(count - 2))]
    return np.array(values, dtype), list(map(Fraction, values))


class Subclass(np.ndarray):
    def __array_ufunc__(self, *args, **options):
        raise AssertionError("a subclass got past the door")


def laid_out(array, *, is_swapped=False, offset=0, gap=0, is_reversed=False, true=1):
    """The values of a vector, put byte by byte where the layout says."""
    size = array.itemsize
    octets = array.view(np.uint8).reshape(-1, size) * np.uint8(true if array.dtype == BOOL else 1)
    if is_swapped:  # each part of a complex number, and each character, on its own
        word = {"c": size // 2, "U": 4}.get(array.dtype.kind, size)
        octets = octets.reshape(-1, word)[:, ::-1].reshape(-1, size)
    order = slice(None, None, -1 if is_reversed else 1)
    memory = np.full(offset + len(array) * (size + gap), 0xA5, np.uint8)
    memory[offset:].reshape(-1, size + gap)[:, :size] = octets[order]
    dtype = array.dtype.newbyteorder() if is_swapped else array.dtype
    return np.ndarray(array.shape, dtype, memory, offset, (size + gap,))[order]


def disguises(array, generator):
    """Arrays that all hold the values of this vector."""
    yield laid_out(array)
    yield laid_out(array, is_swapped=True, true=255)
    yield laid_out(array, offset=1, true=2)
    yield laid_out(array, gap=1, true=128)
    yield laid_out(array, gap=array.itemsize, is_reversed=True)
    yield laid_out(array).view(Subclass)
    yield np.ma.masked_array(laid_out(array, true=254), mask=False)
    yield laid_out(
        array,
        is_swapped=generator.random() < 0.5,
        offset=generator.randrange(16),
        gap=generator.randrange(16),
        is_reversed=generator.random() < 0.5,
        true=generator.randint(1, 255),
    )
