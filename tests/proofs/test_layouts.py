import json

import numpy as np
import pytest

import fixtensor as ft
from support.circuits import read_json
from support.graphs import parsed

X = np.arange(24).reshape(1, 2, 3, 4)
MODEL = parsed("g (float[1, 2, 3, 4] x) => (y) { y = Flatten(x) }")


def exported(folder, source):
    session = ft.Session(MODEL, "f0w16")
    ft.vectors.export(session, {"x": X}, folder, target="circom", signals={"s": source})
    return np.array(read_json(folder / "circom/case_0/input.json")["s"], int)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("x.T", X.T),
        ("x.NCHW", X),
        ("x.NHWC", np.einsum("nchw->nhwc", X)),
        ("x.HWIO", np.einsum("oihw->hwio", X)),
        ("x.T3012", X.transpose(3, 0, 1, 2)),
        ("y.1x2x12.NWC", np.einsum("ncw->nwc", X.reshape(1, 2, 12))),
        ("y.2x3x4.T120", X[0].transpose(1, 2, 0)),
    ],
)
def test_a_signal_takes_any_order_of_axes(tmp_path, source, expected):
    assert exported(tmp_path / "v", source).tolist() == expected.tolist()
    (tmp_path / "w.json").write_text(json.dumps({"s": expected.tolist(), "y": [*range(24)]}))
    assert ft.vectors.diff_witness(tmp_path / "v", tmp_path / "w.json").difference is None


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("y.NHWC", r"'y.NHWC': NHWC does not order the 2 axes of shape \[1, 24\]"),
        ("x.NHWI", "does not order"),
        ("x.T0012", "does not order"),
        ("x.5x5.T", r"cannot be read as \[5, 5\]"),
        ("z.NHWC", "no tensor or hint 'z.NHWC'"),
    ],
)
def test_an_order_that_does_not_fit_is_refused(tmp_path, source, message):
    with pytest.raises(ft.FixtensorError, match=message):
        exported(tmp_path / "v", source)
