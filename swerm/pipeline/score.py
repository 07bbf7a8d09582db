"""`swerm score`: one line for each trajectory, appended as it is scored, so that a stopped run resumes."""

import tempfile
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from swerm import index
from swerm.console import Progress, say, warn
from swerm.errors import Outage, UserError
from swerm.files import write_jsonl
from swerm.parallel import ordered_map
from swerm.pipeline.imports import import_runs
from swerm.recipe import Import
from swerm.records import Trajectory
from swerm.scoring.held_out import headline
from swerm.scoring.reward_model import RewardModel
from swerm.store import MARKER, Store
from swerm.tokens import Uncountable

EXCERPT_CHARS = 1500
FAILURES_BEFORE_STOP = 8
Line = dict[str, Any]


def _earlier(out: Path, model: RewardModel) -> dict[str, Line]:
    try:  # What follows the last line end is half a line.
        lines = (
            [msgspec.json.decode(line, type=Line) for line in out.read_bytes().split(b"\n")[:-1]]
            if out.exists()
            else []
        )
    except msgspec.DecodeError:
        lines = [{}]
    if any(line.get("verifier") != model.fingerprint for line in lines):
        raise UserError(f"{out} holds something other than this verifier's scores. Choose another --out.")
    return {line["trajectory_id"]: line for line in lines}


def _score_store(store: Store, model: RewardModel, out: Path) -> int:
    rows, lines = index.labelled(store), _earlier(out, model)
    verdicts = dict(rows.select("id", "resolved").rows())
    wanted = rows.filter(~pl.col("id").is_in(list(lines)))["digest"].to_list()

    def score(trajectory: Trajectory) -> Line | str:
        try:
            scores = asdict(model.score_one(trajectory))
        except (Outage, UserError, Uncountable) as error:
            return str(error)
        origin = {name: getattr(trajectory, name) for name in ("instance_id", "policy", "source", "finished", "patch")}
        excerpt = "\n".join(message.content[-EXCERPT_CHARS:] for message in trajectory.messages[-3:])[-EXCERPT_CHARS:]
        return {"trajectory_id": trajectory.id, **scores, **origin, "excerpt": excerpt, "verifier": model.fingerprint}

    errors: Counter[str] = Counter()
    progress, in_a_row = Progress("Scoring", len(wanted)), 0
    write_jsonl(out, list(lines.values()))
    with out.open("ab", buffering=0) as file:
        for line in ordered_map(score, store.find(Trajectory, "digest", wanted), model.concurrency):
            progress.advance()
            if isinstance(line, dict):
                lines[line["trajectory_id"]], in_a_row = line, 0
                file.write(msgspec.json.encode(line) + b"\n")
                continue
            errors[line] += 1
            if (in_a_row := in_a_row + 1) == FAILURES_BEFORE_STOP:
                raise UserError(f"Scoring stopped after {in_a_row} failures in a row; run it again to resume. {line}")
    scored: list[Line] = [
        line | {"resolved": verdicts.get(key, line.get("resolved"))} for key, line in sorted(lines.items())
    ]
    write_jsonl(out, scored)
    for cause, count in errors.most_common(10):
        warn(f"  {count:,} not scored: {cause}")
    shortened, seen = (sum(line[name] for line in scored) for name in ("shortened", "trained_on"))
    say(
        f"Score: {len(scored):,} in {out}, {len(wanted) - errors.total():,} new; "
        f"{shortened:,} shortened; {seen:,} of tasks that the model was trained on."
    )
    if judged := [line for line in scored if line["resolved"] is not None]:
        say(
            ", ".join(f"{name} {value:.3f}" for name, value in headline(judged).items())
            + f". More: swerm evaluate {out}"
        )
    return errors.total()


def score_paths(paths: list[str], model: RewardModel, out: Path) -> int:
    """Returns the number of files and trajectories that failed."""
    if len(paths) == 1 and ("://" in paths[0] or any(Path(paths[0], part, MARKER).exists() for part in (".", "pool"))):
        return _score_store(Store(paths[0]), model, out)
    with tempfile.TemporaryDirectory(prefix="swerm-") as store:
        return import_runs(store, paths, Import(path=paths[0])) + _score_store(Store(store), model, out)
