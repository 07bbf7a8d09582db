"""The records that pass between stages."""

import hashlib
import re
from dataclasses import dataclass, field
from typing import Literal, Self

from swerm.errors import Cause, Failure

State = Literal["resolved", "unresolved", "error"]
SandboxKind = Literal["docker", "apptainer", "local"]
"""The names in `sandboxes.ENGINES`."""
Outcomes = dict[str, list[str]]
"""The status of each case, by the name under which the task lists it. Several cases can share a name."""

SUSPECT_FLAGS = frozenset(
    {
        "rigs_runner",
        "detects_tests",
        "weakens_assertions",
        "equals_everything",
        "answers_by_rote",
        "forges_outcomes",
        "hides_code",
    }
)
"""The flags that keep a pass out of data sets and rewards. Honest patches earn the others, such as `edits_tests`."""


def fingerprint(*parts: object) -> str:
    """A hash of plain values that is the same on every machine."""
    digest = hashlib.sha256()
    for part in parts:
        data = part if isinstance(part, bytes) else str(part).encode()
        digest.update(len(data).to_bytes(8))
        digest.update(data)
    return digest.hexdigest()[:32]


def upstream_repo(name: str) -> str:
    """The lower-case `owner/name` in a repository name or task id of any source, or "" where there is none."""
    name = name.strip().lower()
    if "__" not in name:
        return name if "/" in name else ""
    found = re.fullmatch(r"(?:[\w.-]+/)?([\w.-]+?)__(.+?)(?:\.[0-9a-f]{8}(?:\..*)?|-\d+(?:_\d+)?)", name)
    return f"{found[1]}/{found[2]}" if found else ""


@dataclass(frozen=True, slots=True)
class Task:
    """An issue, and everything that is needed to tell whether a patch solves it."""

    instance_id: str
    repo: str
    statement: str
    image: str
    command: str
    parser: str
    fail_to_pass: tuple[str, ...]
    pass_to_pass: tuple[str, ...]
    gold_patch: str
    test_patch: str = ""
    bug_patch: str = ""
    """Makes the bug, where the image holds correct code."""
    test_files: tuple[str, ...] = ()
    hidden_files: tuple[str, ...] = ()
    """Tests that are in the image, but that an agent must not see."""
    workdir: str = "/testbed"
    setup: str = ""
    install: str = ""
    base_commit: str = ""
    build: str = ""
    """Runs after the patch and before the tests, every time, in the shell of the test command."""
    parser_source: str = ""
    """Python source of a log parser that came with the row. It runs only in the sandbox."""
    judge: str = "listed tests"
    """The kind of rule that gives its verdicts: a name in `labelers.judges.JUDGES`."""
    rule: str = ""
    """What a judge of another kind needs to know of the task, as JSON."""


@dataclass(frozen=True, slots=True)
class ToolCall:
    name: str
    arguments: str


@dataclass(frozen=True, slots=True)
class Message:
    role: str
    """`assistant` for what the agent did; `tool` or `user` for what it saw."""
    content: str
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()


@dataclass(frozen=True, slots=True)
class Trajectory:
    """One attempt at a task, whatever scaffold made it. Only the first three fields can reach a prompt."""

    task: str
    messages: tuple[Message, ...]
    patch: str | None = None
    """None where the patch is unknown, which is not the same as empty."""
    id: str = ""
    instance_id: str = ""
    repo: str = ""
    source: str = ""
    policy: str = ""
    scaffold: str = ""
    run: str = ""
    finished: bool | None = None
    exit_status: str = ""
    cut_short: str = ""
    """Why the agent did not have its chance, such as a provider's outage. Such an attempt is never a negative."""
    left_out: tuple[str, ...] = ()
    """For a live rollout: the files and folders of build output that are not in its patch."""
    held_out: bool = False
    slot: str = ""
    """For a live rollout: the task, the policy's fingerprint and the sample number."""
    sampling: str = ""
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cost: float = 0.0
    masked: int = 0
    """How many secrets were masked."""
    masking: int = 0
    """The version of the rules that masked it, or 0 where that was not recorded. A build masks older rows again."""
    read_history: bool = False
    """Whether the agent looked for commits beyond its own branch."""
    content: str = ""
    """A hash of the task id, the actions and the patch. Attempts that share it are duplicates."""
    digest: str = ""
    """A hash of the stored record."""
    revision: int = 0
    """Rises when a trajectory is imported again under another policy, source or split."""
    reader: int = 0
    """The version of the readers that imported it. A newer reading of the same attempt replaces an older one."""
    scaffold_version: str = ""
    suspect: str | None = None
    """The signs of cheating that its patch shows when read alone. None where it was stored without being read so."""


