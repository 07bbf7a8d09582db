"""What is sent and answered. These classes are the published schema."""

from typing import Any, Generic, Literal, TypeVar

from pydantic import BaseModel, Field

T = TypeVar("T")

KEY_VARIABLE = "SWERM_SERVE_KEY"
MOST_ITEMS = 1024
SCORE_ROUTE = "/v1/score"
REWARD_ROUTE = "/v1/reward"


class Rollout(BaseModel):
    """An attempt at a task. Only rewards read `resolved` and `finished`. One that is not valid fails alone."""

    messages: list[dict[str, Any]] = Field([], description="Chat messages, each with `role` and `content`.")
    patch: str | None = Field(None, description="The final diff, or null where it is not known.")
    instance_id: str | None = Field(None, description="The task's id.")
    resolved: bool | None = Field(
        None, description="Whether the tests pass. If unknown, a server with tasks runs them."
    )
    finished: bool | None = Field(None, description="False if the agent stopped without submitting.")


class Problem(BaseModel):
    kind: Literal["refused", "outage", "bug"] = Field(
        description="`refused`: the input or the set-up must be mended. `outage`: another try may work."
    )
    message: str


class Failed(BaseModel):
    error: Problem


class Results(BaseModel, Generic[T]):
    results: list[T | Failed] = Field(description="One for each item, in their order.")


class Health(BaseModel):
    status: Literal["ok"] = "ok"
    version: str
    routes: list[str] = Field(description="Those that this server was started to answer.")
