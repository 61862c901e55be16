import weakref

import numpy as np

import fixtensor as ft
from fixtensor.fixedpoint.memo import ModelList
from fixtensor.ops.ml.attributes import once_per_model


def summing():
    return once_per_model(lambda *values: np.array([np.sum(value) for value in values]))


def test_the_same_attributes_are_prepared_once():
    prepare, numbers, array = summing(), ModelList(range(9)), np.ones(3)
    first = prepare(numbers, array, numbers)
    prepare(ModelList(range(5)))
    assert prepare(numbers, array, numbers) is first


def test_changed_lists_arrays_and_arithmetics_are_prepared_anew():
    prepare, numbers, listed, array = summing(), ModelList(range(4)), [1], np.ones(2)
    prepare(numbers, listed, array)
    listed[0] = 5
    assert prepare(numbers, listed, array).tolist() == [6, 5, 2]
    array[0] = 9
    assert (latest := prepare(numbers, listed, array)).tolist() == [6, 5, 10]
    with ft.arithmetic("orion"):
        assert prepare(numbers, listed, array) is not latest


def test_a_new_tuple_is_never_taken_for_a_dropped_one():
    prepare = summing()
    assert [prepare(ModelList([i, 0])).item() for i in range(50)] == list(range(50))


def test_what_was_prepared_goes_once_its_attributes_have():
    prepare, numbers = summing(), ModelList(range(9))
    result = weakref.ref(prepare(numbers))
    assert result() is not None
    del numbers
    assert result() is None