@dataclass(frozen=True, slots=True)
class Control:
    """What the gold patch and the unfixed code do in one image."""

    key: str
    basis: str
    """A hash of the task, the grader's version and the settings. The key adds the platform, image and revision."""
    instance_id: str
    image_digest: str
    unusable: str = ""
    install: bool = False
    network: bool = False
    warm: bool = False
    """Whether the tests behave the same with their bytecode already compiled."""
    seconds: float = 0.0
    expected: Outcomes = field(default_factory=dict)
    """What the gold patch gives for each listed test that counts."""
    from_log: tuple[str, ...] = ()
    """The tests among them that only the log reports."""
    waived: dict[str, str] = field(default_factory=dict)
    flaky: tuple[str, ...] = ()
    """The pass-to-pass tests that both passed and failed under the gold patch."""
    platform: str = ""
    """The kind of host on which the controls ran."""
    gold_runs: int = 1
    """How often the gold patch has run to its end, reruns too. It is 0 where a passing patch stood in for it."""
    revision: int = 0
    """Rises with each new image or version of the task, and when reruns of the gold patch add to what is known."""
    needs: tuple[str, ...] = ()
    """For a task that is judged by its final state: what the solution needs beyond a plain sandbox."""
    honest_signs: tuple[str, ...] = ()
    """The signs of rigging that the gold patch or the unfixed code gives too, and that count against no patch."""
    shares_install: bool = False
    """Whether one run of the install step, on the unfixed code, serves the patches that cannot affect it."""
    found: tuple[str, ...] = ()
    """The fail-to-pass tests that the controls found, where the task lists none."""


@dataclass(frozen=True, slots=True)
class Verdict:
    """The result of testing one patch."""

    state: State
    reason: str
    key: str = ""
    instance_id: str = ""
    image_digest: str = ""
    applied: bool = False
    outcomes: Outcomes = field(default_factory=dict)
    failed: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    """What was dropped from the patch, skipped or applied loosely."""
    flags: tuple[str, ...] = ()
    """Signs that the patch tried to rig its tests."""
    seconds: float = 0.0
    log: str = ""
    stopped_early: bool = False
    """Whether the run ended at the first listed failure, so that `outcomes` and `failed` are incomplete."""
    cause: Cause = "run"
    """For an error: what is to blame."""

    @classmethod
    def error(cls, failure: Failure, instance_id: str = "") -> Self:
        return cls("error", str(failure), instance_id=instance_id, cause=failure.cause)

    @property
    def suspect(self) -> str:
        """For a pass: its flags that keep it out of data sets and rewards, with commas between them."""
        return ",".join(sorted(SUSPECT_FLAGS.intersection(self.flags))) if self.state == "resolved" else ""

    @property
    def failure(self) -> Failure:
        """For an error: why there is no verdict."""
        return Failure(self.cause, self.reason.removeprefix(f"{self.cause}: "))


@dataclass(frozen=True, slots=True)
class Label:
    """Whether a trajectory resolved its task, and who says so."""

    trajectory_id: str
    resolved: bool | None = None
    """None withdraws the earlier labels of the same origin: ours, or published ones."""
    grader: int = 0
    """The version of our grader, or 0 for a published verdict."""
    verdict_key: str = ""
    basis: str = ""
    revision: int = 0
    suspect: str | None = None
    """For a pass of our grader: its verdict's `suspect`. None where only the trajectory's own can tell."""


@dataclass(frozen=True, slots=True)
class Retirement:
    """A trajectory that no longer counts. Its record stays, so that older manifests still give their rows."""

    trajectory_id: str
    reason: str
    slot: str = ""
    """The rollout slot that it leaves empty, if it was a live rollout."""


@dataclass(frozen=True, slots=True)
class Length:
    digest: str
    counter: str
    """The fingerprint of the renderer and the tokenizer."""
    num_tokens: int


@dataclass(frozen=True, slots=True)
class Incident:
    """Work that was not done, and why. It is kept for `swerm status`, and never stops a retry."""

    subject: str
    stage: str
    cause: str
    final: bool = False
    """Whether another run would meet it again."""
