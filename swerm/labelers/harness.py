"""Runs a task's tests on a patch, each time in a fresh sandbox."""

import copy
import shlex
import threading
import time
import uuid
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from pathlib import Path

from swerm.diffs import Change
from swerm.errors import Outage
from swerm.labelers import building
from swerm.labelers.rigging import read_signs
from swerm.labelers.runners import RUNNERS
from swerm.labelers.runners.files import MixedFile
from swerm.labelers.runners.python import PYTHON, keeping_the_probe
from swerm.labelers.screening import Screen, Screened
from swerm.labelers.scripts import FUNCTIONS, install_script, patch_files, path_list, printable, sourced
from swerm.labelers.shared_install import SharedInstall, sources_of
from swerm.labelers.transcript import Transcript, read_transcript
from swerm.labelers.tree import Tree
from swerm.labelers.trial import Mode, Trial
from swerm.records import Task
from swerm.sandboxes.base import Engine, Sandbox

_HERE = Path(__file__).parent
_SCRIPTS = {name: sourced((_HERE / name).read_text()) for name in ("apply.sh", "restore.sh", "share.sh", "test.sh")}
_SHORTCUTS = (_HERE / "shortcuts.py").read_bytes()
_WATCHER = (_HERE / "watch_reads.py").read_bytes()
_LEAST_FREE_KB = 1024
_KILLED = "137"


def _paths(changes: list[Change]) -> set[str]:
    return {path for change in changes for path in (change.old, change.new) if path}


