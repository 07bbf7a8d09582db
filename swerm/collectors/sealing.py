"""The last step before a trajectory is stored: secrets are masked, and its hashes are taken."""

import re
from dataclasses import replace

import msgspec

from swerm.errors import UserError
from swerm.masking import MASK, mask, may_hold_secret
from swerm.records import Message, ToolCall, Trajectory, fingerprint, upstream_repo

MAX_TRAJECTORY_BYTES = 64 << 20
_OTHER_COMMITS = re.compile(
    r"git (?:reflog|fsck|(?:log|rev-list|branch|grep)\b[^\n|;&]{0,200} (?:--all|--remotes|-a\b)"
    r"|(?:log|show|diff|cherry-pick) (?:-\S+ ){0,5}(?:origin/|upstream/|main\b|master\b))"
)


def _masked(trajectory: Trajectory) -> Trajectory:
    def message(m: Message) -> Message:
        calls = tuple(ToolCall(call.name, mask(call.arguments)) for call in m.tool_calls)
        return Message(m.role, mask(m.content), mask(m.reasoning), calls)

    return replace(
        trajectory,
        task=mask(trajectory.task),
        messages=tuple(map(message, trajectory.messages)),
        patch=trajectory.patch and mask(trajectory.patch),
        exit_status=mask(trajectory.exit_status),
    )


def _body(trajectory: Trajectory) -> bytes:
    return msgspec.json.encode([trajectory.task, trajectory.messages, trajectory.patch, trajectory.exit_status])


def seal(trajectory: Trajectory, attempt: str, *, actions: str | None = None, patch: str | None = None) -> Trajectory:
    """`attempt` tells runs apart by what the file itself says. `patch` was found elsewhere, and stays out of the id."""
    if actions is None:
        turns = (m for m in trajectory.messages if m.role == "assistant")
        actions = "\n".join(m.content + "".join(f"\n{c.name} {c.arguments}" for c in m.tool_calls) for m in turns)
    content = fingerprint(trajectory.instance_id.lower(), actions, trajectory.patch)
    trajectory = replace(trajectory, patch=trajectory.patch if patch is None else patch)
    if len(body := _body(trajectory)) > MAX_TRAJECTORY_BYTES:
        raise UserError(f"the trajectory is larger than the limit of {MAX_TRAJECTORY_BYTES >> 20} MiB of text")
    if may_hold_secret(body):
        before, body = body.count(MASK.encode()), _body(trajectory := _masked(trajectory))
        trajectory = replace(trajectory, masked=body.count(MASK.encode()) - before)
    identity = fingerprint(attempt, content)
    return replace(
        trajectory,
        id=identity,
        repo=trajectory.repo or upstream_repo(trajectory.instance_id),
        read_history=bool(_OTHER_COMMITS.search(actions)),
        content=content,
        digest=fingerprint(identity, body, trajectory.policy, trajectory.source, trajectory.held_out),
    )
