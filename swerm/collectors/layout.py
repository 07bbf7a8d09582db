"""What the paths in a run folder say: which files to read, and the task and the run that each belongs to."""

import re
from collections import defaultdict
from pathlib import Path

_READABLE = re.compile(r"\.(json|jsonl|ndjson|traj|parquet)(\.(gz|bz2|zst))?$|\.swebench_eval\.md$", re.I)
_TASK_ID = re.compile(r"[\w.-]+?__[\w.-]+?(?:\.[0-9a-f]{8}\.\w+|-\d+)(?=$|[._])")
_SDK_EVENT = re.compile(r"event-\d+-.*\.json")
_LLM_CALL = re.compile(r".*-(\d{10}\.\d+)\.json")
_FILLER = {"trajs", "traj", "trajectories", "logs", "agent", "events", "llm_completions", "data"}


def is_readable(path: Path) -> bool:
    return bool(_READABLE.search(path.name)) and not path.name.startswith("._")


def units(files: list[Path]) -> list[list[Path]]:
    """Groups the files that make one trajectory: a folder of events, or the last of a folder of model calls."""
    events, calls, single = defaultdict(list), defaultdict(list), []
    for file in sorted(files):
        if _SDK_EVENT.fullmatch(file.name):
            events[file.parent].append(file)
        elif (stamp := _LLM_CALL.fullmatch(file.name)) and _TASK_ID.fullmatch(file.parent.name):
            calls[file.parent].append((float(stamp[1]), file))
        else:
            single.append([file])
    return [*single, *events.values(), *([max(stamped)[1]] for stamped in calls.values())]


def task_id(path: Path) -> str:
    """From the file's name, or else its folder's. Folders further up are models' and runs' names."""
    if ".traj" in path.suffixes:
        return path.name.rpartition(".traj")[0]
    found = (not _LLM_CALL.fullmatch(path.name) and _TASK_ID.match(path.name)) or _TASK_ID.fullmatch(path.parent.name)
    return found[0] if found else ""


def run_folder(path: Path, instance_id: str) -> Path:
    """The nearest folder that is named neither after the task nor after what it holds."""
    named = (p for p in path.parents if p.name.lower() not in _FILLER and p.name.split("__")[0] != instance_id)
    return next((folder for folder in named if folder.name != instance_id), path.parent)


def sidecars(file: Path) -> list[Path]:
    """The results files that belong to a file which was named alone."""
    stems = (f"{file.stem}.", "report.json")
    return [
        p
        for p in file.parent.iterdir()
        if p.name.startswith(stems) and re.search("report|_eval", p.name) and is_readable(p)
    ]
