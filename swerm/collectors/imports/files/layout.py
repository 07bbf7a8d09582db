"""What the paths in a run folder say: which files to read, and the task and the run that each belongs to."""

import re
from pathlib import Path

_READABLE = re.compile(r"\.(json|jsonl|ndjson|traj|parquet)(\.(gz|bz2|xz|zst))?$|\.swebench_eval\.md$", re.I)
TASK_ID = re.compile(r"[\w.-]+?__[\w.-]+?(?:\.[0-9a-f]{8}\.\w+|-\d+)(?=$|[._])")
RESULTS_FOLDER = re.compile(r"((results?|reports?|eval(uation)?s?|logs?|outputs?|run|swe-?bench|sb-cli)[-_.]?)+", re.I)
_SDK_EVENT = re.compile(r"event-(\d+)-.*\.json")
_NUMBERED = re.compile(r"(\d+)\.json")
_LLM_CALL = re.compile(r".*-(\d{10}\.\d+)\.json")
_NUMBERED_TRIAL = re.compile(r"(.+)\.\d+-of-\d+\.")
_SAMPLE = r"(last_mini_run|traj(ectory)?|output|sample|seed|attempt|run|try|trial|rollout)?[-_]?\d*"
_SAMPLE_OF_TASK = re.compile(rf"(?P<task>{TASK_ID.pattern})(\..+|_{_SAMPLE})")
UNNAMED_TASK = "task-"
"""How the id begins that we make up for a task that is known by its text alone."""
MODEL_CALLS = "llm_completions"
_INNER_FOLDERS = {"trajs", "traj", "trajectories", "logs", "agent", "events", MODEL_CALLS, "data", "agent-logs"}


def is_readable(name: str) -> bool:
    return bool(_READABLE.search(name)) and not name.startswith("._")


def event_number(path: Path) -> int | None:
    """The place of a file in a folder that has one file for each event."""
    found = _SDK_EVENT.fullmatch(path.name)
    if not found and path.parts[-2] == "events":
        found = _NUMBERED.fullmatch(path.name)
    return int(found[1]) if found else None


def call_time(path: Path) -> float | None:
    """The time of a file in a folder that has one file for each call of the model."""
    found = _LLM_CALL.fullmatch(path.name)
    return float(found[1]) if found and TASK_ID.fullmatch(path.parent.name) else None


def traj_stem(path: Path) -> str:
    """The name of a `.traj` file without its endings, or "" for a file of another kind."""
    return path.name.rpartition(".traj")[0] if ".traj" in path.suffixes else ""


def _task_of_traj(stem: str, folder: str) -> str:
    """Scaffolds name the file after a task of any shape. People add the number of a sample, or leave only that."""
    if stem == folder or TASK_ID.fullmatch(stem):
        return stem
    if re.fullmatch(_SAMPLE, stem) and TASK_ID.fullmatch(folder):
        return folder
    sample = _SAMPLE_OF_TASK.fullmatch(stem)
    return sample["task"] if sample else stem


def task_id(path: Path) -> str:
    """From the file's name, or else its folder's. Folders further up are models' and runs' names."""
    stem = traj_stem(path)
    if stem:
        return _task_of_traj(stem, path.parts[-2])
    in_name = None if _LLM_CALL.fullmatch(path.name) else TASK_ID.match(path.name)
    found = in_name or TASK_ID.fullmatch(path.parent.name)
    if found:
        return found[0]
    trials = map(_NUMBERED_TRIAL.match, reversed(path.parts[:-1]))
    return next((trial[1] for trial in trials if trial), "")


def run_folder(path: Path, instance_id: str) -> Path:
    """The nearest folder that is named neither after the task nor after what it holds."""
    for height, name in enumerate(reversed(path.parts[:-1])):
        of_task = name == instance_id or name.startswith((f"{instance_id}__", f"{instance_id}."))
        if name.lower() not in _INNER_FOLDERS and not of_task:
            return path.parents[height]
    return path.parent


def is_inner_folder(name: str, *, of_results: bool) -> bool:
    """Whether the name is that of a folder inside a run, such as `trajs`, and not of a run."""
    for_results = of_results and RESULTS_FOLDER.fullmatch(name)
    return bool(name.lower() in _INNER_FOLDERS or TASK_ID.fullmatch(name) or for_results)
