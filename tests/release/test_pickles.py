"""New pickles name no internal module, and old ones open wherever the code has moved."""

import copyreg
import importlib
import io
import pickle
import pickletools
import pkgutil
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
from numpy.exceptions import AxisError

import fixtensor as ft
from fixtensor.migrations import MOVED
from release import pickles, surface

pytestmark = pytest.mark.filterwarnings("ignore::fixtensor.FixtensorWarning")

PUBLIC_MODULES = {*surface.MODULES, "fixtensor.errors", "fixtensor.results"}
CLASSES = {
    f"{module.__name__}.{name}": value
    for module in map(importlib.import_module, sorted(PUBLIC_MODULES))
    for name in module.__all__
    if isinstance(value := getattr(module, name), type)
}


def internal_modules(pickled):
    """Protocol 3 writes each module's name out, where later ones may refer to an earlier string."""
    named = (x.split()[0] for code, x, _ in pickletools.genops(pickled) if code.name == "GLOBAL")
    return {module for module in named if module.startswith("fixtensor")} - PUBLIC_MODULES


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    with tarfile.open(Path(__file__).with_name("0.1.0-3cc1ac6") / "files.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        # Importing Dask registers a reducer that loses the fields of NumPy's own error.
        patch.delitem(copyreg.dispatch_table, AxisError, raising=False)
        yield {name: make() for name, (make, _) in pickles.SAMPLES.items()}


def test_an_internal_module_is_noticed():
    assert internal_modules(pickle.dumps([ft.migrations.first_session], 3)) == {
        "fixtensor.migrations"
    }


@pytest.mark.parametrize("name", pickles.SAMPLES)
def test_a_new_pickle_names_no_internal_module(name, samples):
    pickled = pickle.dumps(samples[name], 3)
    assert internal_modules(pickled) == set()
    _, use = pickles.SAMPLES[name]
    assert use(pickle.loads(pickled)) == use(samples[name])


def test_every_public_class_is_among_the_samples(samples):
    met = set()

    class Watcher(pickle.Pickler):
        def persistent_id(self, value):
            met.update(type(value).__mro__)

    Watcher(io.BytesIO()).dump(samples)
    assert [name for name, kind in CLASSES.items() if kind not in met] == []


@pytest.mark.parametrize("name", CLASSES)
def test_a_class_goes_by_its_public_name(name):
    kind = CLASSES[name]
    assert f"{kind.__module__}.{kind.__qualname__}" == name
    assert pickle.loads(pickle.dumps(kind)) is kind


@pytest.mark.parametrize("bits", [2, 31, 32, 63, 64, 127, 128])
def test_mantissas_of_every_width_survive(bits):
    dtype, raw = ft.fixed_format(0, bits), [0, 1, -1, 2**bits - 2, 2**bits - 1, -(2**bits)]
    whole = ft.Tensor.from_raw(raw, dtype)
    for index in (slice(None), slice(3), slice(None, None, -2), slice(0), 3):
        loaded = pickle.loads(pickle.dumps(whole[index]))
        assert loaded.dtype is dtype
        assert loaded.raw.tolist() == raw[index]
        assert (loaded == 1).numpy().tolist() == np.equal(np.array(raw[index], object), 1).tolist()


@pytest.mark.parametrize("old", MOVED)
def test_an_old_path_leads_to_what_it_is_mapped_to(old):
    module, _, name = f"fixtensor.{old}".rpartition(".")
    holder, _, member = f"fixtensor.{MOVED[old]}".rpartition(".")
    found = pickle.loads(f"c{module}\n{name}\n.".encode())
    assert found is pkgutil.resolve_name(f"{holder}:{member}")


@pytest.mark.parametrize(
    "old", ["fixedpoint.errors._AxisError", "vectors.fields.Field", "runtime.trace.NodeTrace"]
)
def test_an_old_pickle_may_be_the_first_to_import_fixtensor(old):
    module, _, name = f"fixtensor.{old}".rpartition(".")
    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer).__name__)"
    pickled = f"c{module}\n{name}\n.".encode()
    printed = subprocess.check_output([sys.executable, "-c", script], input=pickled)
    assert printed.decode().strip() == MOVED[old].rpartition(".")[2]


def test_other_names_stay_unknown():
    with pytest.raises(ImportError):
        from fixtensor.vectors.fields import prime_field  # noqa: F401
    with pytest.raises(ImportError):
        importlib.import_module("fixtensor.vectors.absent")
