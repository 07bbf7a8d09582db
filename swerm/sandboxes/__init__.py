"""Where agents and tests run: Docker, or a local folder for trusted code."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from swerm.recipe import Sandboxes
from swerm.sandboxes.base import Engine


@contextmanager
def open_engine(settings: Sandboxes, workers: int) -> Iterator[Engine]:
    """An engine that leaves no sandbox behind, however the block ends."""
    engine: Engine
    if settings.kind == "local":
        from swerm.sandboxes.local import LocalEngine

        engine = LocalEngine(settings)
    else:
        from swerm.sandboxes.docker import DockerEngine

        engine = DockerEngine(settings, workers)
    with closing(engine):
        yield engine
