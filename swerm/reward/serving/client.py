"""Asks `swerm serve` for rewards."""

import json
from collections.abc import Mapping
from typing import Any

from swerm.errors import Outage, UserError
from swerm.reward.rollouts import FIELDS, check_names
from swerm.reward.serving.protocol import KEY_VARIABLE, REWARD_ROUTE, Failed, Results
from swerm.reward.source import Reward, RewardSource
from swerm.verifiers.attempts import BadAttempt, known
from swerm.verifiers.remote.connection import Connection, checked_address

MOST_CONNECTIONS = 64


class _ServeConnection(Connection):
    key_variable = KEY_VARIABLE
    advice = f"Check that `url` is the address of `swerm serve`, and that {KEY_VARIABLE} is the same on both sides."


class ServedRewards(RewardSource):
    def __init__(self, url: str) -> None:
        super().__init__()
        self._connection = _ServeConnection(checked_address(url).removesuffix("/v1"), MOST_CONNECTIONS)

    def reward(self, rollout: Mapping[str, Any]) -> Reward:
        check_names(rollout)  # A trainer's other values are not sent, so the server could not see a slip.
        item = {name: rollout[name] for name in ("messages", *FIELDS) if name in rollout}
        reply = self._connection.request(REWARD_ROUTE, json.dumps({"items": [item]}, default=_as_json).encode())
        try:
            (result,) = Results[Reward].model_validate(reply).results
        except ValueError:
            raise UserError(f"{self._connection.address} gave no reward. {self._connection.advice}") from None
        if not isinstance(result, Failed):
            return result
        if result.error.kind == "outage":
            raise Outage("run", result.error.message)
        raise UserError(result.error.message)


def _as_json(value: Any) -> Any:
    """For the values of numpy, pandas and torch."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if known(value) is None:
        return None
    raise BadAttempt(f"A rollout holds a {type(value).__name__}, which cannot be sent as JSON.")
