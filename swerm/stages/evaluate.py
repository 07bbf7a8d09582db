"""`swerm evaluate`."""

import json
from pathlib import Path

from swerm.display.console import say, table, warn
from swerm.errors import UserError
from swerm.evaluation import figures as evaluation
from swerm.evaluation import summary
from swerm.evaluation.tables import read_scores
from swerm.outputs import Other, Output, kinds
from swerm.records import fingerprint


def evaluate(
    paths: list[Path],
    column: str,
    benchmark_size: int | None,
    report: Path | None,
    as_json: bool,
    *,
    overwrite: bool = False,
) -> None:
    if benchmark_size is not None and benchmark_size < 1:
        raise UserError(f"--benchmark-size is a number of tasks, and cannot be {benchmark_size}.")
    results = {}
    for path in paths:
        rows, unjudged = read_scores(path, column.lower())
        if unjudged:
            warn(f"{path}: {unjudged:,} rows have no verdict, and are left out.")
        results[str(path)] = evaluation.evaluate(rows, benchmark_size)
    first, *others = results.values()
    if as_json:
        compared = {
            name: result.figures | {"less_first": evaluation.difference(first, result)}
            for name, result in list(results.items())[1:]
        }
        print(json.dumps(first.figures | ({"others": compared} if others else {}), indent=2))
    else:
        for name, result in results.items():
            say(f"{name}: " * bool(others) + "\n".join(summary.sentences(result.figures)))
            for grid in summary.tables(result.figures):
                say("")
                table(*grid)
            say("\n".join(["", *result.figures["warnings"]]))
        if others:
            table(*summary.comparison(results))
    if report:
        from swerm.evaluation.report import render_report

        page = render_report(results).encode()
        other: Other = "replace" if overwrite else "refuse"
        with Output(report, kinds.REPORT, fingerprint(page), inputs=paths, other=other) as output:
            output.staging.write_bytes(page)
            output.commit()
        warn(f"Wrote {report}.")
