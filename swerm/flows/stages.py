"""Runs a stage function as a Prefect task, with its progress in the UI."""

import contextvars
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, ParamSpec, TypeVar

from prefect import task
from prefect.artifacts import create_progress_artifact, create_table_artifact, update_progress_artifact
from prefect.cache_policies import NO_CACHE

from swerm.flows.worker import worker_process
from swerm.support.progress import Progress

UPDATE_SECONDS = 5
P = ParamSpec("P")
R = TypeVar("R")


def _mirror_progress(over: threading.Event) -> None:
    earlier, artifacts = Progress.latest, dict[Progress, Any]()
    while True:
        last = over.wait(UPDATE_SECONDS)
        with suppress(Exception):  # The UI must never stop the work.
            latest = Progress.latest
            if latest and latest is not earlier and latest not in artifacts:
                artifacts[latest] = create_progress_artifact(0, description=latest.name)
            for progress, artifact in artifacts.items():
                update_progress_artifact(artifact, 100 * progress.done / max(progress.total, 1))
        if last:
            return


def stage(name: str, function: Callable[P, R], *arguments: P.args, **options: P.kwargs) -> R:
    """Prefect is given no argument and no result: it would walk through every task and row to find its own futures."""
    results: list[R] = []

    @task(name=name, task_run_name=name, cache_policy=NO_CACHE, persist_result=False)
    def run() -> None:
        over = threading.Event()
        mirror = threading.Thread(target=contextvars.copy_context().run, args=[_mirror_progress, over], daemon=True)
        mirror.start()
        try:
            results.append(function(*arguments, **options))
        finally:
            over.set()
        mirror.join(UPDATE_SECONDS)

    run()
    return results[0]


def stage_apart(name: str, function: Callable[P, R], *arguments: P.args, **options: P.kwargs) -> R:
    """A stage that forks workers, which it could not do safely among Prefect's threads."""
    with worker_process() as worker:
        return stage(name, lambda: worker.call(function, *arguments, **options))


def show_table(key: str, rows: list[dict[str, Any]]) -> None:
    if rows:
        create_table_artifact(rows, key=f"swerm-{key}", description=key.capitalize())
