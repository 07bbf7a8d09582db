"""Recognises swerm's work by its content, where it has no record: release 0.1 kept none, and a copy may lose it."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from swerm.outputs.record import Content, Work
from swerm.records import fingerprint

MODEL_FILES = (
    *("swerm.json", "config.json", "generation_config.json", "metrics.jsonl", "evaluation/scores.jsonl"),
    *("model.safetensors", "model-?????-of-?????.safetensors", "model.safetensors.index.json"),
    *("adapter_config.json", "adapter_model.safetensors"),
    *("tokenizer.json", "tokenizer_config.json", "tokenizer.model", "chat_template.jinja"),
    *("special_tokens_map.json", "added_tokens.json", "vocab.json", "merges.txt"),
)
SHARD_FILES = ("manifest.json", *(f"{split}-?????.parquet" for split in ("train", "validation", "test")))
POOL_FILES = ("swerm-store.json", "*/part-?????.parquet")
TASK_REPORTS = ("report.json", "patch.diff", "test_output.txt")
_MODEL_CARD = re.compile(
    r"---\nlibrary_name: transformers\ntags: \[swerm, reward-model\]\n---\n\n"
    r"# A reward model for software engineering agents\n\n"
    r"`.*`, fine-tuned by swerm on .*\n.*\n.*trained on\.\n\nOn held-out tasks: .*\n\n"
    r"```python\n[^`]*```\n\nIt expects the prompt of swerm's renderer 1:\n(\n```text\n[^`]*```\n){2}"
)


def _work(folder: Path, patterns: Iterable[str], key: str = "") -> Work:
    return _work_of(folder, (path for pattern in patterns for path in folder.glob(pattern)), key)


def _work_of(folder: Path, paths: Iterable[Path], key: str = "") -> Work:
    files = (path for path in sorted(paths) if path.is_file())
    return Work(key, {path.relative_to(folder).as_posix(): Content(path.stat().st_size) for path in files})


def _fields(path: Path) -> dict[str, msgspec.Raw]:
    try:
        return msgspec.json.decode(path.read_bytes(), type=dict[str, msgspec.Raw])
    except (OSError, ValueError):
        return {}


def _lines(path: Path, *fields: str) -> list[dict[str, Any]]:
    """The file's rows, if every one has these fields. What follows the last line end is half a row."""
    try:
        rows = [msgspec.json.decode(line, type=dict[str, Any]) for line in path.read_bytes().split(b"\n")[:-1]]
    except (OSError, ValueError):
        return []
    return rows if all(field in row for row in rows for field in fields) else []


def is_generated_model_card(text: str) -> bool:
    return _MODEL_CARD.fullmatch(text) is not None


def model(folder: Path) -> Work | None:
    info = _fields(folder / "swerm.json")
    if "label_ids" not in info:
        return None
    card = folder / "README.md"
    has_our_card = card.is_file() and is_generated_model_card(card.read_text("utf-8", "replace"))
    key = msgspec.json.decode(info.get("training", b'""'))
    return _work(folder, [*MODEL_FILES, card.name] if has_our_card else MODEL_FILES, key)


def started_model(folder: Path) -> Work | None:
    """A training that was stopped leaves its log, and its checkpoints in a folder that is named by a hash."""
    for checkpoints in folder.glob("checkpoints/*"):
        if re.fullmatch("[0-9a-f]{32}", checkpoints.name):
            return _work(folder, ["metrics.jsonl", "evaluation/scores.jsonl"], checkpoints.name)
    return None


def _is_manifest(path: Path) -> bool:
    return {"counter", "renderer", "splits"} <= _fields(path).keys()


def shards(folder: Path) -> Work | None:
    return _work(folder, SHARD_FILES) if _is_manifest(folder / "manifest.json") else None


def pool(folder: Path) -> Work | None:
    """An ordinary store has the same marker, but without `content`."""
    marker = _fields(folder / "swerm-store.json")
    return _work(folder, POOL_FILES, msgspec.json.decode(marker["content"])) if "content" in marker else None


def ablations(folder: Path) -> Work | None:
    work = _work_of(folder, filter(_is_manifest, folder.glob("*.json")))
    return work if work.files else None


def study_table(path: Path) -> Work | None:
    """The table stands beside the manifests of its arms."""
    with path.open("rb") as file:
        has_our_header = file.readline().startswith(b"Study,Arm,Rows,AUC,ECE,")
    return _work_of(path.parent, [path]) if has_our_header and ablations(path.parent) else None


def scores(path: Path) -> Work | None:
    rows = _lines(path, "trajectory_id", "verifier", "score", "num_tokens", "shortened", "trained_on", "patch")
    verifiers = {str(row["verifier"]) for row in rows}
    return _work_of(path.parent, [path], verifiers.pop()) if len(verifiers) == 1 else None


def predictions(path: Path) -> Work | None:
    names = {str(row["model_name_or_path"]) for row in _lines(path, "model_name_or_path", "model_patch")}
    is_ours = names and names <= {"swerm-score", "swerm-hybrid", "swerm-vote"}
    return _work_of(path.parent, [path], fingerprint(path.read_bytes())) if is_ours else None


def report(path: Path) -> Work | None:
    page = path.read_bytes()
    is_ours = b'<figure><svg viewBox="0 0 320 252" role="img"' in page and b"RM@" in page
    return _work_of(path.parent, [path], fingerprint(page)) if is_ours else None


def grades(folder: Path) -> Work | None:
    """A grading that was stopped has reports and a store, but no verdicts.jsonl."""
    verdicts = folder / "verdicts.jsonl"
    has_verdicts = bool(_lines(verdicts, "model_name_or_path", "verdict", "image_digest"))
    if not has_verdicts and not (folder / "store" / "swerm-store.json").exists():
        return None
    paths = [verdicts] if has_verdicts else []
    for summary in folder.glob("*.swerm*.json"):
        if re.search(r"\.swerm(-\d+)?\.json$", summary.name) and "submitted_ids" in _fields(summary):
            paths.append(summary)
    for run in folder.glob("logs/run_evaluation/swerm*"):
        if re.fullmatch(r"swerm(-\d+)?", run.name):
            paths += [path for name in TASK_REPORTS for path in run.glob(f"*/*/{name}")]
    return _work_of(folder, paths)


def example(folder: Path) -> Work | None:
    tasks = _lines(folder / "tasks.jsonl", "repo")
    is_ours = tasks and all(str(task["repo"]).startswith("example/") for task in tasks)
    return _work(folder, ["recipe.toml"], "example") if is_ours and (folder / "recipe.toml").exists() else None
