"""Task sets. Each file turns one set's rows into Tasks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from swerm.errors import UserError
from swerm.records import Task
from swerm.sources import gym, harbor, live, own, rebench_v2, scripted, smith, verified
from swerm.sources.rows import Refused
from swerm.support.files import Row, read_rows
from swerm.support.hub import hub_id, stream_rows


class RowForm(Protocol):
    """A module that reads the rows of one form."""

    def recognises(self, row: Row) -> bool: ...

    def to_task(self, row: Row) -> Task:
        """Raises Refused."""


# The first form that recognises a row reads it.
FORMS: list[RowForm] = [harbor, rebench_v2, own, live, smith, scripted, verified, gym]


@dataclass
class TaskSet:
    tasks: dict[str, Task] = field(default_factory=dict)
    refused: dict[str, str] = field(default_factory=dict)
    """Why, by task id, or by position where a row has none."""


def to_task(row: Row) -> Task:
    """Raises Refused."""
    form = next((form for form in FORMS if form.recognises(row)), None)
    if form is None:
        raise Refused("no known source has this repository: give the row a `docker_image` and an `install_config`")
    try:
        return form.to_task(row)
    except KeyError as error:
        raise Refused(f"the row has no {error}") from None
    except (TypeError, AttributeError, ValueError) as error:
        raise Refused(f"a field has the wrong type ({error})") from None


def task_rows(location: str) -> Iterator[Row | UserError]:
    hub_name = hub_id(location)
    if hub_name:
        # SWE-rebench's `filtered` split holds the rows that have images.
        return stream_rows(hub_name, "filtered" if hub_name["repo"].lower() == "nebius/swe-rebench" else None)
    path = Path(location)
    if harbor.holds_tasks(path):
        return harbor.rows(path)
    files = [path]
    if path.is_dir():
        files = sorted(file for file in path.rglob("*") if {".parquet", ".jsonl"} & set(file.suffixes))
    return (row for file in files for row in read_rows(file))


def stream_tasks(location: str, keep: Callable[[str], bool], refused: dict[str, str]) -> Iterator[Task]:
    """Gives each id's task once, and holds none. Bad rows go into `refused`, and the others are read.

    A task that was given can still be refused, by a later row with the same id and other content.
    """
    hashes: dict[str, int] = {}
    has_ids = False
    for number, row in enumerate(task_rows(location), 1):
        if isinstance(row, UserError) or not row.get("instance_id"):
            refused[f"row {number}"] = str(row) if isinstance(row, UserError) else "the row has no instance_id"
            continue
        has_ids = True
        name = str(row["instance_id"]).strip()
        if not keep(name):
            continue
        try:
            task = to_task(row)
        except Refused as reason:
            refused[name] = str(reason)
            continue
        if task.image.startswith("./"):  # A repository beside the file, for the local sandbox.
            task = replace(task, image=str(Path(location).resolve().parent / task.image))
        if name not in hashes:
            hashes[name] = hash(task)
            yield task
        elif hashes[name] != hash(task):
            refused[name] = "two different rows have this id"
    if not has_ids:
        raise UserError(f"{location} holds no task: {next(iter(refused.values()), 'it is empty')}.")


def load_tasks(location: str, keep: Callable[[str], bool] = lambda _: True) -> TaskSet:
    """Reads a file, a folder or a Hub data set."""
    refused: dict[str, str] = {}
    tasks = list(stream_tasks(location, keep, refused))
    return TaskSet({task.instance_id: task for task in tasks if task.instance_id not in refused}, refused)
