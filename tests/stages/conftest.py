import pytest

from swerm.collectors.rollouts import gateway
from tests.recipes import example_script
from tests.servers import Provider, serving


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(gateway, "FIRST_WAIT", 0.01)


@pytest.fixture
def provider():
    with serving(Provider(example_script)) as server:
        yield server
