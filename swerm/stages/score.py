"""`swerm score`: one line for each trajectory, appended as it is scored, so that a stopped run resumes."""

import tempfile
from collections import Counter
from pathlib import Path

import msgspec

from swerm.display.console import say, warn
from swerm.display.imports import show_import
from swerm.errors import Outage, UserError
from swerm.evaluation.held_out import headline
from swerm.outputs import Occupied, Other, Output, finished_work, kinds
from swerm.prompt.tokens import Uncountable
from swerm.recipe import Import
from swerm.records import Trajectory
from swerm.stages.imports import failures_of, import_runs
from swerm.store import MARKER, Store, index
from swerm.support.files import write_jsonl
from swerm.support.parallel import ordered_map
from swerm.support.progress import Progress
from swerm.verifiers.reward_model import RewardModel
from swerm.verifiers.score_file import Line, gives_the_same_scores, line_for, read_lines

FAILURES_BEFORE_STOP = 8
OTHER_FORMATS = (".csv", ".tsv", ".parquet", ".xlsx", ".gz", ".zst")


def score_paths(paths: list[str], model: RewardModel, out: Path, *, overwrite: bool = False) -> int:
    """Returns the number of files and trajectories that failed."""
    if out.suffix.lower() in OTHER_FORMATS:
        raise UserError(f"Scores are written as JSON Lines, so {out} would not open. Name it {out.stem}.jsonl.")
    if len(paths) == 1 and ("://" in paths[0] or any(Path(paths[0], part, MARKER).exists() for part in (".", "pool"))):
        return _score_store(Store(paths[0]), model, out, paths, overwrite)
    with tempfile.TemporaryDirectory(prefix="swerm-") as store:
        imported = import_runs(store, paths, Import(path=paths[0]))
        show_import(imported)
        return failures_of(imported) + _score_store(Store(store), model, out, paths, overwrite)


def _score_store(store: Store, model: RewardModel, out: Path, inputs: list[str], overwrite: bool) -> int:
    rows = index.labelled(store)
    if rows.is_empty():
        raise UserError(f"There is no trajectory to score in {', '.join(inputs)}.")
    verdicts: dict[str, bool | None] = dict(rows.select("id", "resolved").rows())
    holds_no_score = out.is_file() and out.stat().st_size == 0
    may_replace = overwrite or holds_no_score or _is_older_file_of_this_verifier(out, model, store)
    other: Other = "replace" if may_replace else "refuse"
    with Output(out, kinds.SCORES, model.verifier.fingerprint, inputs=inputs, other=other) as output:
        earlier = {} if overwrite else read_lines(out)
        _refuse_other_trajectories(earlier, store, out)
        lines = {name: line for name, line in earlier.items() if name in verdicts}
        path = output.grow()
        write_jsonl(path, [line | {"verifier": model.verifier.fingerprint} for line in lines.values()])
        new, errors = _score_missing(store, rows["digest"].to_list(), model, lines, path)
        scored = [line | {"resolved": verdicts[name]} for name, line in sorted(lines.items())]
        write_jsonl(path, scored)
        output.commit()
    for cause, count in errors.most_common(10):
        warn(f"  {count:,} not scored: {cause}")
    _summarise(scored, new, model, out)
    return errors.total()


def _is_older_file_of_this_verifier(out: Path, model: RewardModel, store: Store) -> bool:
    found = finished_work(out, kinds.SCORES)
    return (
        found is not None
        and found.key != model.verifier.fingerprint
        and gives_the_same_scores(model, read_lines(out), store)
    )


def _refuse_other_trajectories(earlier: dict[str, Line], store: Store, out: Path) -> None:
    """Inputs may grow, and a store may retire a trajectory. Scores of anything else are another run's work."""
    strangers = earlier.keys() - set(store.columns(Trajectory, "id")["id"])
    if strangers:
        raise Occupied(
            "other work",
            f"{out} holds the scores of {len(strangers):,} trajectories that are not among these. "
            "Name their runs too, choose another --out, or give --overwrite to drop those scores.",
        )


def _score_missing(
    store: Store, digests: list[str], model: RewardModel, lines: dict[str, Line], path: Path
) -> tuple[int, Counter[str]]:
    """Brings `lines` up to date, and appends new ones to the file. Returns their number, and the failures by cause."""

    def attempt(trajectory: Trajectory) -> tuple[Line, bool] | str:
        earlier = lines.pop(trajectory.id, None)  # A line whose trajectory has changed must not outlive a failure.
        try:
            return line_for(trajectory, model, earlier)
        except (Outage, UserError, Uncountable) as error:
            return str(error)

    errors: Counter[str] = Counter()
    progress = Progress("Scoring", len(digests))
    new = failures_in_a_row = 0
    with path.open("ab", buffering=0) as file:
        for result in ordered_map(attempt, store.find(Trajectory, "digest", digests), model.verifier.concurrency):
            progress.advance()
            if isinstance(result, str):
                errors[result] += 1
                failures_in_a_row += 1
                if failures_in_a_row == FAILURES_BEFORE_STOP:
                    raise UserError(
                        f"Scoring stopped after {failures_in_a_row} failures in a row; run it again to resume. {result}"
                    )
                continue
            line, is_new = result
            lines[line["trajectory_id"]] = line
            failures_in_a_row = 0
            if is_new:
                file.write(msgspec.json.encode(line) + b"\n")
                new += 1
    return new, errors


def _summarise(scored: list[Line], new: int, model: RewardModel, out: Path) -> None:
    shortened = sum(line["shortened"] for line in scored)
    seen = sum(line["trained_on"] for line in scored)
    say(
        f"Score: {len(scored):,} in {out}, {new:,} new; "
        f"{shortened:,} shortened; {seen:,} of tasks that the model was trained on."
    )
    if without_patch := sum(line["patch"] is None for line in scored):
        say(f"{without_patch:,} have no known patch, and were judged by their steps alone.")
    if not all(line.get("calibrated", True) for line in scored):
        say("The model is not calibrated, so `score` is the raw score.")
    judged = [line for line in scored if line["resolved"] is not None]
    if judged:
        figures = ", ".join(f"{name} {value:.3f}" for name, value in headline(judged).items())
        say(f"{figures}. More: swerm evaluate {out}")
