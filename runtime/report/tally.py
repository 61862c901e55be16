"""Running figures on one value of a graph, which take no more room as the samples go by."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fixtensor.fixedpoint.mantissas.conversion import MASK_MAGNITUDE, is_float
from fixtensor.fixedpoint.scalar import Fixed, format_of
from fixtensor.fixedpoint.shapes import Array
from fixtensor.tensor.tensor import Tensor

# A mask with a score added is still this large.
_HUGE = MASK_MAGNITUDE / 2
FLOAT32_EPSILON = 2.0**-23
# Values are compared this many at a time, so that a huge one needs no huge temporaries.
_PIECE = 2**16


def flattened(value: Any) -> Array | None:
    """Ours or ONNX Runtime's value as one array. A list of maps, as from ZipMap, is a matrix."""
    if isinstance(value, dict):
        items = [value[key] for key in sorted(value)]
        return np.array([item.numpy() if isinstance(item, Tensor) else item for item in items])
    if isinstance(value, list):
        parts = [part for part in map(flattened, value) if part is not None]
        if len({part.shape for part in parts}) > 1:
            return np.concatenate([part.ravel() for part in parts])
        return np.stack(parts) if parts else None
    array: Any = value.numpy() if isinstance(value, Tensor) else value
    is_complex = np.iscomplexobj(array)  # its parts are no classes' scores
    return np.ravel([np.real(array), np.imag(array)]) if is_complex else array


@dataclass
class Tally:
    limit: float
    """The magnitude at which the format's range ends."""
    is_fixed: bool = False
    low: float = math.inf
    high: float = -math.inf
    error: float | None = None
    agreeing: int = 0
    compared: int = 0
    total: float = 0.0
    """Of the magnitudes."""
    nonzero: int = 0

    @property
    def peak(self) -> float | None:
        return max(abs(self.low), abs(self.high)) if self.low <= self.high else None

    @property
    def typical(self) -> float:
        """The mean magnitude, without zeros."""
        return self.total / self.nonzero if self.nonzero else 0.0

    def add(self, ours: Array, theirs: Array | None) -> None:
        """Where the float model has no such value, the range is ours and there is no error."""
        self.is_fixed = is_float(ours.dtype)
        if not self.is_fixed or theirs is None:
            self._widen(ours if theirs is None else theirs)
        elif ours.shape != theirs.shape:
            self.error = math.inf
            self._widen(theirs)
        else:
            ours, theirs = ours.ravel(), theirs.ravel()
            for start in range(0, max(ours.size, 1), _PIECE):
                piece = slice(start, start + _PIECE)
                self._widen(self._compare(ours[piece], theirs[piece].astype(np.float64)))

    def _widen(self, values: Array) -> None:
        if values.dtype.kind in "fiu" and (finite := values[np.isfinite(values)]).size:
            self.low = min(self.low, float(finite.min()))
            self.high = max(self.high, float(finite.max()))
            with np.errstate(over="ignore"):
                self.total += float(np.abs(finite, dtype=np.float64).sum())
            self.nonzero += int(np.count_nonzero(finite))

    def _compare(self, ours: Array, theirs: Array) -> Array:
        """Note the error, and return the float values that the format must hold."""
        with np.errstate(invalid="ignore"):
            errors = np.abs(ours - theirs)
        error = errors.max(initial=0)
        if not math.isfinite(error) or np.abs(theirs).max(initial=0) >= _HUGE:
            is_mask = np.isinf(ours) & (np.sign(ours) == np.sign(theirs))
            is_mask &= np.abs(theirs) >= self.limit
            # A mask that fits the format keeps the scores that float32 loses beside it.
            is_noise = (np.abs(theirs) >= _HUGE) & (errors < 4 * FLOAT32_EPSILON * np.abs(theirs))
            errors[is_mask | is_noise | (np.isnan(ours) & np.isnan(theirs))] = 0
            error, theirs = errors.max(), theirs[~is_mask]
        self.error = max(self.error or 0.0, math.inf if math.isnan(error) else float(error))
        return theirs

    def count_agreement(self, ours: Array, theirs: Array) -> None:
        """Numbers agree by their top-1 along the last axis, anything else by being equal."""
        if self.is_fixed and (theirs.ndim < 2 or theirs.shape[-1] < 2):
            return
        if ours.shape != theirs.shape:
            self.compared += max(len(np.atleast_1d(theirs)), 1)
            return
        same = ours.argmax(-1) == theirs.argmax(-1) if self.is_fixed else ours == theirs
        self.agreeing += int(np.sum(same))
        self.compared += np.size(same)


def tally_for(fixed: type[Fixed]) -> Tally:
    return Tally(2.0 ** format_of(fixed).whole_bits)
