"""One run of a task's tests in a fresh sandbox."""

import base64
import re
import shlex
import time
import uuid
from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from swerm.diffs import Change
from swerm.errors import Outage
from swerm.labelers.parsers import PARSERS
from swerm.labelers.screening import MIXED_SETTINGS, RUNNER_FILES, Screen
from swerm.labelers.scripts import FUNCTIONS, patch_files, sourced
from swerm.labelers.settings import restore_runner_section
from swerm.records import Outcomes, Task
from swerm.sandboxes.base import Engine, Sandbox

_PROBE = Path(__file__).with_name("probe.py").read_bytes()
_SHIM = "import sys\nif sys.version_info >= (3, 5):\n    from swerm_probe import {0}\n    {1}\n"
_PLUGIN = {"probe/swerm_plugin.py": _SHIM.format("pytest_configure", "").encode()}
_SITE = {"probe/sitecustomize.py": _SHIM.format("watch_imports", "watch_imports()").encode()}
# Without a network, pip must build with what the image has. It reads its "no" settings backwards.
_OFFLINE_PIP = "export PIP_NO_INDEX=1 PIP_NO_BUILD_ISOLATION=0 PIP_RETRIES=0"


@dataclass(frozen=True)
class Mode:
    install: bool = False
    network: bool = False
    probe: bool = True
    bytecode: bytes = b""
    """Compiled by the gold run, for the files that no patch has touched."""
    harvest: bool = False


@dataclass
class Trial:
    applied: bool = True
    broken: str = ""
    """Why the task itself could not be set up."""
    cut_off: str = ""
    """Why the tests did not run to their end."""
    install_failed: bool = False
    exit_code: str = ""
    probed: Outcomes = field(default_factory=dict)
    logged: Outcomes = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)
    log: str = ""
    test_log: str = ""
    seconds: float = 0.0
    bytecode: bytes = b""


def _lines(paths: Iterable[str]) -> bytes:
    return "".join(f"{path}\n" for path in paths).encode()


