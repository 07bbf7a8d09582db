"""The Python environments in which agents run inside a sandbox. Each is built once on a host, and mounted read-only.

An environment brings its own Python and its own C library, from conda-forge. Its programs start through that library's
loader, so they need nothing of the image, whichever Linux it holds, and nothing of theirs is on the task's paths.
"""

import asyncio
import fcntl
import logging
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from swerm.errors import UserError
from swerm.records import fingerprint
from swerm.support.cache import cache_folder
from swerm.support.masking import mask
from swerm.support.parallel import cores

logger = logging.getLogger(__name__)
INSIDE = Path(__file__).with_name("inside")
"""The files that run in the sandbox."""
_SYSROOTS = {"x86_64": "sysroot_linux-64", "aarch64": "sysroot_linux-aarch64"}
_PROGRAMS = ("python 3.12.*", "tmux 3.*", "libstdcxx", "uv")
_C_LIBRARY_VERSION = "2.39"
_READY = "ready"
_SOURCE_SUFFIXES = (".py", ".pyx", ".pxi", ".c", ".cpp")
# pydantic looks up the files of its own stack frames, which takes ten seconds in all if they are missing. So its files
# are emptied instead. That cannot be done for every library, since some have import hooks that read the source.
_INSPECTED_PACKAGES = ("pydantic",)
_LAYOUT = 4
"""Rises when environments are built in another way, so that hosts build theirs again."""
# launch.sh sets these two variables for tmux itself. The agent's shell must not inherit them.
_TMUX_SETTINGS = "set-environment -gu LOCPATH\nset-environment -gu TERMINFO\n"


@dataclass(frozen=True)
class Environment:
    folder: Path

    @property
    def python(self) -> list[str]:
        """The command that starts its Python, which ignores the task's Python settings and locale."""
        return [str(self.folder / "launch/python"), "-I", "-X", "utf8"]

    @property
    def runner(self) -> Path:
        """Starts any Linux program with this environment's C and C++ libraries."""
        return self.folder / "launch/run"

    @property
    def tmux(self) -> Path:
        """It is alone in its folder, so that the folder can go on the PATH."""
        return self.folder / "launch-tmux/tmux"


@dataclass(frozen=True)
class Contents:
    """What an environment holds besides Python and tmux."""

    name: str
    requirements: Sequence[str] = ()
    own_packages: Sequence[str] = ()
    """The agent's own packages, which keep their source."""
    check: str = "pass"
    """Python code that fails if the agent cannot be imported. It runs in the environment's folder."""
    add_files: Callable[[Path], None] = lambda folder: None
    files_version: str = ""
    """It must change with whatever `add_files` adds."""


def environment(contents: Contents) -> Environment:
    """Builds the environment, unless this host has it. Raises UserError."""
    if sys.platform != "linux" or platform.machine() not in _SYSROOTS:
        raise UserError(f"The scaffold {contents.name} needs a Linux host with an x86-64 or ARM64 processor.")
    base = (_LAYOUT, platform.machine(), _PROGRAMS, _C_LIBRARY_VERSION, (INSIDE / "launch.sh").read_text())
    key = fingerprint(base, list(contents.requirements), contents.files_version)
    folder = cache_folder().absolute() / "scaffolds" / f"{contents.name}-{key[:12]}"
    if ":" in str(folder):  # It separates the folders of a search path.
        raise UserError(f"No scaffold can run from {folder}, which has a colon. Set XDG_CACHE_HOME to another folder.")
    if (folder / _READY).exists():
        return Environment(folder)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_name(f"{folder.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Another run may be building it.
        if not (folder / _READY).exists():
            logger.warning(f"Setting up {contents.name} in {folder}. This is done once, and can take a few minutes.")
            _build(Environment(folder), contents)
    return Environment(folder)


def _build(built: Environment, contents: Contents) -> None:
    folder, name = built.folder, contents.name
    shutil.rmtree(folder, ignore_errors=True)  # A build that was killed may have left this.
    try:
        _install_programs(folder, name)
        _add_launchers(built)
        if contents.requirements:
            install = [str(folder / "bin/uv"), "pip", "install", "--quiet", "--python", str(folder / "bin/python")]
            _run(name, folder, [*install, "--", *contents.requirements])
            _keep_only_bytecode(folder, contents.own_packages)
        contents.add_files(folder)
        # A sandbox cannot write here, so this also caches the bytecode of what the relay and the agent import.
        _run(name, folder, [*built.python, "-c", f"import http.server, json, pathlib, subprocess\n{contents.check}"])
        (folder / _READY).touch()
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise


def _install_programs(folder: Path, name: str) -> None:
    import rattler

    channel = os.environ.get("SWERM_CONDA_CHANNEL", "conda-forge")
    wanted = [*_PROGRAMS, f"{_SYSROOTS[platform.machine()]} {_C_LIBRARY_VERSION}.*"]

    async def install() -> None:
        packages = await rattler.solve([channel], wanted, virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(packages, folder, show_progress=False)

    try:
        asyncio.run(install())
    except Exception as error:  # rattler's errors share no base class.
        raise UserError(
            mask(f"Could not get Python for the scaffold {name} from {channel}: {' '.join(str(error).split())[:300]}")
            + " Check the network, or name a mirror in SWERM_CONDA_CHANNEL."
        ) from None


def _add_launchers(built: Environment) -> None:
    for launcher in (Path(built.python[0]), built.runner, built.tmux):
        launcher.parent.mkdir(exist_ok=True)
        shutil.copyfile(INSIDE / "launch.sh", launcher)
        launcher.chmod(0o755)
    (built.folder / "tmux.conf").write_text(_TMUX_SETTINGS)


def _keep_only_bytecode(folder: Path, own_packages: Sequence[str]) -> None:
    """An agent's libraries include projects that tasks come from, at versions in which their bugs are fixed.

    So a search of the sandbox must not find their source. Bytecode also halves the time of the agent's imports.
    """
    installed = list((folder / "lib/python3.12/site-packages").iterdir())
    own = [path for path in installed if path.name in own_packages]
    inspected = [path for path in installed if path.name in _INSPECTED_PACKAGES]
    libraries = [path for path in installed if path not in own + inspected]
    _compile(folder, own)
    _compile(folder, inspected, "--invalidation-mode", "unchecked-hash")
    _compile(folder, libraries, "-b")  # Python imports bytecode with no source only from beside where the source was.
    for source in _sources_in(libraries):
        source.unlink()
    for source in _sources_in(inspected):
        source.unlink()  # It is a hard link to a file in uv's cache, which must stay whole.
        source.touch()


def _sources_in(packages: Sequence[Path]) -> list[Path]:
    paths = [path for package in packages for path in (package, *package.rglob("*"))]
    return [path for path in paths if path.suffix in _SOURCE_SUFFIXES and path.is_file()]


def _compile(folder: Path, paths: Sequence[Path], *options: str) -> None:
    """Failures are ignored, since packages hold samples that are not valid Python."""
    compile_all = [str(folder / "bin/python"), "-I", "-m", "compileall", "-qq", *options]

    def compile_one(path: Path) -> None:
        subprocess.run([*compile_all, str(path)], capture_output=True, check=False)

    with ThreadPoolExecutor(cores()) as pool:
        list(pool.map(compile_one, [path for path in paths if path.suffix != ".dist-info"]))


def _run(name: str, folder: Path, command: Sequence[str]) -> None:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        said = mask(" ".join(done.stderr.split()))[-600:] or f"a step ended with exit code {done.returncode}."
        raise UserError(f"Could not set up the scaffold {name}: {said} Check its settings, and the network.")
