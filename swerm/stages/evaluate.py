"""`swerm evaluate`."""

from dataclasses import dataclass
from pathlib import Path

from swerm.errors import UserError
from swerm.evaluation.figures import Evaluation, check_same_attempts, evaluate
from swerm.evaluation.tables import read_scores
from swerm.outputs import Other, Output, kinds
from swerm.records import fingerprint


@dataclass(frozen=True)
class Evaluated:
    results: dict[str, Evaluation]
    """By the path of each table. The others are compared with the first."""
    without_verdict: dict[str, int]
    """How many rows of each table were left out."""


def evaluate_tables(paths: list[Path], column: str = "score", benchmark_size: int | None = None) -> Evaluated:
    if benchmark_size is not None and benchmark_size < 1:
        raise UserError(f"--benchmark-size is a number of tasks, and cannot be {benchmark_size}.")
    results, without_verdict = {}, {}
    for path in paths:
        rows, without_verdict[str(path)] = read_scores(path, column.lower())
        results[str(path)] = evaluate(rows, benchmark_size)
    first, *others = results.values()
    for other in others:
        check_same_attempts(first, other)
    return Evaluated(results, without_verdict)


def write_report(evaluated: Evaluated, path: Path, store: str | None = None, *, overwrite: bool = False) -> None:
    """`store` has the trajectories that were scored, and gives the mistakes their evidence."""
    # Evaluating with no report starts sooner without these.
    from swerm.evaluation.report import render_report
    from swerm.store import Store

    page = render_report(evaluated.results, Store(store) if store else None).encode()
    inputs = [*evaluated.results, store] if store else list(evaluated.results)
    other: Other = "replace" if overwrite else "refuse"
    with Output(path, kinds.REPORT, fingerprint(page), inputs=inputs, other=other) as output:
        output.staging.write_bytes(page)
        output.commit()
