"""`swerm score`: one line for each trajectory, appended as it is scored, so that a stopped run resumes."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import polars as pl

from swerm.errors import Outage, UserError
from swerm.outputs import Occupied, Other, Output, finished_work, kinds
from swerm.prompt.tokens import Uncountable
from swerm.records import Trajectory
from swerm.stages.attempts import by_task
from swerm.store import Store
from swerm.store.selection import failing_tests, select
from swerm.support.files import write_jsonl
from swerm.support.filters import NO_FILTERS, Filters
from swerm.support.parallel import ordered_map
from swerm.support.progress import Progress
from swerm.support.task_ids import canonical_id
from swerm.verifiers.score_file import Line, gives_the_same_scores, lines_for, read_lines
from swerm.verifiers.verifier import Verifier

FAILURES_BEFORE_STOP = 8
OTHER_FORMATS = (".csv", ".tsv", ".parquet", ".xlsx", ".gz", ".zst")


@dataclass(frozen=True)
class Scored:
    out: Path
    lines: list[Line]
    """All that the file holds."""
    new: int
    errors: Counter[str]
    """How many trajectories got no score, by the error's message."""


def check_out(out: Path) -> None:
    if out.suffix.lower() in OTHER_FORMATS:
        raise UserError(f"Scores are written as JSON Lines, so {out} would not open. Name it {out.stem}.jsonl.")


def rows_to_score(store: Store, inputs: Sequence[str | Path]) -> pl.DataFrame:
    rows = select(store, NO_FILTERS, "instance_id")
    if rows.is_empty():
        raise UserError(f"There is no trajectory to score in {', '.join(map(str, inputs))}.")
    return rows


def score_store(
    store: Store,
    verifier: Verifier,
    out: Path,
    inputs: Sequence[str | Path],
    filters: Filters = NO_FILTERS,
    *,
    overwrite: bool = False,
) -> Scored:
    """The filters say which lines are brought up to date. The file's other lines stay."""
    rows = rows_to_score(store, inputs)
    wanted = rows if filters == NO_FILTERS else select(store, filters, "instance_id")
    if wanted.is_empty():
        raise UserError(f"None of the {len(rows):,} trajectories passes the filters. `swerm list` shows what is there.")
    verdicts: dict[str, bool | None] = dict(rows.select("id", "resolved").rows())
    holds_no_score = out.is_file() and out.stat().st_size == 0
    may_replace = overwrite or holds_no_score or _is_older_file_of_this_verifier(out, verifier, store)
    other: Other = "replace" if may_replace else "refuse"
    with Output(out, kinds.SCORES, verifier.fingerprint, inputs=inputs, other=other) as output:
        earlier = {} if overwrite else read_lines(out)
        _refuse_other_trajectories(earlier, store, out)
        lines = {name: line | {"verifier": verifier.fingerprint} for name, line in earlier.items() if name in verdicts}
        path = output.grow()
        write_jsonl(path, list(lines.values()))
        new, errors = _update(lines, score_rows(store, rows, wanted, verifier, dict(lines)), path)
        failing = failing_tests(store, rows)
        final = [
            line | {"resolved": verdicts[name], "failing_tests": failing.get(name, [])}
            for name, line in sorted(lines.items())
        ]
        write_jsonl(path, final)
        output.commit()
    return Scored(out, final, new, errors)


def _is_older_file_of_this_verifier(out: Path, verifier: Verifier, store: Store) -> bool:
    found = finished_work(out, kinds.SCORES)
    if found is None or found.key == verifier.fingerprint:
        return False
    return gives_the_same_scores(verifier, read_lines(out), store)


def _refuse_other_trajectories(earlier: dict[str, Line], store: Store, out: Path) -> None:
    """Inputs may grow, and a store may retire a trajectory. Scores of anything else are another run's work."""
    others = earlier.keys() - set(store.columns(Trajectory, "id")["id"])
    if others:
        raise Occupied(
            "other work",
            f"{out} holds the scores of {len(others):,} trajectories that are not among these. "
            "Name their runs too, choose another --out, or give --overwrite to drop those scores.",
        )


@dataclass(frozen=True)
class Outcome:
    """What scoring gave for one trajectory: a line, or an error."""

    trajectory_id: str
    line: Line | None = None
    is_new: bool = False
    error: str = ""


def _groups(store: Store, rows: pl.DataFrame, wanted: pl.DataFrame, verifier: Verifier) -> Iterator[list[Trajectory]]:
    """The attempts that are scored together. All of a task's are compared, so that no filter changes a score."""
    if not verifier.compares_attempts:
        return ([trajectory] for trajectory in store.find(Trajectory, "digest", wanted["digest"].to_list()))
    tasks = set(map(canonical_id, wanted["instance_id"]))
    return by_task(store, rows.filter([canonical_id(name) in tasks for name in rows["instance_id"]]))


def score_rows(
    store: Store, rows: pl.DataFrame, wanted: pl.DataFrame, verifier: Verifier, earlier: Mapping[str, Line]
) -> Iterator[Outcome]:
    """An outcome for each of the `wanted` among the index's `rows`. Lines of `earlier` that still hold are reused."""

    def score_group(attempts: list[Trajectory]) -> list[Outcome]:
        try:
            lines = lines_for(attempts, verifier, earlier)
        except (Outage, UserError, Uncountable) as error:
            return [Outcome(attempt.id, error=str(error)) for attempt in attempts]
        return [Outcome(line["trajectory_id"], line, is_new) for line, is_new in lines]

    wanted_ids = set(wanted["id"])
    progress = Progress("Scoring", len(wanted_ids))
    failures_in_a_row = 0
    for outcomes in ordered_map(score_group, _groups(store, rows, wanted, verifier), verifier.concurrency):
        failures_in_a_row = 0 if outcomes[0].line else failures_in_a_row + 1
        # A language model that keeps failing has lost its server. The failure of a task says nothing of the next.
        if failures_in_a_row == FAILURES_BEFORE_STOP and not verifier.compares_attempts:
            raise UserError(
                f"Scoring stopped after {failures_in_a_row} failures in a row; run it again to resume. "
                f"{outcomes[0].error}"
            )
        for outcome in outcomes:
            if outcome.trajectory_id in wanted_ids:
                progress.advance()
                yield outcome


def _update(lines: dict[str, Line], outcomes: Iterable[Outcome], path: Path) -> tuple[int, Counter[str]]:
    """Brings `lines` up to date, and appends new ones to the file. Returns their number, and the errors."""
    errors: Counter[str] = Counter()
    new = 0
    with path.open("ab", buffering=0) as file:
        for outcome in outcomes:
            if outcome.line is None:
                # An earlier line would have been reused if it still held.
                lines.pop(outcome.trajectory_id, None)
                errors[outcome.error] += 1
                continue
            lines[outcome.trajectory_id] = outcome.line
            if outcome.is_new:
                file.write(msgspec.json.encode(outcome.line) + b"\n")
                new += 1
    return new, errors
