"""Draws a graph's feeds, whose sizes and magnitudes change from run to run."""

import numpy as np

import fixtensor as ft
from support.fuzzing.drafts import is_open

_SIZES = {
    "B": [1, 2, 2, 3, 3, 5],
    "T": [1, 1, 2, 3, 4, 6, 7, 9, 16, 17, 31, 33, 50],
    "P": [0, 1, 2, 7, 8, 15, 40, 64],
    "H": [3, 5, 6, 7, 8, 12, 17],
    "W": [3, 5, 6, 7, 9, 16, 21],
}


class Feeder:
    """Floats come as arrays, which a plan converts, or else as tensors with all their bits."""

    def __init__(self, draft, dtype):
        self._draft, self._dtype, self._sizes = draft, dtype, {}
        self._gives_tensors = draft.chance(0.5)

    def feed(self, earlier):
        """Caches may come from the outputs of `earlier` runs: the latest, or any, to branch."""
        draft, caches = self._draft, {}
        self._sizes = {name: n for name, n in self._sizes.items() if draft.chance(0.5)}
        if earlier and draft.caches and draft.chance(0.75):
            outputs = earlier[-1] if draft.chance(0.7) else draft.choose(earlier)
            caches = {past: outputs[whole] for past, whole in draft.caches.items()}
            for name, cache in caches.items():
                self._sizes.update(zip(draft.inputs[name][0], cache.shape, strict=True))
        is_wild = earlier and draft.chance(0.35)
        return {name: self._input(name, is_wild) for name in draft.inputs} | caches

    def _size(self, name):
        if name not in self._sizes:
            is_empty = self._draft.chance(0.01)
            self._sizes[name] = 0 if is_empty else self._draft.choose(_SIZES[name[0]])
        return self._sizes[name]

    def _input(self, name, is_wild):
        draft, dtype, (declared, kind) = self._draft, self._dtype, self._draft.inputs[name]
        shape = tuple(self._size(size) if is_open(size) else size for size in declared)
        if kind is np.bool_:
            return np.asarray(draft.rng.random(shape) < 0.8)
        values = draft.rng.normal(0, 1, shape)
        values = np.asarray(self._wild(values) if is_wild and draft.chance(0.7) else values)
        if self._gives_tensors or name in draft.caches:
            with ft.arithmetic(overflow="saturate"):
                return ft.Tensor(values, dtype)
        return values.astype(kind)

    def _wild(self, values):
        """Cross the limits that plans expect, with all elements or with a few."""
        draft, point, width = self._draft, self._dtype.frac_bits, self._dtype.magnitude_bits
        bits = draft.choose([3, 14, 15, 16, point + 4, point + 9, point + 10, 26, 27, 30, 31, 32])
        edge = 2.0 ** (min(bits, width - 1) - point)
        is_picked = draft.rng.random(values.shape) < draft.choose([0.01, 0.1, 1])
        near = np.sign(values) * edge + draft.rng.integers(-1, 2, values.shape) * 2.0**-point
        special = draft.choose([np.inf, -np.inf, -np.inf, np.nan])
        others = [near, near, abs(near), values * edge / 4, np.round(values * 2) / 2, 0, special]
        return np.where(is_picked, draft.choose(others), values)
