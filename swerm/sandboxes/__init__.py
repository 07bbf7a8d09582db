"""Where agents and tests run. Each kind of engine is one module, and one line of ENGINES."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pkgutil import resolve_name

from swerm.recipe import Sandboxes
from swerm.sandboxes.base import Engine

# By `sandbox.kind`. An engine is imported only when it is used, since its client library can be slow to load.
ENGINES = {
    "docker": "swerm.sandboxes.docker:DockerEngine",
    "apptainer": "swerm.sandboxes.apptainer:ApptainerEngine",
    "local": "swerm.sandboxes.local:LocalEngine",
}


@contextmanager
def open_engine(settings: Sandboxes, workers: int) -> Iterator[Engine]:
    """An engine that leaves no sandbox behind, however the block ends. About `workers` threads will use it."""
    engine: Engine = resolve_name(ENGINES[settings.kind])(settings, workers)
    with closing(engine):
        yield engine
