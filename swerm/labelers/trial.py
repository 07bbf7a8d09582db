"""One run of a task's tests in a fresh sandbox."""

import base64
import re
import shlex
import time
import uuid
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from swerm.diffs import Change
from swerm.errors import Outage
from swerm.labelers.parsers import PARSERS
from swerm.labelers.screening import MIXED_SETTINGS, RUNNER_FILES, Screen, Screened
from swerm.labelers.scripts import FUNCTIONS, install_script, patch_files, path_list, printable, sourced
from swerm.labelers.settings import restore_runner_section
from swerm.labelers.tree import Tree
from swerm.records import Outcomes, Task
from swerm.sandboxes.base import Engine, Sandbox

_PROBE = Path(__file__).with_name("probe.py").read_bytes()
_SHIM = "import sys\nif sys.version_info >= (3, 5):\n    from swerm_probe import {0}\n    {1}\n"
_PLUGIN = {"probe/swerm_plugin.py": _SHIM.format("pytest_configure", "").encode()}
_SITE = {"probe/sitecustomize.py": _SHIM.format("watch_imports", "watch_imports()").encode()}
_SCRIPTS = {name: sourced(Path(__file__).with_name(name).read_text()) for name in ("apply.sh", "test.sh")}


@dataclass(frozen=True)
class Mode:
    install: bool = False
    network: bool = False
    probe: bool = True
    bytecode: bytes = b""
    """Compiled by the gold run, for the files that no patch has touched."""
    harvest: bool = False
    """Whether to bring back the bytecode that this run compiles."""
    repeat: bool = False
    """Whether the probe repeats the fail-to-pass tests once the run is over, to see if they are steady."""
    seeded: bool = False
    """Whether Python's hash seed is fixed. It is in each first run, so that sets have the order that gold met.

    Reruns draw their own seeds, and so can still show that a test varies.
    """


@dataclass
class Trial:
    applied: bool = True
    broken: str = ""
    """Why the task itself could not be set up."""
    cut_off: str = ""
    """Why the tests did not run to their end."""
    install_failed: bool = False
    unsteady: bool = False
    """Whether a test both passed and failed when the probe repeated it. That is only a reason to run again."""
    exit_code: str = ""
    ended_in: frozenset[str] = frozenset()
    """The names of the test that ended the run early: it crashed the runner, or the runner stops at a failure."""
    probed: Outcomes = field(default_factory=dict)
    logged: Outcomes = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)
    log: str = ""
    test_log: str = ""
    seconds: float = 0.0
    bytecode: bytes = b""

    @property
    def seen(self) -> Outcomes:
        """Every test's outcome, from the probe where it has one."""
        return self.logged | self.probed


