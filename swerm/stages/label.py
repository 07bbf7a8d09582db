"""Labels the stored trajectories of a recipe's tasks that our grader has not judged under today's conditions."""

import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

import polars as pl

from swerm.collectors.rollouts.plan import Executor, Tally
from swerm.collectors.tasks import Selection
from swerm.errors import Failure, Outage
from swerm.labelers import keys
from swerm.labelers.batch import grade_all
from swerm.labelers.grader import Grader
from swerm.labelers.labels import Outcome, save_label
from swerm.recipe import Recipe
from swerm.records import Control, Label, Task, Trajectory, Verdict
from swerm.sandboxes import open_engine
from swerm.stages.discard import retire_idle_rollouts
from swerm.store import Store, index
from swerm.support.masking import MASK
from swerm.support.progress import Progress
from swerm.support.spill import Spill
from swerm.support.task_ids import canonical_id, canonical_ids


@dataclass(frozen=True, slots=True)
class _Attempt:
    """A stored trajectory, and our newest label for it."""

    task: Task
    id: str
    cut_short: str
    conditions: str | None
    """Those under which our label was given, or None if we have none that stands."""
    next_revision: int


def _attempts(store: Store, tasks: Iterable[Task]) -> dict[str, _Attempt]:
    """The trajectories of these tasks, by digest."""
    by_name = {canonical_id(task.instance_id): task for task in tasks}
    stored = index.labelled(store, "instance_id").with_columns(canonical_ids(pl.col("instance_id")))
    stored = stored.filter(pl.col("instance_id").is_in(list(by_name)))
    conditions = pl.when(pl.col("grader") > 0).then(pl.col("basis").fill_null(""))
    next_revision = pl.col("label_revision").fill_null(-1) + 1
    rows = stored.select("digest", "instance_id", "id", pl.col("cut_short").fill_null(""), conditions, next_revision)
    return {digest: _Attempt(by_name[name], *rest) for digest, name, *rest in rows.iter_rows()}


def _known_controls(grader: Grader, tasks: Iterable[Task]) -> dict[str, Control]:
    """By task id."""
    controls = {}
    for name, task in {task.instance_id: task for task in tasks}.items():
        with suppress(Outage):  # Grading meets the same failure, and reports it.
            control = grader.known_control(task)
            if control:
                controls[name] = control
    return controls


def _out_of_date(grader: Grader, attempts: dict[str, _Attempt]) -> dict[str, _Attempt]:
    """Only the engine can tell that an image has changed, so it is asked about each task that has labels."""
    controls = _known_controls(grader, (found.task for found in attempts.values() if found.conditions is not None))
    current = {(name, keys.conditions_of(control)) for name, control in controls.items() if not control.unusable}
    return {
        digest: attempt
        for digest, attempt in attempts.items()
        if (attempt.task.instance_id, attempt.conditions) not in current
    }


def _grade(grader: Grader, wanted: dict[str, _Attempt]) -> Counter[Outcome]:
    """Saves the labels, and notes each in `wanted`. An unknown patch is never graded."""
    work: dict[Task, list[str]] = defaultdict(list)
    outcomes: Counter[Outcome] = Counter()
    with tempfile.TemporaryFile() as file:
        patches = Spill(file)
        for row in grader.store.rows(Trajectory, "digest", wanted, ["digest", "patch"]):
            if row["patch"] is not None:
                patches[row["digest"]] = row["patch"].encode()
                work[wanted[row["digest"]].task].append(row["digest"])
        if not work:
            return outcomes
        progress = Progress("Labelling", len(patches))
        for digest, verdict in grade_all(grader, work, lambda digest: patches[digest].decode()):
            attempt = wanted[digest]
            if verdict.state == "unresolved" and MASK.encode() in patches[digest]:
                verdict = Verdict.error(Failure("patch", "it fails with a secret masked, which may be the cause"))
            outcome = save_label(grader, attempt.task, attempt.id, verdict, attempt.cut_short, attempt.next_revision)
            outcomes[outcome] += 1
            if verdict.state != "error":
                wanted[digest] = replace(attempt, conditions="", next_revision=attempt.next_revision + 1)
            progress.advance()
    return outcomes


def _withdraw_where_unusable(grader: Grader, attempts: Iterable[_Attempt]) -> int:
    """Returns how many labels it withdrew. It comes last, since grading one patch can show that a task is unusable."""
    labelled = [attempt for attempt in attempts if attempt.conditions is not None]
    controls = _known_controls(grader, (attempt.task for attempt in labelled))
    unusable = {name for name, control in controls.items() if control.unusable}
    withdrawals = [
        Label(attempt.id, None, keys.VERSION, revision=attempt.next_revision)
        for attempt in labelled
        if attempt.task.instance_id in unusable
    ]
    grader.store.add(withdrawals)
    return len(withdrawals)


def _needs_an_engine(store: Store, attempts: dict[str, _Attempt]) -> bool:
    if any(attempt.conditions is not None for attempt in attempts.values()):
        return True
    return any(row["patch"] is not None for row in store.rows(Trajectory, "digest", attempts, ["patch"]))


def label_here(recipe: Recipe, selection: Selection) -> Tally:
    store = Store(recipe.store, create=True)
    attempts = _attempts(store, (task for _, task in selection))
    if not _needs_an_engine(store, attempts):
        return Tally()
    with open_engine(recipe.sandbox, recipe.label.workers) as engine:
        grader = Grader(store, engine, recipe.label)
        wanted = _out_of_date(grader, attempts)
        outcomes = _grade(grader, wanted)
        graded_tasks = {attempt.task.instance_id for attempt in wanted.values()}
        attempts |= wanted
        of_graded_tasks = [attempt for attempt in attempts.values() if attempt.task.instance_id in graded_tasks]
        withdrawn = _withdraw_where_unusable(grader, of_graded_tasks)
    return Tally(outcomes, withdrawn=withdrawn)


def label(recipe: Recipe, selection: Selection, execute: Executor = label_here) -> Tally:
    store = Store(recipe.store, create=True)
    retire_idle_rollouts(store)
    stored = index.trajectories(store, "instance_id")
    names = set(stored.select(canonical_ids(pl.col("instance_id"))).to_series())
    with store.kept_compact():
        return execute(recipe, [pair for pair in selection if canonical_id(pair[1].instance_id) in names])