@dataclass(frozen=True)
class Bench:
    """Runs patches against one task in one image."""

    task: Task
    screen: Screen
    engine: Engine
    digest: str
    turn: AbstractContextManager[object]
    """Limits how many tests run at once. Sandboxes start and end outside it."""

    def run(self, changes: list[Change], mode: Mode, seconds: float) -> Trial:
        gold_settings = [change for change in self.screen.gold if PurePosixPath(change.path).name in MIXED_SETTINGS]
        gold_settings = [change for change in gold_settings if change not in self.screen.trusted]
        touched = {path for change in changes + gold_settings for path in (change.old, change.new)}
        settings = sorted(path for path in touched if PurePosixPath(path).name in MIXED_SETTINGS)
        files = {
            **patch_files("bug", self.screen.bug),
            **patch_files("tests", self.screen.trusted),
            **patch_files("gold-settings", gold_settings),
            **patch_files("patch", changes),
            **(_PLUGIN if PARSERS[self.task.parser].is_pytest else _SITE),
            "probe/swerm_probe.py": _PROBE,
            "settings": _lines(settings),
            "test-files": _lines(sorted(self.screen.test_files - {change.path for change in self.screen.gold})),
            "setup.sh": sourced(self.task.setup),
            "install.sh": self.task.install.encode(),
            "command.sh": self.task.command.encode(),
            "apply.sh": sourced(self._apply_script(changes, mode, settings)),
            "test.sh": sourced(self._test_script(mode)),
            "functions.sh": FUNCTIONS.encode(),
            "bytecode.tar": mode.bytecode,
        }
        trial = Trial()
        with self.engine.start(self.digest, self.task.workdir, mode.network) as box:
            box.put(files)
            with self.turn:
                start = time.monotonic()
                if not settings:
                    self._call(box, trial, "setup apply test", seconds)
                elif (said := self._call(box, trial, "setup apply", seconds)).get("applied"):
                    self._restore_settings(box, trial, settings, said)
                    self._call(box, trial, "exports restore test", seconds)
                trial.seconds = time.monotonic() - start
        return trial

    def _apply_script(self, changes: list[Change], mode: Mode, settings: list[str]) -> str:
        lines = [
            'command -v git >/dev/null || { say broken "the image has no git"; exit; }',
            'apply_patch bug || { say broken "the bug patch does not fit the image"; exit; }',
            "forget_bytecode bug",
            f"apply_tests {shlex.quote(self.task.base_commit or 'HEAD')} || "
            '{ say broken "the test patch does not fit the image"; exit; }',
            'touch "$SWERM_IO/start"',
        ]
        # A folder that only bytecode keeps alive would still import, as a namespace package.
        if mode.bytecode and all(change.old in ("", change.new) for change in changes):
            lines.append('tar -xf "$SWERM_IO/bytecode.tar"')
        if settings:
            lines.append(
                'mkdir "$SWERM_IO/trusted" && archive <"$SWERM_IO/settings" | tar -xf - -C "$SWERM_IO/trusted"'
            )
            lines.append('(cd "$SWERM_IO/trusted" && apply_patch gold-settings >/dev/null)')
        lines += ["say candidate", "apply_patch patch || { say unfit; exit; }", "forget_bytecode patch"]
        for path in map(shlex.quote, settings):
            lines.append(f'cat "$SWERM_IO"/trusted/{path} 2>/dev/null | say_bytes trusted')
            lines.append(f"head -c 1000000 ./{path} 2>/dev/null | say_bytes patched")
        return "\n".join([*lines, 'export -p >"$SWERM_IO/exports.sh"', "say applied"])

    def _test_script(self, mode: Mode) -> str:
        lines = []
        if mode.install and self.task.install:
            names = " -o ".join(f"-name {name}" for name in RUNNER_FILES + MIXED_SETTINGS)
            lines += [  # setup.py is the patch's code, and must not leave the tests or their runner changed.
                f'{{ find . \\( {names} \\); cat "$SWERM_IO/test-files"; }} | archive >"$SWERM_IO/trusted.tar"',
                f'({"" if mode.network else _OFFLINE_PIP}\n. "$SWERM_IO/install.sh") || say install-failed',
                f'find . \\( {names} \\) -newer "$SWERM_IO/start" -delete; tar -xf "$SWERM_IO/trusted.tar"',
            ]
        if mode.probe:
            lines.append(
                'export SWERM_OUTCOMES="$SWERM_IO/outcomes" PYTHONPATH="$SWERM_IO/probe${PYTHONPATH:+:$PYTHONPATH}"'
            )
            if PARSERS[self.task.parser].is_pytest:
                lines.append('export PYTEST_PLUGINS="swerm_plugin${PYTEST_PLUGINS:+,$PYTEST_PLUGINS}"')
        lines += [
            "say tests",
            '(. "$SWERM_IO/command.sh") </dev/null',
            "say exit $?",
            'cat "$SWERM_IO/outcomes" 2>/dev/null | say_bytes outcomes',
            "say free $(df -Pk . | { read -r _; read -r _ _ _ free _; echo $free; })",
        ]
        if mode.harvest:
            found = "find . -path '*/__pycache__/*.pyc' -newer \"$SWERM_IO/start\""
            lines.append(f'forget_bytecode patch; {found} | tar -cf "$SWERM_IO/bytecode.tar" -T -')
            lines.append(
                '[ $(wc -c <"$SWERM_IO/bytecode.tar") -lt 22000000 ] && say_bytes bytecode <"$SWERM_IO/bytecode.tar"'
            )
        return "\n".join(lines)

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
            raise Outage("engine: its disk is full")
        trial.notes += said.get("note", [])
        trial.broken, trial.applied = said.get("broken", [""])[0], "unfit" not in said
        trial.install_failed, trial.exit_code = "install-failed" in said, said.get("exit", [""])[-1]
        if "tests" in said:
            parser = PARSERS[self.task.parser]
            trial.logged = parser.from_log(trial.test_log)
            trial.probed = parser.from_probe(_decoded(said, "outcomes").decode(errors="replace"))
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
            if (merged := restore_runner_section(path, patched, trusted)) != patched:
                files[f"merged-{number}"] = merged.encode("latin-1")
                script.append(f'rm -f ./{shlex.quote(path)}; cp "$SWERM_IO/merged-{number}" ./{shlex.quote(path)}')
                trial.notes.append(f"restored the test runner's section of {path}")
                if re.search("pytest", patched) and all(change.path != path for change in self.screen.gold):
                    trial.flags.append("configures_runner")
        box.put(files | {"restore.sh": sourced("\n".join(script))})


def _decoded(said: dict[str, list[str]], word: str, at: int = -1) -> bytes:
    try:
        return base64.b64decode(said.get(word, [""])[at])
    except ValueError:  # Cut by the output limit.
        return b""
