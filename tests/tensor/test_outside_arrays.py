"""An array means its values, whatever its dtype and layout, at each entry and on each engine."""

import random
from fractions import Fraction

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import fixtensor as ft
from fixtensor import backend, ops, testing
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.tensor.operands import exact, parameter
from support.cli import fixtensor
from support.graphs import parsed
from support.outside_arrays import (
    BOOL,
    FLOATS,
    INTEGERS,
    NUMPY_INTEGERS,
    REALS,
    disguises,
    laid_out,
    sample,
)

WIDE = ft.FP64x64  # holds every sample exactly
ZERO = ft.Tensor(0, WIDE)
IDENTITY = parsed("g (double[N] x) => (double[N] y) { y = Identity(x) }")


def values_of(result):
    if isinstance(result, Exact):
        return [result.item((i,)) for i in range(result.shape[0])]
    return [Fraction(*value.as_integer_ratio()) for value in result.reshape(-1).tolist()]


def batched(array):
    runs = ft.Session(IDENTITY, WIDE).run_batches({"x": array})
    return ops.concat(*(y for (y,) in runs), axis=0)


ANY_REAL = {
    "Tensor": lambda x: ft.Tensor(x, WIDE),
    "rows": lambda x: ft.Tensor([x[:6], x[6:]], WIDE),
    "scalars": lambda x: ft.Tensor([WIDE(value) for value in x]),
    "0-d arrays": lambda x: ft.Tensor([x[i, ...] for i in range(len(x))], WIDE),
    "zero strides": lambda x: ft.Tensor(np.broadcast_to(x[:, None], (len(x), 3)), WIDE)[:, 2],
    "Exact.of": Exact.of,
    "exact": exact,
    "parameter": lambda x: parameter(x, ZERO),
    "run": lambda x: ft.Session(IDENTITY, WIDE).run(None, {"x": x})[0],
    "run_batches": batched,
}
ANY_WHOLE = {
    "operand": lambda x: ZERO + x,
    "reflected": lambda x: np.asarray(x) - ZERO,
    "operator": lambda x: ops.add(ZERO, x),
    "complex operand": lambda x: ops.real(ft.Tensor(0, ft.Complex64) + x),
}
NUMPY_WHOLE = {
    "inferred": ft.Tensor,
    "inferred and cast": lambda x: ft.Tensor(x).astype(WIDE),
    "constant": lambda x: ops.constant(value=x).astype(WIDE),
}
ENTRIES = {
    **{name: (enter, REALS) for name, enter in ANY_REAL.items()},
    **{name: (enter, [BOOL, *INTEGERS]) for name, enter in ANY_WHOLE.items()},
    **{name: (enter, [BOOL, *NUMPY_INTEGERS]) for name, enter in NUMPY_WHOLE.items()},
    "from_raw": (lambda x: ft.Tensor.from_raw(x, ft.fixed_format(0, 70)), INTEGERS),
}


def cases(dtypes):
    for dtype in dtypes:
        generator = random.Random(dtype.name)
        array, values = sample(dtype, generator)
        for disguised in disguises(array, generator):
            yield disguised, values


@pytest.mark.parametrize("entry", ENTRIES)
def test_an_entry_takes_the_values(entry, engine):
    enter, dtypes = ENTRIES[entry]
    for array, values in cases(dtypes):
        assert values_of(enter(array)) == values, (array.dtype, array.strides)


def test_a_tensor_does_not_share_the_arrays_memory(engine):
    for array, values in cases([BOOL, *NUMPY_INTEGERS]):
        tensors = ft.Tensor(array), ft.Tensor(array, ft.fixed_format(0, 70))
        array[...] = 0
        assert list(map(values_of, tensors)) == [values, values]


def test_comparisons_see_the_values(engine):
    for array, values in cases([BOOL, *INTEGERS]):
        for one in (ft.Tensor(1, WIDE), ft.Tensor(1, np.int8)):
            assert (one == array).tolist() == [value == 1 for value in values]
            assert (np.asarray(array) > one).tolist() == [value > 1 for value in values]


def test_masks_and_indices_choose_by_value(engine):
    numbers = ft.Tensor(np.arange(12), ft.FP16x16)
    for mask, truths in cases([BOOL]):
        chosen = [i for i, truth in enumerate(truths) if truth]
        assert values_of(numbers[mask]) == values_of(ops.compress(numbers, mask)) == chosen
        assert values_of(ops.where(mask, numbers, -numbers)) == [
            i if truth else -i for i, truth in enumerate(truths)
        ]
        assert ft.Tensor(mask).sum().item() == len(chosen)
    for dtype in NUMPY_INTEGERS:
        for picks in disguises(np.array([4, 3], dtype), random.Random(0)):
            assert values_of(numbers[picks]) == values_of(ops.gather(numbers, picks)) == [4, 3]
            assert ops.reshape(numbers, picks).shape == (4, 3)


