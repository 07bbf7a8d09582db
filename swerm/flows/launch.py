"""How the command line starts the flow: once, or on a schedule."""

import logging
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from multiprocessing.pool import ThreadPool
from pathlib import Path

from prefect import serve
from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
from prefect.deployments.runner import DeploymentApplyError, RunnerDeployment
from prefect.schedules import Cron
from prefect.settings import get_current_settings
from prefect.types.entrypoint import EntrypointType

from swerm.display.console import say
from swerm.errors import Outage, UserError
from swerm.flows.recipes import recipe_flow
from swerm.records import fingerprint
from swerm.support.parallel import let_ctrl_c_interrupt

SERVER_START_SECONDS = 180
"""Prefect's own 20 are too few for a busy machine."""


def _quieten() -> None:
    """Prefect's lines still reach its UI. The terminal shows ours."""
    for name in ("", "prefect"):
        for handler in logging.getLogger(name).handlers:
            if handler.name == "console":
                handler.setLevel(logging.CRITICAL + 1)


def _check_server() -> str | None:
    import httpx2

    if url := get_current_settings().api.url:
        try:
            reply = httpx2.get(f"{url.rstrip('/')}/health", timeout=10)
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise UserError(
                f"No Prefect server answers at {url} ({error}). Start it, or unset PREFECT_API_URL."
            ) from None
        is_web_page = reply.is_success and "html" in reply.headers.get("Content-Type", "")
        if is_web_page or reply.status_code == 404:
            raise UserError(f"PREFECT_API_URL is {url}, which is not Prefect's API. That usually ends in /api.")
    return url


@contextmanager
def _temporary_server() -> Iterator[None]:
    """Starts the server that Prefect would start for itself, and ties its life to this process.

    A terminal sends Ctrl-C to every process of a command. If the server ended first, the flow would spend over a minute
    trying to report to it. So it starts from a thread that blocks the signal, and inherits that.
    """
    from prefect.server.api.server import SubprocessASGIServer

    server = SubprocessASGIServer()  # Prefect's clients get this same one, and it is stopped at exit.
    let_ctrl_c_interrupt()
    seconds = max(SERVER_START_SECONDS, get_current_settings().server.ephemeral.startup_timeout_seconds)
    with ThreadPool(1, signal.pthread_sigmask, (signal.SIG_BLOCK, {signal.SIGINT})) as thread:
        try:
            thread.apply(server.start, [seconds])
        except Exception as error:  # Prefect raises RuntimeError, or whatever its HTTP client does.
            server.stop()
            raise Outage(
                "run",
                f"Prefect's temporary server did not start, so nothing was run ({error}). If the machine is busy, run "
                f"again, or set PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS above {seconds}. "
                "Or run `prefect server start`, and set PREFECT_API_URL.",
            ) from None
    assert server.server_process is not None
    # After `kill -9` nothing of ours runs, but this shell's input ends.
    script = f"read -r _; kill {server.server_process.pid}"
    with subprocess.Popen(["sh", "-c", script], stdin=subprocess.PIPE, start_new_session=True) as watcher:
        try:
            yield
        finally:
            watcher.kill()


def run_once(recipe: Path) -> None:
    _quieten()
    with nullcontext() if _check_server() else _temporary_server():
        recipe_flow(str(recipe.resolve()))


def schedule(recipe: Path, cron: str, timezone: str, work_pool: str | None, train: bool) -> None:
    if _check_server() is None:
        raise UserError(
            "A schedule needs a Prefect server that stays up. Run `prefect server start`, and set PREFECT_API_URL."
        )
    try:
        deployment = RunnerDeployment.from_flow(
            recipe_flow,
            name=f"{recipe.stem}-{fingerprint(recipe.resolve())[:6]}",
            schedule=Cron(cron, timezone=timezone),
            parameters={"recipe": str(recipe.resolve()), "with_training": train},
            # A run that is due while the last one goes on is cancelled, so runs never pile up.
            concurrency_limit=ConcurrencyLimitConfig(limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW),
            work_pool_name=work_pool,
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        if work_pool:
            deployment.apply()
    except (ValueError, DeploymentApplyError) as error:
        raise UserError(
            f"Prefect refuses the schedule: {' '.join(str(error).split())[:300]} "
            "Check --cron, --timezone and --work-pool."
        ) from None
    say(
        f"Scheduled swerm/{deployment.name} for {cron} ({timezone})"
        + (f" on {work_pool}." if work_pool else ". Serving it until stopped.")
    )
    if not work_pool:
        _quieten()
        serve(deployment, pause_on_shutdown=False, print_starting_message=False)
