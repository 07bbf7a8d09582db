"""`swerm grade`: verdicts for prediction files."""

import logging
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from swerm.errors import Failure, Outage
from swerm.labelers.batch import grade_all
from swerm.labelers.discovery import with_found_tests
from swerm.labelers.grader import Grader
from swerm.labelers.reports import (
    Prediction,
    read_predictions,
    summary_name,
    task_report_names,
    write_summaries,
    write_task_report,
)
from swerm.outputs import Output, kinds
from swerm.recipe import Labelling, Sandboxes
from swerm.records import Task, Verdict
from swerm.sandboxes import open_engine
from swerm.sources import TaskSet, load_tasks
from swerm.store import Store
from swerm.support.progress import Progress
from swerm.support.task_ids import canonical_id

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Graded:
    verdicts_file: Path
    states: Counter[str]
    suspect: int
    """How many of the resolved patches are flagged as cheats."""
    errors: Counter[tuple[str, str]]
    """The predictions that have no verdict, by task id and reason."""
    work: Counter[str]
    """The grader's counts of what it ran and what it was spared."""


def _work(given: list[Prediction], known: TaskSet, location: str) -> tuple[dict[Task, list[int]], dict[int, Verdict]]:
    """The positions of the predictions that can be tested, by task, and the verdicts of the others."""
    by_canonical_id = {canonical_id(name): task for name, task in known.tasks.items()}
    work: dict[Task, list[int]] = defaultdict(list)
    errors: dict[int, Verdict] = {}
    for at, prediction in enumerate(given):
        task = known.tasks.get(prediction.instance_id) or by_canonical_id.get(canonical_id(prediction.instance_id))
        if prediction.fault:
            errors[at] = Verdict("error", f"prediction: {prediction.fault}")
        elif task is None:
            reason = known.refused.get(prediction.instance_id, f"{location} has no such task")
            errors[at] = Verdict("error", f"task: {reason}")
        else:
            work[task].append(at)
    return work, errors


def _unusable(grader: Grader, task: Task, verdicts: list[Verdict]) -> Verdict | None:
    """The error for all of a task's patches, if a rerun for one of them showed that it could not judge the others."""
    if all(verdict.state != "error" for verdict in verdicts):
        return None
    with suppress(Outage):
        control = grader.known_control(task)
        if control and control.unusable:
            return Verdict.error(Failure("unusable task", control.unusable), task.instance_id)
    return None


def _with_lists(grader: Grader, task: Task) -> Task:
    """The task with the tests that its controls found, if its row lists none."""
    with suppress(Outage):
        control = None if task.fail_to_pass else grader.known_control(task)
        if control:
            return with_found_tests(task, control)
    return task


def _gold_predictions(known: TaskSet) -> list[Prediction]:
    usable = [Prediction(name, "gold", task.gold_patch) for name, task in known.tasks.items()]
    return usable + [Prediction(name, "gold", "") for name in known.refused]


def _grade_and_report(
    grader: Grader, work: dict[Task, list[int]], given: list[Prediction], folder: Path, progress: Progress
) -> dict[int, Verdict]:
    """Writes each patch's report as it ends. The verdicts that it returns, by position, have no logs or outcomes."""
    task_at = {at: task for task, positions in work.items() for at in positions}
    verdicts = {}
    for at, verdict in grade_all(grader, work, lambda at: given[at].patch):
        write_task_report(folder, given[at], _with_lists(grader, task_at[at]), verdict)
        verdicts[at] = replace(verdict, log="", outcomes={}, failed=())
        progress.advance()
    for task, positions in work.items():
        error = _unusable(grader, task, [verdicts[at] for at in positions])
        if error is None:
            continue
        for at in positions:
            verdicts[at] = error
            for name in task_report_names(given[at], task):
                (folder / name).unlink(missing_ok=True)
    return verdicts


def grade_predictions(
    tasks: str,
    predictions: str,
    out: Path,
    store: str | None,
    sandbox: Sandboxes,
    settings: Labelling,
    stop_early: bool = False,
) -> Graded:
    """Writes the verdicts and reports in place of any earlier ones."""
    from_file = None if predictions == "gold" else read_predictions(Path(predictions))
    known = load_tasks(tasks)
    given = _gold_predictions(known) if from_file is None else from_file
    for name, reason in known.refused.items():
        logger.warning("Refused task %s: %s", name, reason)
    work, verdicts = _work(given, known, tasks)
    # Earlier reports are replaced unasked, because the store keeps every verdict that they came from.
    with Output(out, kinds.GRADES, inputs=[tasks, predictions], other="replace") as output:
        output.expect({summary_name(prediction) for prediction in given})
        output.expect(name for task in work for at in work[task] for name in task_report_names(given[at], task))
        kept = Store(store or out / "store", create=True)
        with kept.kept_compact(), open_engine(sandbox, settings.workers) as engine:
            grader = Grader(kept, engine, settings, stop_early)
            progress = Progress("Grading", len(given), len(verdicts))
            verdicts |= _grade_and_report(grader, work, given, output.staging, progress)
        graded = ((prediction, verdicts[at]) for at, prediction in enumerate(given))
        write_summaries(output.staging, graded, known.tasks)
        output.commit()
    errors = {at: verdict for at, verdict in verdicts.items() if verdict.state == "error"}
    return Graded(
        verdicts_file=out / "verdicts.jsonl",
        states=Counter(verdict.state for verdict in verdicts.values()),
        suspect=sum(bool(verdict.suspect) for verdict in verdicts.values()),
        errors=Counter((given[at].instance_id, verdict.reason) for at, verdict in errors.items()),
        work=grader.counts,
    )
