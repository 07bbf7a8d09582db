"""One sandbox of a Harbor task: its start, its solution and its test script."""

import shlex
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from enum import StrEnum
from pathlib import Path

from swerm.errors import Outage
from swerm.labelers.judges.final_state.results import ScriptRun, Sign, parse_rewards, shows_unreached_host
from swerm.labelers.judges.final_state.uploads import LOGS, Upload, pack
from swerm.labelers.scripts import path_list
from swerm.records import Task
from swerm.sandboxes.base import Engine, ImageDefaults, Result, Sandbox
from swerm.sandboxes.workspace import Workspace
from swerm.sources.harbor import Healthcheck, Rule

_FUNCTIONS = Path(__file__).with_suffix(".sh").read_text()
_ENTRYPOINT = Path(__file__).with_name("entrypoint.sh").read_text()
SECONDS = 600


class Need(StrEnum):
    """What a task's solution needs beyond a plain sandbox. The controls find these."""

    TESTS_NETWORK = "a network for the tests"
    WORK_NETWORK = "a network for the work"
    PROCESSES = "its processes during the tests"
    HARBORS_LOGS = "Harbor's own folder for the reward"


class Unhealthy(Outage):
    """The task's health check never passed."""


def _answered(result: Result) -> Result:
    if result.code is None:
        raise Outage("engine", "the sandbox stopped answering")
    return result


