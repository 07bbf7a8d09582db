import pytest

from swerm.labelers.grader import Grader
from swerm.recipe import Labelling, Sandboxes
from swerm.sandboxes import open_engine
from swerm.store import Store


@pytest.fixture(scope="module")
def engine(client):
    with open_engine(Sandboxes(memory_gb=0.5, processes=256), 2) as opened:
        yield opened


@pytest.fixture(scope="module")
def grader(engine, tmp_path_factory):
    return Grader(Store(tmp_path_factory.mktemp("store"), create=True), engine, Labelling(workers=2))
