"""Conv's sums by their definition, on object arrays, with none of fixtensor's code."""

import numpy as np


def correlated(
    x, w, multiply=np.multiply, *, group=1, strides=1, dilations=1, pads=0, auto_pad="NOTSET"
):
    rank, image = x.ndim - 2, np.array(x.shape[2:])
    strides, dilations = np.broadcast_to(strides, rank), np.broadcast_to(dilations, rank)
    reach = (np.array(w.shape[2:]) - 1) * dilations + 1
    before, after = np.broadcast_to(pads, 2 * rank).reshape(2, rank)
    if auto_pad.startswith("SAME"):
        missing = np.maximum((image - 1) // strides * strides + reach - image, 0)
        before = (missing + (auto_pad == "SAME_LOWER")) // 2
        after = missing - before
    padded = np.zeros((*x.shape[:2], *(before + image + after)), object)
    padded[..., *map(slice, before, before + image)] = x
    y = np.zeros((len(x), len(w), *((padded.shape[2:] - reach) // strides + 1)), object)
    for sample, output, *step in np.ndindex(y.shape):
        first, corner = output // (len(w) // group) * w.shape[1], step * strides
        taps = map(slice, corner, corner + reach, dilations)
        patch = padded[sample, first : first + w.shape[1], *taps]
        y[sample, output, *step] = multiply(patch, w[output]).sum()
    return y
