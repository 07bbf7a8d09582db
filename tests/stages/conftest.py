import pytest

from swerm.collectors.rollouts import policy
from tests.recipes import example_script
from tests.servers import Provider, serving


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(policy, "FIRST_WAIT", 0.01)


@pytest.fixture
def provider():
    with serving(Provider(example_script)) as server:
        yield server
