"""Labels the stored trajectories of a recipe's tasks that our grader has not judged yet."""

import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable

import polars as pl

from swerm import index
from swerm.console import Progress, say, warn
from swerm.labelers import grader as grading
from swerm.labelers.batch import grade_all
from swerm.masking import MASK
from swerm.pipeline.plan import Executor, Tally
from swerm.pipeline.tasks import Selection
from swerm.recipe import Recipe
from swerm.records import Incident, Label, Task, Trajectory, Verdict
from swerm.sandboxes import open_engine
from swerm.spill import Spill
from swerm.store import Store

FINAL_CAUSES = ("unusable task", "patch")
"""Errors that another run would meet again. They are reported, but do not fail a run."""


def save_label(grader: grading.Grader, task: Task, trajectory_id: str, verdict: Verdict, revision: int = 0) -> str:
    """Returns the verdict's state, or the cause of its error."""
    if verdict.state == "error":
        grader.store.add([Incident(trajectory_id, "label", verdict.reason)])
        return verdict.reason
    basis = grading.basis(task, grader.settings)
    grader.store.add([Label(trajectory_id, verdict.state == "resolved", grading.VERSION, verdict.key, basis, revision)])
    return verdict.state


def report(outcomes: Counter[str]) -> int:
    """Prints the errors among the outcomes, and returns how many another run could mend."""
    errors = {cause: count for cause, count in outcomes.most_common() if cause not in ("resolved", "unresolved")}
    for cause in list(errors)[:20]:
        warn(f"  {errors[cause]:,} x {cause}")
    return sum(count for cause, count in errors.items() if not cause.startswith(FINAL_CAUSES))


def _unjudged(store: Store, tasks: Iterable[Task], recipe: Recipe) -> dict[str, tuple[Task, str, int]]:
    """By digest: the task, the trajectory's id, and the revision of its next label."""
    by_name = {task.instance_id.lower(): task for task in tasks}
    stored = index.labelled(store, "instance_id").with_columns(pl.col("instance_id").str.to_lowercase())
    stored = stored.filter(pl.col("instance_id").is_in(list(by_name)))
    bases = {name: grading.basis(by_name[name], recipe.label) for name in stored["instance_id"].unique()}
    rows = stored.select("digest", "id", "instance_id", "basis", pl.col("label_revision").fill_null(-1) + 1).rows()
    return {
        digest: (by_name[name], id_, revision) for digest, id_, name, basis, revision in rows if basis != bases[name]
    }


def label_here(recipe: Recipe, selection: Selection) -> Tally:
    store = Store(recipe.store, create=True)
    wanted = _unjudged(store, (task for _, task in selection), recipe)
    work: dict[Task, list[str]] = defaultdict(list)
    tally = Tally()
    with tempfile.TemporaryFile() as file:
        patches = Spill(file)
        for row in store.rows(Trajectory, "digest", wanted, ["digest", "patch"]):
            if row["patch"] is not None:  # An unknown patch is never graded.
                patches[row["digest"]] = row["patch"].encode()
                work[wanted[row["digest"]][0]].append(row["digest"])
        if not work:
            return tally
        with open_engine(recipe.sandbox, recipe.label.workers) as engine:
            grader, progress = grading.Grader(store, engine, recipe.label), Progress("Labelling", len(patches))
            for digest, verdict in grade_all(grader, work, lambda digest: patches[digest].decode()):
                task, trajectory_id, revision = wanted[digest]
                if verdict.state == "unresolved" and MASK.encode() in patches[digest]:
                    verdict = Verdict("error", "patch: it fails with a secret masked, which may be the cause")
                tally.outcomes[save_label(grader, task, trajectory_id, verdict, revision)] += 1
                progress.advance()
    return tally


def label(recipe: Recipe, selection: Selection, execute: Executor = label_here) -> int:
    """Returns the number of errors that another run could mend."""
    store = Store(recipe.store, create=True)
    names = {task.instance_id for task, _, _ in _unjudged(store, (task for _, task in selection), recipe).values()}
    with store.kept_compact():
        outcomes = execute(recipe, [pair for pair in selection if pair[1].instance_id in names]).outcomes
    if outcomes:
        say(f"Label: {outcomes['resolved']:,} resolved, {outcomes['unresolved']:,} unresolved.")
    else:
        say("Label: nothing to do; every known patch has its verdict.")
    return report(outcomes)
