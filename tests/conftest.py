import os

import pytest
from hypothesis import HealthCheck, settings

from fixtensor.fixedpoint.compiler.settings import forced_engine

_QUIET = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=25, derandomize=True, **_QUIET)
settings.register_profile("thorough", max_examples=1000, **_QUIET)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture(params=["interpreted", "compiled"])
def engine(request):
    """Run a test on both engines, however small its arrays."""
    with forced_engine(request.param):
        yield request.param
