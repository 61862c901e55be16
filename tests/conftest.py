import gc
import os
import weakref

import pytest
from hypothesis import HealthCheck, settings

from fixtensor.engine.tape import formulas
from fixtensor.fixedpoint.formulas.cpu import jit
from fixtensor.fixedpoint.formulas.settings import forced_engine
from fixtensor.fixedpoint.integers.array import _traced
from support.claims import check_claims
from support.fallbacks import forbid_hidden_faults, plain_check

_QUIET = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=25, derandomize=True, **_QUIET)
settings.register_profile("thorough", max_examples=1000, **_QUIET)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture(autouse=True, scope="session")
def _claims_and_fallbacks_are_checked():
    with pytest.MonkeyPatch.context() as patch:
        check_claims(patch)
        forbid_hidden_faults(patch)
        yield


def pytest_unconfigure():
    gc.freeze()  # or pytest, on its way out, walks every traced formula several times


@pytest.fixture(params=["interpreted", "compiled"])
def engine(request):
    """Run a test on both engines, however small its arrays."""
    with forced_engine(request.param):
        yield request.param


@pytest.fixture
def compiled():
    """Have every session run as a compiled plan from the first."""
    with forced_engine("compiled"):
        yield


@pytest.fixture
def restart(tmp_path, monkeypatch):
    """Start as a new process would, with an empty cache; and again, keeping it, when called."""
    monkeypatch.setenv("FIXTENSOR_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(jit, "_check", plain_check)

    def start_again():
        monkeypatch.setattr(jit, "_kernels", weakref.WeakValueDictionary())
        monkeypatch.setattr(jit, "_rejected", {})
        forget_traces()

    start_again()
    with forced_engine("compiled"):
        yield start_again
    forget_traces()


def forget_traces():
    _traced.cache_clear()
    formulas._traced.cache_clear()
