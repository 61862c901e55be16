import pytest

from fixtensor.engine import calls


@pytest.fixture
def planned(monkeypatch):
    """Whether each call of a plan gave results."""
    outcomes, run = [], calls._Plan.run

    def noted(plan, inputs):
        outcomes.append((results := run(plan, inputs)) is not None)
        return results

    monkeypatch.setattr(calls._Plan, "run", noted)
    return outcomes
