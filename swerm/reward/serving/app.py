"""The routes of `swerm serve`."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from typing import Any, TypeVar

import anyio
from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException as AnyHTTPException
from starlette.requests import ClientDisconnect

import swerm
from swerm.errors import Outage, UserError
from swerm.prompt.tokens import Uncountable
from swerm.records import Trajectory
from swerm.reward.serving.guard import admit, read_items
from swerm.reward.serving.protocol import (
    MOST_ITEMS,
    REWARD_ROUTE,
    SCORE_ROUTE,
    Failed,
    Health,
    Problem,
    Results,
    Rollout,
)
from swerm.reward.source import AGREEMENT_IS_NO_REWARD, Reward, RewardSource
from swerm.verifiers.attempts import BadAttempt, task_key, to_trajectory
from swerm.verifiers.reward_model import RewardModel
from swerm.verifiers.verifier import Score

T = TypeVar("T")
logger = logging.getLogger(__name__)

LONGEST_MESSAGE = 1000
"""A message may quote the input."""
_ITEMS = {"type": "array", "maxItems": MOST_ITEMS, "items": Rollout.model_json_schema()}
_BODY = {"type": "object", "required": ["items"], "properties": {"items": _ITEMS}}
# The body is read by hand, to stop at the limit on its size, so FastAPI must be told what it holds.
_BATCH_ROUTE: dict[str, Any] = {
    "openapi_extra": {"requestBody": {"required": True, "content": {"application/json": {"schema": _BODY}}}},
    "responses": {"4XX": {"model": Failed, "description": "The whole request was refused."}},
    "dependencies": [Depends(HTTPBearer(auto_error=False))],
}


@dataclass(frozen=True)
class Service:
    model: RewardModel
    rewards: RewardSource | None
    """None where the model can be no reward."""
    threads: int
    """How many items each route works on at once."""
    most_bytes: int
    key: str = ""


def create_app(service: Service) -> FastAPI:
    # FastAPI's own pages for the schema load scripts from the internet.
    app = FastAPI(title="swerm", version=swerm.__version__, docs_url=None, redoc_url=None)
    app.add_exception_handler(AnyHTTPException, _refusal)
    app.add_exception_handler(ClientDisconnect, _refusal)
    # Rewards may wait minutes for tests, and must not take the threads that scores need.
    scoring, rewarding = anyio.CapacityLimiter(service.threads), anyio.CapacityLimiter(service.threads)

    async def items_of(request: Request) -> list[Any]:
        admit(request, service.key)
        return await read_items(request, service.most_bytes)

    @app.get("/health")
    async def health() -> Health:
        """Answers once the model is loaded and its server has been checked. It needs no key."""
        return Health(version=swerm.__version__, routes=[SCORE_ROUTE, *([REWARD_ROUTE] if service.rewards else [])])

    @app.post(SCORE_ROUTE, **_BATCH_ROUTE)
    async def score(request: Request) -> Results[Score]:
        """A verifier that compares attempts needs all of a task's in one request."""
        items = await items_of(request)
        if service.model.compares_attempts:
            results = await anyio.to_thread.run_sync(_score_together, service.model, items, limiter=scoring)
        else:
            results = await _each(service.model.score_one, items, request, scoring)
        return Results[Score](results=results)

    @app.post(REWARD_ROUTE, **_BATCH_ROUTE)
    async def reward(request: Request) -> Results[Reward]:
        """The reward of each rollout, in the mode that the server was started in."""
        items = await items_of(request)
        if service.rewards is None:
            raise HTTPException(HTTPStatus.CONFLICT, AGREEMENT_IS_NO_REWARD)
        return Results[Reward](results=await _each(service.rewards.reward, items, request, rewarding))

    return app


async def _refusal(_: Request, error: Exception) -> JSONResponse:
    refusal = error if isinstance(error, AnyHTTPException) else HTTPException(HTTPStatus.BAD_REQUEST)
    failed = Failed(error=Problem(kind="refused", message=refusal.detail))
    return JSONResponse(failed.model_dump(), refusal.status_code, refusal.headers)


async def _each(
    work: Callable[[Any], T], items: list[Any], request: Request, threads: anyio.CapacityLimiter
) -> list[T | Failed]:
    """A batch queues only as many items as there are threads, so a small request never waits for all of a large one."""
    results: dict[int, T | Failed] = {}
    waiting = iter(enumerate(items))

    async def take_turns() -> None:
        for at, item in waiting:
            results[at] = await anyio.to_thread.run_sync(_or_failed, partial(_on_item, work, item), limiter=threads)
            if await request.is_disconnected():
                return

    async with anyio.create_task_group() as group:
        for _ in range(min(len(items), int(threads.total_tokens))):
            group.start_soon(take_turns)
    if len(results) < len(items):
        raise ClientDisconnect
    return [results[at] for at in range(len(items))]


def _on_item(work: Callable[[Any], T], item: Any) -> T:
    if not isinstance(item, dict):
        raise BadAttempt("An item must be an object, with `messages` and `patch`.")
    return work(item)


def _or_failed(work: Callable[[], T]) -> T | Failed:
    try:
        return work()
    except (UserError, Uncountable, RecursionError) as error:
        problem = Problem(kind="refused", message=_brief(error))
    except Outage as outage:
        problem = Problem(kind="outage", message=_brief(outage))
    except Exception as error:  # Whatever one item meets, the others are answered.
        logger.exception(f"An item met a bug in swerm: {error!r}")
        problem = Problem(kind="bug", message=_brief(repr(error)))
    return Failed(error=problem)


def _brief(error: object) -> str:
    return str(error)[:LONGEST_MESSAGE].encode(errors="replace").decode()


def _score_together(model: RewardModel, items: list[Any]) -> list[Score | Failed]:
    """An item that cannot be read is left out of the comparison."""

    def read(item: Any) -> Trajectory:
        attempt = to_trajectory(item, needs_steps=model.verifier.needs_steps)
        if not task_key(attempt):
            raise BadAttempt("Attempts are compared by task, so each needs an `instance_id`, or its task's text.")
        return attempt

    results: dict[int, Score | Failed] = {}
    tasks: dict[str, dict[int, Trajectory]] = {}
    for at, item in enumerate(items):
        attempt = _or_failed(partial(_on_item, read, item))
        if isinstance(attempt, Failed):
            results[at] = attempt
        else:
            tasks.setdefault(task_key(attempt), {})[at] = attempt
    for attempts in tasks.values():
        scores = _or_failed(partial(model.score, attempts.values()))
        results.update(zip(attempts, [scores] * len(attempts) if isinstance(scores, Failed) else scores, strict=True))
    return [results[at] for at in range(len(items))]
