"""Harbor's tasks, such as Terminal-Bench's. Each is a folder, and a script judges the sandbox's final state."""

import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from itertools import dropwhile
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, NonNegativeFloat, PositiveFloat, ValidationError

from swerm.records import Task
from swerm.sources.rows import Refused
from swerm.support.files import Row
from swerm.support.folders import entries, folder_digest

JUDGE = "final state"
_FOLDER = "harbor_folder"
MAX_TEXT_BYTES = 4 << 20
MAX_UPLOAD_BYTES = 1 << 30

# These comments mark a benchmark's files, so that they can be kept out of training data. Harbor shows them to no agent.
_CANARY = re.compile(r"<!--.*canary.*-->|#.*canary.*", re.I)
_FROM_HOST = re.compile(r"\$\{(?P<name>[^}:]+)(?::-(?P<default>.*))?\}")


def _without_host_variables(variables: dict[str, str]) -> dict[str, str]:
    """Harbor fills `${NAME}` from the host, which would hand our keys to a stranger's script. We take its default."""
    filled = {}
    for name, value in variables.items():
        wanted = _FROM_HOST.fullmatch(value)
        if wanted and wanted["default"] is None:
            raise Refused(f"it needs the host's variable {wanted['name']}, and a sandbox gets none")
        filled[name] = wanted["default"] if wanted else value
    return filled


Variables = Annotated[dict[str, str], AfterValidator(_without_host_variables)]
NetworkMode = Literal["public", "no-network", "allowlist"]


class _Table(BaseModel):
    """A table of task.toml. Harbor passes over keys that it does not know, and so do we."""

    model_config = ConfigDict(frozen=True, defer_build=True, coerce_numbers_to_str=True, allow_inf_nan=False)


class Healthcheck(_Table):
    command: str
    interval_sec: NonNegativeFloat = 5
    timeout_sec: PositiveFloat = 30
    start_period_sec: NonNegativeFloat = 0
    retries: int = 3


class _Environment(_Table):
    docker_image: str = ""
    workdir: str = ""
    env: Variables = {}
    healthcheck: Healthcheck | None = None
    network_mode: NetworkMode | None = None
    allow_internet: bool = True
    os: str = "linux"
    gpus: int = 0
    tpu: Any = None
    mcp_servers: list[Any] = []
    skills_dir: str = ""


class _Agent(_Table):
    timeout_sec: PositiveFloat | None = None
    user: str = ""
    network_mode: NetworkMode | None = None


class _Verifier(_Table):
    timeout_sec: PositiveFloat = 600
    user: str = ""
    env: Variables = {}
    network_mode: NetworkMode | None = None
    environment_mode: str = "shared"
    environment: Any = None


class _Solution(_Table):
    env: Variables = {}


class Settings(_Table):
    """What we read of task.toml."""

    environment: _Environment
    agent: _Agent
    verifier: _Verifier
    solution: _Solution
    steps: list[Any] = []

    def _network_mode(self, of_phase: NetworkMode | None) -> NetworkMode:
        by_older_key: NetworkMode = "public" if self.environment.allow_internet else "no-network"
        return of_phase or self.environment.network_mode or by_older_key

    @property
    def agent_network(self) -> NetworkMode:
        return self._network_mode(self.agent.network_mode)

    @property
    def tests_network(self) -> NetworkMode:
        return self._network_mode(self.verifier.network_mode)


class Rule(_Table):
    """What the judge needs to know of a task. `Task.rule` holds it as JSON."""

    folder: Path
    uploads: dict[str, str]
    """The task's folders that are copied into a sandbox, each with a hash of its contents."""
    settings: Settings


def _text(path: Path) -> str:
    if not path.is_file():
        raise Refused(f"it has no {path.name}")
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise Refused(f"{path.name} is larger than the limit of {MAX_TEXT_BYTES >> 20} MiB")
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise Refused(f"{path.name} is not UTF-8") from None


