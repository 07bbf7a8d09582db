"""The lines of a score file. Each names its verifier and its input, so that it is used again only for those."""

import math
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import msgspec

from swerm.records import Trajectory, fingerprint
from swerm.store import Store
from swerm.verifiers.reward_model import RewardModel

EXCERPT_CHARS = 1500
CHECKED_LINES = 4
Line = dict[str, Any]


def read_lines(path: Path) -> dict[str, Line]:
    """By trajectory. What follows the last line end is half a line."""
    whole_lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    lines = (msgspec.json.decode(line, type=Line) for line in whole_lines)
    return {line["trajectory_id"]: line for line in lines}


def _input_hash(trajectory: Trajectory) -> str:
    read = [trajectory.task, trajectory.messages, trajectory.patch, trajectory.instance_id]
    return fingerprint(msgspec.json.encode(read))


def _description(trajectory: Trajectory, model: RewardModel) -> Line:
    origin = {name: getattr(trajectory, name) for name in ("instance_id", "policy", "source", "finished", "patch")}
    excerpt = "\n".join(message.content[-EXCERPT_CHARS:] for message in trajectory.messages[-3:])[-EXCERPT_CHARS:]
    return origin | {"excerpt": excerpt, "verifier": model.verifier.fingerprint, "input": _input_hash(trajectory)}


def line_for(trajectory: Trajectory, model: RewardModel, earlier: Line | None) -> tuple[Line, bool]:
    """The trajectory's line, and whether it had to be scored. `earlier` is a line that this verifier gave it."""
    description = _description(trajectory, model)
    if earlier and _has_same_input(earlier, description):
        return earlier | description, False
    return {"trajectory_id": trajectory.id} | asdict(model.score_one(trajectory)) | description, True


def _has_same_input(earlier: Line, description: Line) -> bool:
    if "input" in earlier:
        return bool(earlier["input"] == description["input"])
    # Release 0.1 kept no hash. A shortened line of its own lacks the full length, and is scored again.
    return earlier["patch"] == description["patch"] and not earlier["shortened"]


def gives_the_same_scores(model: RewardModel, lines: Mapping[str, Line], store: Store) -> bool:
    """Whether lines of release 0.1, which did not name the weights or the server, came from this verifier.

    The longest are scored again, since they also show another window.
    """
    if not lines or any("input" in line or "margin" not in line for line in lines.values()):
        return False
    longest = sorted(lines, key=lambda name: -lines[name]["num_tokens"])[:CHECKED_LINES]
    trajectories = list(store.find(Trajectory, "id", longest))
    for trajectory, score in zip(trajectories, model.score(trajectories), strict=True):
        line = lines[trajectory.id]
        if not all(math.isclose(line[n], getattr(score, n), abs_tol=1e-5) for n in ("margin", "score", "num_tokens")):
            return False
    return len(trajectories) == len(longest)
