"""How the command line starts the flow: once, or on a schedule."""

import logging
from pathlib import Path

from prefect import serve
from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
from prefect.deployments.runner import DeploymentApplyError, RunnerDeployment
from prefect.schedules import Cron
from prefect.settings import get_current_settings
from prefect.types.entrypoint import EntrypointType

from swerm.console import say
from swerm.errors import UserError
from swerm.flows.recipes import recipe_flow
from swerm.records import fingerprint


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
            httpx2.get(f"{url.rstrip('/')}/health", timeout=10)
        except httpx2.HTTPError as error:
            raise UserError(
                f"No Prefect server answers at {url} ({error}). Start it, or unset PREFECT_API_URL."
            ) from None
    return url


def run_once(recipe: Path) -> None:
    _check_server()
    _quieten()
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