def _settings(folder: Path) -> Settings:
    empty_tables: dict[str, Any] = {"environment": {}, "agent": {}, "verifier": {}, "solution": {}}
    try:
        return Settings.model_validate(empty_tables | tomllib.loads(_text(folder / "task.toml")))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise Refused(f"task.toml is not TOML: {error}") from None
    except ValidationError as error:
        first = error.errors()[0]
        raise Refused(f"task.toml: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None


def _refuse_if_unsupported(folder: Path, settings: Settings) -> None:
    environment, verifier = settings.environment, settings.verifier
    has_compose_file = any((folder / "environment").glob("*compose.y*ml"))
    has_dockerfile = (folder / "environment/Dockerfile").is_file()
    faults = {
        "it has several steps": settings.steps,
        "it has a compose file, which is for several containers": has_compose_file,
        "its tests need a second container": verifier.environment_mode != "shared" or verifier.environment is not None,
        "it is not for Linux": environment.os.lower() != "linux",
        "it needs an accelerator": environment.gpus or environment.tpu,
        "its agent needs MCP servers or skills": environment.mcp_servers or environment.skills_dir,
        "it limits the network to a list of hosts": "allowlist" in (settings.agent_network, settings.tests_network),
        "it has neither a docker_image nor environment/Dockerfile": not (environment.docker_image or has_dockerfile),
        "it has no tests/test.sh": not (folder / "tests/test.sh").is_file(),
        "it has no solution/solve.sh, so nothing shows that its tests can pass": (
            not (folder / "solution/solve.sh").is_file()
        ),
    }
    for fault, applies in faults.items():
        if applies:
            raise Refused(fault)


def _refuse_unfit_uploads(folder: Path, uploads: tuple[str, ...]) -> None:
    paths = [path for name in uploads for path in [folder / name, *entries(folder / name)]]
    for path in paths:
        if path.is_symlink() and not path.resolve().is_relative_to(folder):
            raise Refused(f"{path.relative_to(folder)} is a link to a place outside the task")
    if sum(path.stat().st_size for path in paths if path.is_file()) > MAX_UPLOAD_BYTES:
        raise Refused(f"its files are larger than the limit of {MAX_UPLOAD_BYTES >> 30} GiB")


def _statement(folder: Path) -> str:
    lines = _text(folder / "instruction.md").split("\n")
    return "\n".join(dropwhile(lambda line: _CANARY.fullmatch(line.strip()), lines)).strip()


def _read_task(name: str, folder: Path) -> Task:
    settings = _settings(folder)
    _refuse_if_unsupported(folder, settings)
    dockerfile = folder / "environment/Dockerfile"
    uploads: tuple[str, ...] = ("tests", "solution")
    # With no Dockerfile to take them, the files of environment/ are copied into the working directory.
    if dockerfile.parent.is_dir() and not dockerfile.exists():
        uploads += ("environment",)
    _refuse_unfit_uploads(folder, uploads)
    digests = {upload: folder_digest(folder / upload) for upload in uploads}
    rule = Rule(folder=folder, uploads=digests, settings=settings)
    return Task(
        instance_id=name,
        repo="",
        statement=_statement(folder),
        image=settings.environment.docker_image or str(dockerfile),
        command="",
        parser="",
        fail_to_pass=(),
        pass_to_pass=(),
        gold_patch="",
        workdir=settings.environment.workdir,
        judge=JUDGE,
        rule=rule.model_dump_json(),
    )


def _task_folders(path: Path) -> Iterator[Path]:
    """A task that has lost its task.toml is found too, so that it is refused and not passed over."""
    if (path / "task.toml").is_file() or ((path / "instruction.md").is_file() and (path / "tests").is_dir()):
        yield path
    elif path.is_dir():
        for child in sorted(path.iterdir()):
            leads_back = child.is_symlink() and path.resolve().is_relative_to(child.resolve())
            if child.is_dir() and not child.name.startswith(".") and not leads_back:
                yield from _task_folders(child)


def holds_tasks(path: Path) -> bool:
    """Whether it is a task's folder, or has one somewhere below it."""
    return any((folder / "task.toml").is_file() for folder in _task_folders(path))


def rows(path: Path) -> Iterator[Row]:
    """A row for each task, which has its folder's name for an id. It is enough to keep the task out of a data set."""
    for folder in _task_folders(path.resolve()):
        row: dict[str, object] = {"instance_id": folder.name, _FOLDER: folder.resolve()}
        with suppress(Refused, OSError):  # `to_task` meets the same fault, and reports it.
            row["problem_statement"] = _statement(folder)
        yield row


def recognises(row: Row) -> bool:
    """No file of rows can hold a Path, so none can make us read a folder of this machine."""
    return isinstance(row.get(_FOLDER), Path)


def to_task(row: Row) -> Task:
    try:
        return _read_task(row["instance_id"], row[_FOLDER])
    except OSError as error:
        raise Refused(f"it cannot be read: {error}") from None
