import weakref

import numpy as np

from fixtensor.engine.products import slabs


def test_arrays_are_aligned_apart_and_freed_with_their_slab(monkeypatch):
    monkeypatch.setattr(slabs, "_unfilled", [])
    arrays = [slabs.lasting_array((999, 501), np.dtype(np.int16)) for _ in range(20)]
    for number, array in enumerate(arrays):
        array[:] = number
    del array
    assert [(x.min(), x.max(), x.ctypes.data % 64) for x in arrays] == [
        (n, n, 0) for n in range(20)
    ]
    owners = [weakref.ref(x.base) for x in arrays]
    assert len({id(owner()) for owner in owners}) == 2
    del arrays
    assert all(owner() is None for owner in owners)
