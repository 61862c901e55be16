"""Errors keep their class and message on the way back from a cluster's worker."""

import pickle

import pytest
from tblib.pickling_support import pickle_exception

from fixtensor.fixedpoint import errors

KINDS = [kind for kind in errors.FixtensorError.__subclasses__() if kind in vars(errors).values()]


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
def test_an_error_survives_the_pickling_that_dask_uses(kind):
    rebuild, arguments, *_ = pickle.loads(pickle.dumps(pickle_exception(kind("too much"))))
    error = rebuild(*arguments)
    assert (type(error), str(error)) == (kind, "too much")
