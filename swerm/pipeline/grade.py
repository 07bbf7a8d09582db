"""`swerm grade`: verdicts for prediction files."""

from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

from swerm.console import Progress, say, warn
from swerm.labelers.batch import grade_all
from swerm.labelers.grader import Grader
from swerm.labelers.reports import Prediction, read_predictions, write_summaries, write_task_report
from swerm.recipe import Labelling, Sandboxes
from swerm.records import Task, Verdict
from swerm.sandboxes import open_engine
from swerm.sources import load_tasks
from swerm.store import Store


def grade_predictions(
    tasks: str, predictions: str, out: Path, store: str | None, sandbox: Sandboxes, settings: Labelling
) -> Counter[str]:
    """Writes the verdicts and reports, and returns how many verdicts have each state."""
    given = None if predictions == "gold" else read_predictions(Path(predictions))
    known = load_tasks(tasks)
    if given is None:
        given = [Prediction(name, "gold", task.gold_patch) for name, task in known.tasks.items()]
        given += [Prediction(name, "gold", "") for name in known.refused]
    for name, reason in known.refused.items():
        warn(f"Refused task {name}: {reason}")
    by_lower_case = {name.lower(): task for name, task in known.tasks.items()}
    verdicts: dict[int, Verdict] = {}
    work: dict[Task, list[int]] = defaultdict(list)
    for at, prediction in enumerate(given):
        task = known.tasks.get(prediction.instance_id) or by_lower_case.get(prediction.instance_id.lower())
        if task and not prediction.fault:
            work[task].append(at)
        else:
            reason = known.refused.get(prediction.instance_id, f"{tasks} has no such task")
            verdicts[at] = Verdict(
                "error", f"prediction: {prediction.fault}" if prediction.fault else f"task: {reason}"
            )
    kept = Store(store or out / "store", create=True)
    with kept.kept_compact(), open_engine(sandbox, settings.workers) as engine:
        grader = Grader(kept, engine, settings)
        progress = Progress("Grading", len(given), len(verdicts))
        for at, verdict in grade_all(grader, work, lambda at: given[at].patch):
            write_task_report(out, given[at], known.tasks[verdict.instance_id], verdict)
            verdicts[at] = replace(verdict, log="", outcomes={}, failed=())
            progress.advance()
    write_summaries(out, ((prediction, verdicts[at]) for at, prediction in enumerate(given)), known.tasks)
    errors = Counter((given[at].instance_id, v.reason) for at, v in verdicts.items() if v.state == "error")
    for (name, reason), _ in errors.most_common(20):
        warn(f"No verdict for {name or 'a row'}: {reason}")
    states: Counter[str] = Counter(verdict.state for verdict in verdicts.values())
    counts = grader.counts
    say(
        f"{states['resolved']} resolved, {states['unresolved']} unresolved, {states['error']} errors; "
        f"{sum(bool(verdict.flags) for verdict in verdicts.values())} flagged. See {out / 'verdicts.jsonl'}.\n"
        f"Ran the controls of {counts['controls']} tasks and tested {counts['tested']} patches; "
        f"{counts['repeated']} repeated another patch, and {counts['stored']} were already stored."
    )
    return states