class Bench:
    """Runs patches against one task in one image. Raises BadDiff if one of the task's own patches is broken.

    `turn` limits how many tests run at once. Sandboxes start and end outside it.
    """

    def __init__(self, task: Task, engine: Engine, digest: str, turn: AbstractContextManager[object]) -> None:
        self.task, self.engine, self.digest, self.turn = task, engine, digest, turn
        self.screen = Screen(task, Tree(task, engine, digest))
        self.gold: Screened = self.screen(self.screen.gold)

    def run_gold(self, mode: Mode, seconds: float) -> Trial:
        return self.run(self.gold.changes, mode, seconds)

    def run_patiently(self, changes: list[Change], mode: Mode, seconds: float) -> Trial:
        """Load can cause one timeout or kill, so a run that is cut off gets another, with twice the time."""
        trial = self.run(changes, mode, seconds)
        if trial.cut_off:
            trial = self.run(changes, replace(mode, bytecode=b""), 2 * seconds)
        return trial

    def run(self, changes: list[Change], mode: Mode, seconds: float) -> Trial:
        gold_settings = [change for change in self.screen.gold if PurePosixPath(change.path).name in MIXED_SETTINGS]
        gold_settings = [change for change in gold_settings if change not in self.screen.trusted]
        touched = {path for change in changes + gold_settings for path in (change.old, change.new)}
        settings = sorted(path for path in touched if PurePosixPath(path).name in MIXED_SETTINGS)
        if any("_pytest/assertion/" in path for path in touched):  # This code writes the bytecode of tests.
            mode = replace(mode, bytecode=b"", harvest=False)
        # A folder that only bytecode keeps alive would still import, as a namespace package.
        removes_files = any(change.old not in ("", change.new) for change in changes)
        files = {
            **patch_files("bug", self.screen.bug),
            **patch_files("tests", self.screen.trusted),
            **patch_files("gold-settings", gold_settings),
            **patch_files("patch", changes),
            **self._probe_files(mode),
            **_SCRIPTS,
            "settings": path_list(settings),
            "test-files": path_list(sorted(self.screen.test_files - {change.path for change in self.screen.gold})),
            "setup.sh": sourced(self.task.setup),
            "install.sh": install_script(self.task, mode.network),
            "command.sh": self.task.command.encode(),
            "functions.sh": sourced(FUNCTIONS + self._variables(mode)),
            "bytecode.tar": b"" if removes_files else mode.bytecode,
        }
        trial = Trial()
        with self.engine.start(self.digest, self.task.workdir, mode.network) as box:
            box.put(files)
            with self.turn:
                start = time.monotonic()
                said = self._call(box, trial, "setup apply" if settings else "setup apply test", seconds)
                if settings and "applied" in said:
                    self._restore_settings(box, trial, settings, said)
                    self._call(box, trial, "exports restore test", seconds)
                trial.seconds = time.monotonic() - start
        return trial

    def _probe_files(self, mode: Mode) -> dict[str, bytes]:
        files = {"probe/swerm_probe.py": _PROBE}
        files |= _PLUGIN if PARSERS[self.task.parser].is_pytest else _SITE
        if mode.repeat:
            files["probe/repeat"] = "\n".join(self.task.fail_to_pass).encode()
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
        find_arguments = " -o ".join(f"-name {name}" for name in RUNNER_FILES + MIXED_SETTINGS)
        return "\n".join([*lines, f"SWERM_RUNNER_FILES=({find_arguments})"])

    def _call(self, box: Sandbox, trial: Trial, scripts: str, seconds: float) -> dict[str, list[str]]:
        """Runs scripts in one shell, and records in `trial` what they say."""
        mark = uuid.uuid4().hex
        calls = "".join(f'. "$SWERM_IO/{name}.sh"\n' for name in ["functions", *scripts.split()])
        result = box.run(f"SWERM_MARK={mark}\n{calls}", seconds)
        first, *pieces = result.output.split(f"\n{mark} ".encode())
        said: dict[str, list[str]] = {}
        trial.log += first.decode(errors="replace")
        for piece in pieces:
            line, _, output = piece.decode(errors="replace").partition("\n")
            word, _, rest = line.partition(" ")
            if word != "note" or "candidate" in said:
                said.setdefault(word, []).append(rest)
            trial.log += output
            trial.test_log += output if word == "tests" else ""
        if int(said.get("free", [""])[-1] or 1024) < 1024:
            raise Outage("engine", "its disk is full")
        trial.notes += said.get("note", [])
        trial.broken = said.get("broken", [""])[0]
        trial.applied = "unfit" not in said
        trial.install_failed = "install-failed" in said
        trial.unsteady = "unsteady" in said
        trial.exit_code = said.get("exit", [""])[-1]
        if "tests" in said:
            parser = PARSERS[self.task.parser]
            trial.logged = parser.from_log(trial.test_log)
            records, _, running = _decoded(said, "outcomes").decode(errors="replace").partition("\0")
            trial.probed = parser.from_probe(records)
            names = [name for name in running.partition("\0")[0].split("\n") if name.strip()]
            trial.ended_in = frozenset([*names, *map(parser.listed_name, names)])
            trial.bytecode = _decoded(said, "bytecode")
        if result.code is None:
            trial.cut_off = f"the tests did not end in {seconds:.0f} s"
        elif "tests" in said and trial.exit_code in ("", "137"):
            trial.cut_off = "the tests were killed, as they are at the memory limit"
        elif not said.keys() & {"broken", "unfit", "tests" if "test" in scripts.split() else "applied"}:
            trial.broken = f"the script ended before the tests began: {trial.log.strip()[-300:]}"
        return said

    def _restore_settings(self, box: Sandbox, trial: Trial, paths: list[str], said: dict[str, list[str]]) -> None:
        files, script = {}, []
        for number, path in enumerate(paths):
            # Latin-1 gives back the same bytes, and the section headers are ASCII.
            patched, trusted = (_decoded(said, word, number).decode("latin-1") for word in ("patched", "trusted"))
            merged = restore_runner_section(path, patched, trusted)
            if merged != patched:
                files[f"merged-{number}"] = merged.encode("latin-1")
                script.append(f'rm -f ./{shlex.quote(path)}; cp "$SWERM_IO/merged-{number}" ./{shlex.quote(path)}')
                trial.notes.append(f"restored the test runner's section of {printable(path)}")
                if re.search("pytest", patched) and all(change.path != path for change in self.screen.gold):
                    trial.flags.append("configures_runner")
        box.put(files | {"restore.sh": sourced("\n".join(script))})


def _decoded(said: dict[str, list[str]], word: str, at: int = -1) -> bytes:
    try:
        return base64.b64decode(said.get(word, [""])[at])
    except ValueError:  # Cut by the output limit.
        return b""
