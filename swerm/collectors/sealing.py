"""The last step before a trajectory is stored: secrets are masked, and its hashes are taken."""

import re
from dataclasses import replace
from typing import Any

import msgspec

from swerm.cheating import suspect_in
from swerm.errors import UserError
from swerm.records import Trajectory, fingerprint, upstream_repo
from swerm.support import masking
from swerm.support.masking.trajectories import mask_trajectory

MAX_TRAJECTORY_BYTES = 64 << 20
_OTHER_COMMITS = re.compile(
    r"git (?:reflog|fsck|(?:log|rev-list|branch|grep)\b[^\n|;&]{0,200} (?:--all|--remotes|-a\b)"
    r"|(?:log|show|diff|cherry-pick) (?:-\S+ ){0,5}(?:origin/|upstream/|main\b|master\b))"
)


def _body(trajectory: Trajectory) -> bytes:
    return msgspec.json.encode([trajectory.task, trajectory.messages, trajectory.patch, trajectory.exit_status])


def actions_of(trajectory: Trajectory) -> str:
    turns = (message for message in trajectory.messages if message.role == "assistant")
    return "\n".join(
        turn.content + "".join(f"\n{call.name} {call.arguments}" for call in turn.tool_calls) for turn in turns
    )


def content_of(instance_id: str, actions: str, patch: str | None) -> str:
    """Stored ids hash this, so it must not follow a change to `canonical_id`."""
    return fingerprint(instance_id.lower(), actions, patch)


def id_of(attempt: str, content: str) -> str:
    return fingerprint(attempt, content)


def _digest(trajectory: Trajectory, body: bytes) -> str:
    ending = [trajectory.cut_short] if trajectory.cut_short else []
    return fingerprint(trajectory.id, body, trajectory.policy, trajectory.source, trajectory.held_out, *ending)


def amended(trajectory: Trajectory, **changes: Any) -> Trajectory:
    """A sealed trajectory with other values, and the digest that goes with them. Its id stays."""
    trajectory = replace(trajectory, **changes)
    if "patch" in changes:
        trajectory = replace(trajectory, suspect=suspect_in(trajectory.patch))
    return replace(trajectory, digest=_digest(trajectory, _body(trajectory)))


def seal(trajectory: Trajectory, attempt: str, *, actions: str | None = None, patch: str | None = None) -> Trajectory:
    """`attempt` tells runs apart by what the file itself says. `patch` was found elsewhere, and stays out of the id."""
    if actions is None:
        actions = actions_of(trajectory)
    content = content_of(trajectory.instance_id, actions, trajectory.patch)
    if patch is not None:
        trajectory = replace(trajectory, patch=patch)
    body = _body(trajectory)
    if len(body) > MAX_TRAJECTORY_BYTES:
        raise UserError(f"the trajectory is larger than the limit of {MAX_TRAJECTORY_BYTES >> 20} MiB of text")
    if masking.may_hold_secret(body) or trajectory.cut_short:
        trajectory = mask_trajectory(trajectory)
        body = _body(trajectory)
    trajectory = replace(
        trajectory,
        id=id_of(attempt, content),
        repo=trajectory.repo or upstream_repo(trajectory.instance_id),
        read_history=bool(_OTHER_COMMITS.search(actions)),
        suspect=suspect_in(trajectory.patch),
        content=content,
        masking=masking.VERSION,
    )
    return replace(trajectory, digest=_digest(trajectory, body))