class Harness:
    """Runs patches against one task in one image. Raises BadDiff if one of the task's own patches is broken.

    One of `test_slots` is held while tests run, and so limits how many run at once. Sandboxes start and end outside it.
    """

    def __init__(self, task: Task, engine: Engine, digest: str, test_slots: AbstractContextManager[object]) -> None:
        self.task, self.engine, self.digest = task, engine, digest
        self.runner = RUNNERS[task.parser]
        self._test_slots = test_slots
        self.screen = Screen(task, Tree(task, engine, digest))
        self.gold: Screened = self.screen(self.screen.gold)
        self._gold_settings = [
            change
            for change in self.screen.gold
            if self.runner.files.is_mixed(change.path) and change not in self.screen.trusted
        ]
        self._install_lock = threading.Lock()
        self._shared_installs: dict[bool, SharedInstall | None] = {}
        """By whether the install step had the network."""
        self._snapshots = ExitStack()

    @property
    def is_plain_python(self) -> bool:
        """Whether the tests run from source. Only then can runs share bytecode or an install step."""
        return building.is_plain_python(self.task)

    @property
    def can_run_alone(self) -> bool:
        """Whether the runner has a command for the fail-to-pass tests that leaves others out."""
        return self._command(Mode(scope="alone")) != self.task.command

    @property
    def has_snapshots(self) -> bool:
        return any(self._shared_installs.values())

    def close(self) -> None:
        """Removes the snapshots of the install step."""
        self._snapshots.close()

    def for_variant(self, task: Task) -> "Harness":
        """The same harness, for a copy of its task that has another build step or command."""
        variant = copy.copy(self)
        variant.task = task
        return variant

    def run_gold(self, mode: Mode, seconds: float) -> Trial:
        return self.run(self.gold.changes, mode, seconds)

    def run_patiently(self, changes: list[Change], mode: Mode, seconds: float) -> Trial:
        """Load can cause one timeout or kill, so a run that is cut off gets another, with twice the time."""
        trial = self.run(changes, mode, seconds)
        if trial.cut_off:
            trial = self.run(changes, replace(mode, bytecode=b""), 2 * seconds)
        return trial

    def run(self, changes: list[Change], mode: Mode, seconds: float) -> Trial:
        """With no changes, this runs the unfixed code. Raises Outage."""
        shared = self.shared_install(changes, mode, seconds)
        mode = self._without_unsafe_bytecode(replace(mode, install=mode.install and not shared), changes)
        settings = sorted(filter(self.runner.files.is_mixed, _paths(changes + self._gold_settings)))
        files = self._files(changes, mode, settings)
        files |= {"setup.sh": shared.environment} if shared else self._trusted_state()
        trial = Trial(shared_install=shared is not None, partial=self._command(mode) != self.task.command)
        with self.engine.start(shared.digest if shared else self.digest, self.task.workdir, mode.network) as box:
            box.put(files)
            with self._test_slots:
                start = time.monotonic()
                if settings:
                    transcript = self._run_scripts(box, trial, ["setup", "apply"], seconds)
                    if "applied" in transcript:
                        box.put(self._merged_settings(trial, settings, transcript))
                        self._run_scripts(box, trial, ["exports", "restore", "test"], seconds)
                else:
                    self._run_scripts(box, trial, ["setup", "apply", "test"], seconds)
                trial.seconds = time.monotonic() - start
        return trial

    def shared_install(self, changes: list[Change], mode: Mode, seconds: float) -> SharedInstall | None:
        """The install step that can stand in for this run's own. It runs when it is first asked for."""
        if not mode.shares_install:
            return None
        with self._install_lock:
            if mode.network not in self._shared_installs:
                self._shared_installs[mode.network] = self._install_for_all(mode.network, seconds)
            shared = self._shared_installs[mode.network]
        return shared if shared and shared.serves(changes) else None

    def _install_for_all(self, network: bool, seconds: float) -> SharedInstall | None:
        files = self._files([], Mode(install=True, network=network), []) | self._trusted_state()
        with self.engine.start(self.digest, self.task.workdir, network) as box:
            box.put(files | {"watch_reads.py": _WATCHER})
            with self._test_slots:
                transcript = self._run_scripts(box, Trial(), ["setup", "apply", "share"], seconds)
            if "shareable" not in transcript:
                return None
            digest = self._snapshots.enter_context(self.engine.snapshot(box))
        if digest is None:
            return None
        return SharedInstall(digest, transcript.data("environment"), sources_of(transcript.data("reads")))

    def can_use_bytecode(self, changes: list[Change]) -> bool:
        # A removed folder that only bytecode keeps alive would still import, as a namespace package.
        removes_a_file = any(change.old not in ("", change.new) for change in changes)
        return self._can_make_bytecode(changes) and not removes_a_file

    def _can_make_bytecode(self, changes: list[Change]) -> bool:
        """pytest's assertion rewriter writes the bytecode of tests, so a change to it gives other bytecode."""
        return self.is_plain_python and not any("_pytest/assertion/" in path for path in _paths(changes))

    def _without_unsafe_bytecode(self, mode: Mode, changes: list[Change]) -> Mode:
        if mode.install or not self._can_make_bytecode(changes):
            return replace(mode, bytecode=b"", harvest=False)
        return mode if self.can_use_bytecode(changes) else replace(mode, bytecode=b"")

    def _trusted_state(self) -> dict[str, bytes]:
        """The files from which a sandbox gets the task's set-up, its bug and its tests."""
        return {
            "setup.sh": sourced(self.task.setup),
            **patch_files("bug", self.screen.bug),
            **patch_files("tests", self.screen.trusted),
        }

    def _command(self, mode: Mode) -> str:
        """Python's runners keep their command, and the probe leaves tests out, so that all is still imported."""
        if mode.scope != "alone" or self.runner.files is PYTHON:
            return self.task.command
        return self.runner.only(self.task.command, self.task.fail_to_pass) or self.task.command

    def _files(self, changes: list[Change], mode: Mode, settings: list[str]) -> dict[str, bytes]:
        """What the scripts find in the sandbox's scratch folder."""
        test_files = self.screen.test_files - {change.path for change in self.screen.gold}
        return {
            **patch_files("gold-settings", self._gold_settings),
            **patch_files("patch", changes),
            **self._probe_files(mode),
            **_SCRIPTS,
            "settings": path_list(settings),
            "test-files": path_list(sorted(test_files)),
            "gold/paths": path_list(sorted(_paths(self.gold.changes))),
            "install.sh": install_script(self.task, mode.network),
            **building.script_files(self.task, keeping_the_probe(self._command(mode)), mode.network),
            "functions.sh": sourced(FUNCTIONS + self._variables(mode)),
            "bytecode.tar": mode.bytecode,
        }

    def _probe_files(self, mode: Mode) -> dict[str, bytes]:
        files = dict(self.runner.probe_files(self.task))
        if mode.repeat:
            files["probe/repeat"] = "\n".join(self.task.fail_to_pass).encode()
        if mode.scope != "all" or mode.stop_at or mode.impatient:
            files["probe/swerm_shortcuts.py"] = _SHORTCUTS
            files["probe/shortcuts"] = f"{mode.scope}\n{'impatient' if mode.impatient else ''}".encode()
            files["probe/fail-to-pass"] = "\n".join(self.task.fail_to_pass).encode()
            files["probe/stop-at"] = "\n".join(mode.stop_at).encode()
        return files

    def _variables(self, mode: Mode) -> str:
        """What apply.sh and test.sh are to do. None of these is exported, so the tests do not see them."""
        values = {
            "SWERM_BASE_COMMIT": self.task.base_commit or "HEAD",
            "SWERM_INSTALL": "yes" if mode.install and self.task.install else "",
            "SWERM_PROBE": "yes" if mode.probe else "",
            "SWERM_SEEDED": "yes" if mode.seeded else "",
            "SWERM_HARVEST": "yes" if mode.harvest else "",
        }
        lines = [f"{name}={shlex.quote(value)}" for name, value in values.items()]
        files = self.runner.files
        globs = [*files.settings, *(glob for glob in files.mixed if "*" not in glob)]
        find_arguments = " -o ".join(f"-name {shlex.quote(glob)}" for glob in globs) or "-false"
        return "\n".join([*lines, f"SWERM_RUNNER_FILES=('(' {find_arguments} ')' ! -path '*/node_modules/*')"])

    def _run_scripts(self, box: Sandbox, trial: Trial, scripts: list[str], seconds: float) -> Transcript:
        """Sources the scripts in one shell, and records in `trial` what they report."""
        mark = uuid.uuid4().hex
        calls = "".join(f'. "$SWERM_IO/{name}.sh"\n' for name in ["functions", *scripts])
        result = box.run(f"SWERM_MARK={mark}\n{calls}", seconds)
        transcript = read_transcript(result.output, mark)
        free_kb = transcript.last("free")
        if free_kb and int(free_kb) < _LEAST_FREE_KB:
            raise Outage("engine", "its disk is full")

        trial.log += transcript.log
        trial.notes += transcript.all("note")
        trial.broken = next(iter(transcript.all("broken")), "")
        trial.applied = "unfit" not in transcript
        trial.install_failed = "install-failed" in transcript
        trial.build_failed = "build-failed" in transcript
        if "tests" in transcript:
            self._read_test_run(trial, transcript)

        last_step = "tests" if "test" in scripts else "applied"
        if result.code is None:
            trial.cut_off = f"the tests did not end in {seconds:.0f} s"
        elif "tests" in transcript and trial.exit_code in ("", _KILLED):
            trial.cut_off = "the tests were killed, as they are at the memory limit"
        elif last_step not in transcript and trial.applied and not trial.broken:
            trial.broken = f"the script ended before the tests began: {trial.log.strip()[-300:]}"
        return transcript

    def _read_test_run(self, trial: Trial, transcript: Transcript) -> None:
        trial.exit_code = transcript.last("exit")
        trial.unsteady = "unsteady" in transcript
        trial.bytecode = transcript.data("bytecode")
        trial.test_log = transcript.test_log
        trial.logged = self.runner.from_log(trial.test_log)
        # The probe's records come first. The names of the test that was running follow, between two NULs.
        records, _, rest = transcript.data("outcomes").decode(errors="replace").partition("\0")
        trial.probed = self.runner.from_probe(records)
        trial.signs = read_signs(transcript.data("witness"), trial.probed, self.task, self.runner)
        running = [name for name in rest.partition("\0")[0].split("\n") if name.strip()]
        shortcuts = transcript.data("shortcut").split()
        trial.partial = trial.partial or bool(shortcuts)
        trial.gave_up = b"gave-up" in shortcuts
        if not trial.partial:
            trial.ended_in = frozenset([*running, *map(self.runner.listed_name, running)])

    def _merged_settings(self, trial: Trial, paths: list[str], transcript: Transcript) -> dict[str, bytes]:
        """The files that restore.sh needs to put back the test runner's section of each of these paths."""
        files = {}
        listed = self.task.fail_to_pass + self.task.pass_to_pass
        for number, path in enumerate(paths):
            # Latin-1 gives back the same bytes, and the section headers are ASCII.
            patched = transcript.data("patched", number).decode("latin-1")
            trusted = transcript.data("trusted", number).decode("latin-1")
            merged = self.runner.files.merge(MixedFile(path, patched, trusted, listed))
            if merged == patched:
                continue
            files[f"merged-{number}"] = merged.encode("latin-1")
            trial.notes.append(f"restored the test runner's section of {printable(path)}")
            if "pytest" in patched and all(change.path != path for change in self.screen.gold):
                trial.flags.append("configures_runner")
        return files
