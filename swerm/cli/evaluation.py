"""The command that judges a verifier."""

from pathlib import Path

from swerm.display.console import warn
from swerm.errors import UserError


def evaluate(
    scores: Path,
    /,
    *more_scores: Path,
    json: bool = False,
    report: Path | None = None,
    store: str | None = None,
    column: str = "score",
    benchmark_size: int | None = None,
    overwrite: bool = False,
) -> None:
    """Judge a verifier by its picks, its AUC and its calibration. Further files are compared with the first.

    Args:
        scores: Parquet, JSONL or CSV with instance_id, resolved and score.
        more_scores: Other verifiers' scores of the same attempts.
        json: Print every figure as JSON.
        report: Also write one self-contained HTML page.
        store: The store of the scored trajectories. It gives the report the issues, patches and failing tests
            that the table lacks.
        column: The column of scores, such as raw_score.
        benchmark_size: Also give rates over this many tasks, with the unjudged ones as failures.
        overwrite: Replace another report that swerm wrote at --report.
    """
    from swerm.display.evaluate import show_evaluated
    from swerm.stages.evaluate import evaluate_tables, write_report

    if store and not report:
        raise UserError("--store adds evidence to a report. Give --report too.")
    evaluated = evaluate_tables([scores, *more_scores], column, benchmark_size)
    if report:  # It comes first, so that a reader who closes the pipe early does not lose it.
        write_report(evaluated, report, store, overwrite=overwrite)
        warn(f"Wrote {report}.")
    show_evaluated(evaluated, as_json=json)
