"""The command that judges a verifier."""

from pathlib import Path


def evaluate(
    scores: Path,
    /,
    *more_scores: Path,
    json: bool = False,
    report: Path | None = None,
    column: str = "score",
    benchmark_size: int | None = None,
    overwrite: bool = False,
) -> None:
    """Judge a verifier by RM@k, AUC and ECE. Further files are compared with the first.

    Args:
        scores: Parquet, JSONL or CSV with instance_id, resolved and score.
        report: Also write one self-contained HTML page.
        column: The column of scores, such as raw_score.
        benchmark_size: Also give rates over this many tasks, with the unjudged ones as failures.
        overwrite: Replace another report that swerm wrote at --report.
    """
    from swerm.stages.evaluate import evaluate

    evaluate([scores, *more_scores], column, benchmark_size, report, json, overwrite=overwrite)
