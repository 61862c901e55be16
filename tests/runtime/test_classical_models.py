"""Exported models in FP16x16, beside the outputs that ONNX Runtime gave."""

import pickle

import numpy as np
import pytest

import fixtensor as ft
from support.shared import SHARED, needs_shared

pytestmark = needs_shared
MODELS = SHARED / "models"


def as_floats(value):
    if isinstance(value, list):
        return np.array([[float(score) for score in row.values()] for row in value])
    return value.numpy()


def inputs_of(name):
    return dict(np.load(MODELS / f"{name}.input.npz"))


def outputs_of(name):
    """Pairs of our output and ONNX Runtime's."""
    ours = ft.Session(MODELS / f"{name}.onnx").run(None, inputs_of(name))
    theirs = np.load(MODELS / f"{name}.output.npz").values()
    return list(zip(map(as_floats, ours), theirs, strict=True))


@pytest.mark.parametrize(
    ("name", "tolerance"),
    [
        ("sk_logreg_cancer", 2e-3),
        ("sk_scaler_logreg_cancer", 2e-3),
        ("sk_mlp_digits", 2e-3),
        ("sk_svc_cancer", 2e-3),
        ("sk_svcproba_wine", 2e-3),
        ("torch_lstm", 2e-3),
        ("sk_linreg_diabetes", 2.4e-2),
        ("xgb_cancer", 2.6e-5),
        ("lgbm_cancer", 2.6e-5),
        ("xgbreg_diabetes", 1.2e-4),
        ("torch_cnn_qdq", 0.64),  # four steps of its output's quantisation
    ],
)
def test_outputs_are_close(name, tolerance):
    for ours, theirs in outputs_of(name):
        assert ours.shape == theirs.shape
        assert np.abs(ours - theirs).max() <= tolerance


@pytest.mark.parametrize("name", ["sk_forest_wine", "sk_gboost_cancer"])
def test_trees_agree_on_labels(name):
    """An input within one unit of a threshold may take the other branch."""
    (labels, their_labels), (scores, their_scores) = outputs_of(name)
    assert (labels == their_labels).mean() >= 0.99
    assert np.abs(scores - their_scores).max() <= 0.058


@pytest.mark.parametrize("name", ["lgbm_cancer", "sk_svcproba_wine"])
def test_bits_depend_neither_on_the_batch_nor_on_pickling(name):
    session = ft.Session(MODELS / f"{name}.onnx")
    ((key, rows),) = inputs_of(name).items()
    whole = as_floats(session.run(None, {key: rows})[1])
    copy = pickle.loads(pickle.dumps(session))
    for row in range(0, len(rows), 23):
        assert (as_floats(copy.run(None, {key: rows[row : row + 1]})[1]) == whole[row]).all()
