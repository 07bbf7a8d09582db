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
from dataclasses import dataclass
from pathlib import Path

from swerm.errors import UserError
from swerm.mixers.lengths import cache_folder
from swerm.records import fingerprint
from swerm.support.masking import mask

logger = logging.getLogger(__name__)
INSIDE = Path(__file__).with_name("inside")
"""The files that run in the sandbox."""
_SYSROOTS = {"x86_64": "sysroot_linux-64", "aarch64": "sysroot_linux-aarch64"}
_PROGRAMS = ("python 3.12.*", "tmux 3.*", "uv")
_C_LIBRARY_VERSION = "2.39"
_READY = "ready"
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
    def tmux(self) -> Path:
        """It is alone in its folder, so that the folder can go on the PATH."""
        return self.folder / "launch-tmux/tmux"


def environment(
    name: str,
    requirements: Sequence[str] = (),
    *,
    version: str = "",
    add_files: Callable[[Path], None] = lambda folder: None,
) -> Environment:
    """Builds the environment, unless this host has it. `version` must change with whatever `add_files` adds."""
    if sys.platform != "linux" or platform.machine() not in _SYSROOTS:
        raise UserError(f"The scaffold {name} needs a Linux host with an x86-64 or ARM64 processor.")
    launcher = (INSIDE / "launch.sh").read_text()
    key = fingerprint(platform.machine(), _PROGRAMS, _C_LIBRARY_VERSION, launcher, list(requirements), version)
    folder = cache_folder().absolute() / "scaffolds" / f"{name}-{key[:12]}"
    if (folder / _READY).exists():
        return Environment(folder)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_name(f"{folder.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Another run may be building it.
        if not (folder / _READY).exists():
            logger.warning(f"Setting up {name} in {folder}. This is done once, and takes a minute or two.")
            _build(Environment(folder), name, requirements, add_files)
    return Environment(folder)


def _build(built: Environment, name: str, requirements: Sequence[str], add_files: Callable[[Path], None]) -> None:
    folder = built.folder
    shutil.rmtree(folder, ignore_errors=True)  # A build that was killed left this.
    try:
        _install_programs(folder, name)
        _add_launchers(built)
        if requirements:
            install = ["pip", "install", "--quiet", "--python", folder / "bin/python", "--", *requirements]
            _run(name, folder, [folder / "bin/uv", *install])
        add_files(folder)
        _run(name, folder, [*built.python, "-c", "import http.server"])  # This tries the launcher.
        if requirements:
            _compile(folder)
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
    for launcher in (Path(built.python[0]), built.tmux):
        launcher.parent.mkdir()
        shutil.copyfile(INSIDE / "launch.sh", launcher)
        launcher.chmod(0o755)
    (built.folder / "tmux.conf").write_text(_TMUX_SETTINGS)


def _compile(folder: Path) -> None:
    """A read-only environment cannot cache its bytecode, and imports take twice as long without it.

    The exit code is ignored, since packages hold templates and samples that are not valid Python.
    """
    command = [str(folder / "bin/python"), "-I", "-m", "compileall", "-qq", "-j0", str(folder)]
    subprocess.run(command, capture_output=True, check=False)


def _run(name: str, folder: Path, command: Sequence[str | Path]) -> None:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        said = mask(" ".join(done.stderr.split()))[-600:]
        raise UserError(f"Could not set up the scaffold {name}: {said} Check its version, and the network.")
