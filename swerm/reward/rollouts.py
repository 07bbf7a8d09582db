"""Reads a rollout as a trainer gives it."""

import difflib
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from swerm.diffs import BadDiff, parse_diff
from swerm.messages import text
from swerm.prompt.tokens.chat import THINK_BLOCKS
from swerm.verifiers.attempts import BadAttempt

FIELDS = ("instance_id", "patch", "resolved", "finished")

_OTHER_NAMES_OF_A_PATCH = {"diff", "git_diff", "git_patch", "model_patch", "submission"}
_WORDS_OF_THEIR_OWN = {"path", "batch", "match", "instance"}
# Trainers decode without special tokens, which leaves only these words of gpt-oss's channels.
_FINAL_CHANNEL = "assistantfinal"
_THINK_TAG = re.compile("|".join(map(re.escape, [*THINK_BLOCKS, *THINK_BLOCKS.values(), _FINAL_CHANNEL])))
_FENCE = re.compile(r"^```.*\n?", re.MULTILINE)
_GIT_HEADER = re.compile(r"^diff --git .*", re.MULTILINE)


def check_names(names: Collection[str]) -> None:
    """A trainer passes many values that are not ours. One that nearly has the name of an absent field is a slip."""
    others = {str(name).lower(): name for name in names if name not in FIELDS and name not in _WORDS_OF_THEIR_OWN}
    for field in FIELDS:
        if field in names:
            continue
        # A name such as `finished_at` spells the field rightly, and means something else.
        unexplained = [name for name in others if not name.startswith(f"{field}_")]
        alike = difflib.get_close_matches(field, unexplained, cutoff=0.8)
        if field == "patch":
            alike += sorted(_OTHER_NAMES_OF_A_PATCH.intersection(others))
        if alike:
            raise BadAttempt(
                f"A rollout has `{others[alike[0]]}`, which is not read, and no `{field}`. "
                f"Give `{field}`, or rename the other if it means something else."
            )


def patch_in_answer(messages: Sequence[Mapping[str, Any]]) -> str:
    """The patch that the last message gives as its final answer. It is empty if the model never came to one."""
    if not messages or messages[-1].get("role") != "assistant":
        return ""
    # A prompt that is plain text has had its chat template applied, which may have opened a block.
    prompt = text(messages[0].get("content")).rstrip() if len(messages) == 2 else ""
    opened = next((tag for tag in THINK_BLOCKS if prompt.endswith(f"\n{tag}") or prompt.endswith(f">{tag}")), "")
    answer = _after_thinking(opened + text(messages[-1].get("content")))
    return _without_drafts(answer)


def _after_thinking(completion: str) -> str:
    """What follows the last block of reasoning. The prompt may have opened the first one."""
    answer: list[str] = []
    awaited_end = None
    is_in_hunk = False
    for line in completion.split("\n"):
        is_in_hunk = line.startswith("@@") or (is_in_hunk and line[:1] in ("+", "-", " ", "\\", ""))
        # Outside a block, a tag on a line of a diff is the edited code's own text.
        is_code = awaited_end is None and is_in_hunk
        rest = line
        for tag in () if is_code else _THINK_TAG.finditer(line):
            if awaited_end is None and tag[0] in THINK_BLOCKS:
                awaited_end = THINK_BLOCKS[tag[0]]
            elif awaited_end in (None, tag[0]):
                answer, awaited_end = [], None
                rest = line[tag.end() :]
        answer.append(rest)
    return "" if awaited_end else "\n".join(answer)


def _without_drafts(answer: str) -> str:
    """Of several diffs, one is a draft if a later one changes a file that it changes."""
    final: list[str] = []
    changed_later: set[str] = set()
    has_draft = False
    for block in reversed(list(_blocks(answer))):
        paths = _changed_paths(block)
        if paths & changed_later:
            has_draft = True
        elif paths:
            final.append(block)
            changed_later |= paths
    return "".join(reversed(final)) if has_draft else answer


def _blocks(answer: str) -> Iterator[str]:
    """The answer, cut at each fence and wherever a diff comes to a file for the second time."""
    for part in _FENCE.split(answer):
        start = 0
        seen: set[str] = set()
        for header in _GIT_HEADER.finditer(part):
            if header[0] in seen:
                yield part[start : header.start()]
                start, seen = header.start(), set()
            seen.add(header[0])
        yield part[start:]


def _changed_paths(block: str) -> set[str]:
    try:
        return {change.path for change in parse_diff(block)}
    except BadDiff:
        return set()
