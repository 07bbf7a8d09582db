"""The lines of a score file. Each names its verifier and its input, so that it is used again only for those."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import msgspec

from swerm.prompt.issue import issue_text
from swerm.records import Trajectory, fingerprint
from swerm.store import Store
from swerm.verifiers.agreement import num_chars
from swerm.verifiers.verifier import Verifier

EXCERPT_CHARS = 1500
ISSUE_CHARS = 2000
CHECKED_LINES = 4
_ORIGIN = ("instance_id", "policy", "source", "scaffold", "run", "finished", "patch")
Line = dict[str, Any]


def read_lines(path: Path) -> dict[str, Line]:
    """By trajectory. What follows the last line end is half a line."""
    whole_lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    lines = (msgspec.json.decode(line, type=Line) for line in whole_lines)
    return {line["trajectory_id"]: line for line in lines}


def _input_hashes(attempts: Sequence[Trajectory], verifier: Verifier) -> list[str]:
    read = ([attempt.task, attempt.messages, attempt.patch, attempt.instance_id] for attempt in attempts)
    hashes = [fingerprint(msgspec.json.encode(fields)) for fields in read]
    if not verifier.compares_attempts:
        return hashes
    rivals = fingerprint(*hashes, *(attempt.finished for attempt in attempts))
    return [fingerprint(own, rivals) for own in hashes]


def _description(attempt: Trajectory) -> Line:
    """What a reader of the file, or of its report, needs to know of the attempt."""
    last_steps = "\n".join(message.content[-EXCERPT_CHARS:] for message in attempt.messages[-3:])
    return {name: getattr(attempt, name) for name in _ORIGIN} | {
        "num_chars": num_chars(attempt),
        "issue": issue_text(attempt.task)[:ISSUE_CHARS],
        "excerpt": last_steps[-EXCERPT_CHARS:],
    }


def lines_for(
    attempts: Sequence[Trajectory], verifier: Verifier, earlier: Mapping[str, Line]
) -> list[tuple[Line, bool]]:
    """The line of each of the attempts that are scored together, and whether it is new.

    `earlier` has the lines that this verifier gave before, by trajectory.
    """
    descriptions = [
        _description(attempt) | {"verifier": verifier.fingerprint, "input": input_hash}
        for attempt, input_hash in zip(attempts, _input_hashes(attempts, verifier), strict=True)
    ]
    pairs = list(zip(attempts, descriptions, strict=True))
    is_new = [not _has_same_input(earlier.get(attempt.id), description) for attempt, description in pairs]
    if not any(is_new):
        return [(earlier[attempt.id] | description, False) for attempt, description in pairs]
    lines = [
        {"trajectory_id": attempt.id} | asdict(score) | description
        for (attempt, description), score in zip(pairs, verifier.score(attempts), strict=True)
    ]
    return list(zip(lines, is_new, strict=True))


def _has_same_input(earlier: Line | None, description: Line) -> bool:
    if earlier is None:
        return False
    if "input" in earlier:
        return bool(earlier["input"] == description["input"])
    # Release 0.1 kept no hash. A shortened line of its own lacks the full length, and is scored again.
    return earlier["patch"] == description["patch"] and not earlier["shortened"]


def gives_the_same_scores(verifier: Verifier, lines: Mapping[str, Line], store: Store) -> bool:
    """Whether lines of release 0.1, which did not name the weights or the server, came from this verifier.

    The longest are scored again, since they also show another window.
    """
    if not lines or any("input" in line or "margin" not in line for line in lines.values()):
        return False
    longest = sorted(lines, key=lambda name: -lines[name]["num_tokens"])[:CHECKED_LINES]
    trajectories = list(store.find(Trajectory, "id", longest))
    for trajectory in trajectories:
        (score,) = verifier.score([trajectory])
        for name in ("margin", "score", "num_tokens"):
            value = getattr(score, name)
            if value is None or not math.isclose(lines[trajectory.id][name], value, abs_tol=1e-5):
                return False
    return len(trajectories) == len(longest)