@pytest.mark.parametrize("code", "FDG")
def test_complex_arrays_keep_both_parts(code, engine):
    numbers = [1.5 - 2j, 300.25j, -7]
    for array in disguises(np.array(numbers, code), random.Random(0)):
        assert list(map(complex, ft.Tensor(array).tolist())) == numbers
        assert [complex(ft.Complex64(value)) for value in array] == numbers


def test_text_is_read_exactly():
    texts = ["0.1", "-1/3"]
    for array in (*disguises(np.array(texts), random.Random(0)), np.array(texts, "T")):
        assert ft.Tensor(array).tolist() == texts
        assert values_of(exact(array)) == [Fraction(1, 10), Fraction(-1, 3)]


def test_numpy_scalars_in_a_list_of_parameters_do_not_wrap():
    assert values_of(exact([np.int64(2**62), np.float32(0.125)])) == [2**62, Fraction(1, 8)]


def test_declared_inputs_round_from_the_values(engine):
    session = ft.Session(IDENTITY, ft.fixed_format(56, 128), ft.Arithmetic(inputs="declared"))
    for array, values in cases(REALS):
        assert values_of(session.run(None, {"x": array})[0]) == list(map(float, values))


def test_the_backend_and_the_assertions_take_the_values(engine):
    node = helper.make_node("Cast", ["x"], ["y"], to=onnx.TensorProto.DOUBLE)
    for array, values in cases([BOOL, *map(np.dtype, ["i4", "u8", "f4", "int4", "bfloat16"])]):
        assert backend.run_node(node, [array], dtype=WIDE)[0].tolist() == list(map(float, values))
        testing.assert_close(ft.Tensor(values, WIDE), array, rtol=1e-15)


def test_vectors_hold_the_values(tmp_path, engine):
    session = ft.Session(IDENTITY, WIDE)
    for i, (array, values) in enumerate(cases([BOOL, np.dtype("i4")])):
        ft.vectors.export(session, {"x": array}, tmp_path / f"given{i}")
        ft.vectors.export(session, {"x": values}, tmp_path / f"plain{i}")
        given, plain = (tmp_path / f"{name}{i}" / "cases.jsonl" for name in ("given", "plain"))
        assert given.read_text() == plain.read_text()


@pytest.mark.parametrize("suffix", [".npy", ".npz"])
def test_files_hold_the_values(tmp_path, suffix, engine):
    onnx.save(IDENTITY, model := tmp_path / "model.onnx")
    path, save = tmp_path / f"x{suffix}", np.save if suffix == ".npy" else np.savez

    def run(array, status=0):
        save(path, array) if suffix == ".npy" else save(path, x=array)
        return fixtensor("run", model, path, status=status)

    expected = run(np.array([1.0, 0, 1])).stdout
    for dtype in (BOOL, *NUMPY_INTEGERS, *FLOATS[:4]):
        assert (
            run(laid_out(np.array([1, 0, 1], dtype), is_swapped=True, true=255)).stdout == expected
        )
    assert "neither numbers nor text" in run(np.array([1], "m8[ns]"), status=2).stderr


def test_a_models_true_is_one_whatever_its_byte(engine):
    model = parsed("g (float[3] x) => (y) { m = Cast<to = 1>(mask)  y = Mul(x, m) }")
    mask = np.array([255, 0, 2], np.uint8).view(bool)
    model.graph.initializer.append(numpy_helper.from_array(mask, "mask"))
    assert model.graph.initializer[0].raw_data == b"\xff\x00\x02"
    assert values_of(ft.Session(model).run(None, {"x": [3, 4, 5]})[0]) == [3, 0, 5]


REFUSING = {
    **{name: enter for name, (enter, _) in ENTRIES.items()},
    "integers": lambda x: ft.Tensor(x, np.int64),
    "bools": lambda x: ft.Tensor(x, bool),
    "complex": lambda x: ft.Tensor(x, ft.Complex64),
    "raw scalars": lambda x: ft.Tensor.from_raw(list(x), WIDE),
    "comparison": lambda x: ops.equal(ZERO, x),
    "shape": lambda x: ops.reshape(ZERO, x),
    "attribute": lambda x: ops.scaler(ft.Tensor([1] * 12, WIDE), offset=x, scale=[1]),
    "backend": lambda x: backend.run_node(helper.make_node("Neg", ["x"], ["y"]), [x]),
    "assert_close": lambda x: testing.assert_close(ft.Tensor([1] * 12, WIDE), x),
}


@pytest.mark.parametrize("entry", REFUSING)
def test_what_has_no_meaning_is_refused(entry):
    for dtype in ("m8[ns]", ">m8[s]", "M8[ns]", "S1", "V8", [("a", "i4")]):
        with pytest.raises(TypeError, match=r"neither numbers nor text|is an integer") as caught:
            REFUSING[entry](np.zeros(12, dtype))
        assert isinstance(caught.value, ft.FixtensorError)


@pytest.mark.parametrize(
    "entry", sorted(REFUSING.keys() - {"reflected", "zero strides", "raw scalars"})
)
def test_masked_elements_are_refused(entry):
    with pytest.raises(ft.FixtensorError, match="masked elements"):
        REFUSING[entry](np.ma.masked_array(np.ones(12, int), np.arange(12) == 7))