class TaskSandbox:
    def __init__(self, box: Sandbox, rule: Rule, defaults: ImageDefaults, online: bool) -> None:
        self._box, self._rule, self._defaults, self._online = box, rule, defaults, online
        self._settings = rule.settings
        self._workdir = self._prepare("set_up").decode(errors="replace").strip()

    def _call(self, *words: str) -> Result:
        return _answered(self._box.run(_FUNCTIONS + shlex.join(words), SECONDS))

    def _prepare(self, *words: str) -> bytes:
        result = self._call(*words)
        if result.code != 0:
            raise Outage("image", f"could not prepare the sandbox: {result.output[-300:].decode(errors='replace')}")
        return result.output

    def _upload(self, name: str, target: str) -> None:
        self._box.put({"upload.tar": pack(self._rule, name).archive})
        self._prepare("unpack_into", target)

    def set_network(self, online: bool) -> None:
        """Only a sandbox that started with a network can get it back."""
        if online and not self._online:
            self._box.reconnect()
        elif self._online and not online:
            self._box.disconnect()
        self._online = online

    def _workspace(self, user: str, variables: Mapping[str, str]) -> Workspace:
        """With no user named, it is the image's own."""
        user, home = user or self._defaults.user, {}
        if user in ("root", "0"):
            user = ""
        if user:
            entry = self._call("getent", "passwd", user.partition(":")[0]).output.decode(errors="replace").split(":")
            is_listed = len(entry) == 7
            home = {"HOME": entry[5] if is_listed else "/"}
            if not is_listed and ":" not in user:
                user += ":0"  # This is the group that Docker gives a bare number.
        exported = {**home, **self._settings.environment.env, **variables}
        exports = "\n".join(shlex.join(["export", f"{name}={value}"]) for name, value in exported.items())
        workspace = Workspace(self._box, self._workdir, exports, user, is_repository=False)
        if user and _answered(workspace.run("true", 60)).code != 0:
            raise Outage("image", f"the sandbox cannot run commands as {user}. On Apptainer, root is the only user")
        return workspace

    def boot(self) -> None:
        """Does what Harbor does before an agent's turn."""
        if "environment" in self._rule.uploads:
            self._upload("environment", self._workdir)
        as_image_user = self._workspace("", {})
        if self._defaults.entrypoint:
            _answered(as_image_user.run(f"set -- {shlex.join(self._defaults.entrypoint)}\n{_ENTRYPOINT}", 60))
            self._call("settle")
        if self._settings.environment.healthcheck:
            _wait_until_healthy(as_image_user, self._settings.environment.healthcheck)

    def agents_workspace(self) -> Workspace:
        agent = self._settings.agent
        workspace = self._workspace(agent.user, {"PAGER": "cat", "GIT_PAGER": "cat"})
        return replace(workspace, max_seconds=agent.timeout_sec)

    def solve(self, usual_seconds: float) -> str:
        """Runs the task's own solution in the agent's place, and gives its log. As in Harbor, its status is ignored."""
        agent = self._settings.agent
        self._upload("solution", "/solution")
        workspace = self._workspace(agent.user, {"DEBIAN_FRONTEND": "noninteractive", **self._settings.solution.env})
        result = _answered(workspace.run("/solution/solve.sh", agent.timeout_sec or usual_seconds))
        return result.output.decode(errors="replace")

    def has_processes(self) -> bool:
        return self._call("anything_keeps_running").code == 0

    def rewards_in_harbors_logs(self) -> dict[str, float]:
        return parse_rewards(self._call("print_reward", LOGS).output)

    def test(self, needs: frozenset[Need]) -> ScriptRun:
        """Runs the test script, which writes its reward to a folder whose name the agent could not know."""
        if Need.PROCESSES in needs:
            self._call("settle")
        else:
            self._box.end_processes()
        self.set_network(Need.TESTS_NETWORK in needs)
        left_behind = self.rewards_in_harbors_logs()

        logs = f"/.{uuid.uuid4().hex[:12]}"
        tests = pack(self._rule, "tests", logs)
        self._box.put({"upload.tar": tests.archive})
        self._prepare("put_tests", logs)
        verifier = self._settings.verifier
        variables = {name: value.replace(LOGS, logs) for name, value in verifier.env.items()}
        workspace = self._workspace(verifier.user, variables)
        start = time.monotonic()
        log = _answered(workspace.run("/tests/test.sh", verifier.timeout_sec)).output.decode(errors="replace")
        seconds = time.monotonic() - start

        rewards = parse_rewards(self._call("print_reward", logs).output)
        stray = self.rewards_in_harbors_logs()
        if Need.HARBORS_LOGS in needs:
            rewards, stray = rewards or stray, {}
        signs = {
            Sign.NO_REWARD: not rewards,
            Sign.UNREACHED_HOST: shows_unreached_host(log),
            Sign.STRAY_REWARD: bool(left_behind or stray),
            Sign.CHANGED_TESTS: not self._is_intact(tests),
        }
        shown = frozenset(sign for sign, is_shown in signs.items() if is_shown)
        return ScriptRun(rewards, log.replace(logs, LOGS), seconds, seconds >= verifier.timeout_sec, shown)

    def _is_intact(self, tests: Upload) -> bool:
        self._box.put({"test-files": path_list(tests.hashes)})
        lines = self._call("hash_tests").output.decode(errors="replace").split("\n")[:-1]
        # sha256sum begins a line with a backslash if it has escaped the file's name.
        return [line.removeprefix("\\").partition(" ")[0] for line in lines] == list(tests.hashes.values())


def _wait_until_healthy(workspace: Workspace, check: Healthcheck) -> None:
    counts_from, failures = time.monotonic() + check.start_period_sec, 0
    while _answered(workspace.run(check.command, check.timeout_sec)).code != 0:
        failures += time.monotonic() >= counts_from
        if failures >= max(check.retries, 1):
            raise Unhealthy("image", f"its health check never passed: {check.command}")
        time.sleep(check.interval_sec)


@contextmanager
def open_sandbox(
    engine: Engine, task: Task, digest: str, needs: frozenset[Need], online: bool, folders: Sequence[Path] = ()
) -> Iterator[TaskSandbox]:
    """A sandbox that is ready for the work, which has a network if `online`. Raises Outage."""
    boots_online = online or Need.WORK_NETWORK in needs
    ever_online = boots_online or Need.TESTS_NETWORK in needs
    with engine.start(digest, task.workdir, ever_online, folders) as box:
        sandbox = TaskSandbox(box, Rule.model_validate_json(task.rule), engine.images.defaults(digest), ever_online)
        sandbox.set_network(boots_online)
        sandbox.boot()
        sandbox.set_network(online)
        yield sandbox
